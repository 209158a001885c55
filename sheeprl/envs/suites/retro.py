"""Console games on stable-retro, which allows one emulator per process."""

from typing import Any

import gymnasium as gym

from sheeprl.config.targets import accepts
from sheeprl.errors import UserError, did_you_mean, import_extra


def make(id: str, **arguments: Any) -> gym.Env:
    retro = import_extra("stable_retro", "retro")
    games = retro.data.list_games()
    if id not in games and "inttype" not in arguments:
        raise UserError(f"env.id={id} is not a stable-retro game.{did_you_mean(id, games)}")
    enums = {
        "use_restricted_actions": retro.Actions,
        "obs_type": retro.Observations,
        "inttype": retro.data.Integrations,
    }
    for name, value in arguments.items():
        if not accepts(retro.RetroEnv, name):
            raise UserError(f"stable-retro takes no argument {name}. Check env.wrapper.{name}.")
        if name in enums:  # the emulator would silently take anything but a member for its default
            members = {key: x for x in enums[name] for key in (x, x.name, str(x.value))}
            if (member := members.get(value, members.get(str(value).upper().rpartition(".")[2]))) is None:
                raise UserError(f"env.wrapper.{name}={value} must be one of {', '.join(enums[name].__members__)}.")
            arguments[name] = member
    if arguments.get("players", 1) != 1:
        raise UserError("The agent is one player. Leave out env.wrapper.players.")
    try:
        return retro.make(id, **{"render_mode": "rgb_array"} | arguments)
    except FileNotFoundError as error:
        raise UserError(
            f"{id} has no ROM or state here ({error}). Run: python -m stable_retro.import <folder>"
        ) from error
    except RuntimeError as error:
        raise UserError(f"stable-retro cannot start: {error} With several envs, set env.sync_env=False.") from error
