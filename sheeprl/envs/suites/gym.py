"""Any env in Gymnasium's registry."""

import importlib
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sheeprl.config.targets import accepts, find_modules_in_current_folder
from sheeprl.envs.wrappers import old_api
from sheeprl.errors import UserError, did_you_mean


def make(id: str, render_mode: str | None = None, **arguments: Any) -> gym.Env:
    """`render_mode` is passed on only to an env that has it."""
    spec = find_spec(id)
    try:
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        assert creator is not None
        if isinstance(creator, type) and not issubclass(creator, gym.Env):
            raise old_api(f"{creator.__name__} is not a gymnasium.Env")
        modes = getattr(creator, "metadata", {}).get("render_modes")
        if render_mode in modes if modes else accepts(creator, "render_mode"):
            arguments["render_mode"] = render_mode
        return gym.make(spec, disable_env_checker=True, **arguments)
    except gym.error.DependencyNotInstalled as error:
        raise UserError(f"env.id={id} needs a package that is not installed: {error}") from error
    except TypeError as error:
        if wrong := [name for name in arguments if f"unexpected keyword argument '{name}'" in str(error)]:
            raise UserError(f"{id} takes no argument {wrong[0]}. Check env.wrapper.{wrong[0]}.") from error
        raise


def find_spec(id: str) -> EnvSpec:
    module, _, name = id.rpartition(":")
    if module:
        find_modules_in_current_folder()
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise UserError(
                f"env.id={id} names the module {module}, which is not installed or in this folder."
            ) from error
    if name in gym.registry:
        return gym.registry[name]
    if module or not (name.startswith("ALE/") or "NoFrameskip" in name):
        hint = did_you_mean(name, gym.registry) + ("" if module else " An env of your own is env.id=module:Id-v0.")
    else:
        hint = did_you_mean(name, [id for id in gym.registry if "NoFrameskip" in id or id.startswith("ALE/")])
    raise UserError(f"env.id={id} is not a registered env.{hint or ' An Atari game needs env=atari.' * (not module)}")
