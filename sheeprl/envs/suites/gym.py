"""Any env in Gymnasium's registry."""

import sys
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sheeprl.config.targets import accepts, import_users_module
from sheeprl.envs.wrappers import old_api
from sheeprl.errors import UserError, did_you_mean


def make(
    id: str,
    render_mode: str | None = None,
    will_be_rendered: bool = True,
    vector_size: int | None = None,
    max_episode_steps: int | None = None,
    **arguments: Any,
) -> Any:
    """`render_mode` is passed on only to an env that has it. With `vector_size` it is a vector env."""
    spec = find_spec(id)
    arguments |= {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
    if not will_be_rendered and str(spec.entry_point).startswith("gymnasium.envs.box2d"):
        render_mode = None  # LunarLander would simulate its exhaust, ever more slowly until a frame is drawn
    try:
        if vector_size:
            arguments = {"reward_clipping": False} | arguments if "ale_py" in str(spec.entry_point) else arguments
            return gym.make_vec(spec.id, vector_size, **arguments)
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        assert creator is not None
        if isinstance(creator, type) and not issubclass(creator, gym.Env):
            raise old_api(f"{creator.__name__} is not a gymnasium.Env")
        for name in (
            name for name in arguments if not (accepts(gym.make, name) or accepts(creator, name, or_any=True))
        ):
            raise UserError(f"{id} takes no argument {name}. Check env.wrapper.{name}.")
        modes = getattr(creator, "metadata", {}).get("render_modes")
        if render_mode in modes if modes else accepts(creator, "render_mode"):
            arguments["render_mode"] = render_mode
        return gym.make(spec, disable_env_checker=True, **arguments)
    except gym.error.DependencyNotInstalled as error:
        raise UserError(f"env.id={id} needs a package that is not installed: {error}") from error


def find_spec(id: str) -> EnvSpec:
    module, colon, name = id.rpartition(":")
    if colon:
        import_users_module(module, f"env.id={id}")
    if name in gym.registry:
        return gym.registry[name]
    if "ale_py" not in sys.modules and (name.startswith("ALE/") or "NoFrameskip" in name):
        raise UserError(f"env.id={id} looks like an Atari game. Add env=atari.")
    own = " Your own is env.id=module:Id-v0 if the module registers it, else env.wrapper._target_=module.Class."
    raise UserError(f"env.id={id} is not a registered env.{did_you_mean(name, gym.registry)}{own}")
