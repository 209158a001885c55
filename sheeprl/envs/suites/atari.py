"""Atari games, by either style of id."""

from typing import Any

import gymnasium as gym

from sheeprl.envs.suites import gym as registry
from sheeprl.errors import UserError, import_extra

_NEEDED_BY_THE_WRAPPER = {"obs_type": "rgb", "continuous": False, "sound_obs": False, "frameskip": 1}


def make(
    id: str, frame_skip: int, screen_size: int, noop_max: int, terminal_on_life_loss: bool, **arguments: Any
) -> gym.Env:
    ale = import_extra("ale_py", "atari")
    import_extra("cv2", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    if "ale_py" not in str(registry.find_spec(id).entry_point):
        raise UserError(f"env.id={id} is not an Atari game. Add env=gym.")
    for name, needed in _NEEDED_BY_THE_WRAPPER.items():
        if arguments.get(name, needed) != needed:
            fix = "Use env.action_repeat" if name == "frameskip" else f"Use env=gym env.id=ale_py:{id} for that"
            raise UserError(f"env=atari cannot take env.wrapper.{name}={arguments[name]}. {fix}.")
    # The wrapper does the frame skipping, as it must see the last two frames to undo the flicker.
    game = registry.make(id, "rgb_array", **{"frameskip": 1, **arguments})
    game.metadata = game.metadata | {"render_fps": 60}
    can_wait = game.get_wrapper_attr("get_action_meanings")()[0] == "NOOP"
    return gym.wrappers.AtariPreprocessing(
        game, noop_max * can_wait, frame_skip, screen_size, terminal_on_life_loss, grayscale_obs=False
    )
