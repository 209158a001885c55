"""State of the process that an env may treat as its own: random generators, the working folder, signal handlers.

It also carries the caller's own definitions over to a worker process.
"""

import copy
import os
import random
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import mtrand

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.config.targets import locate
from sheeprl.config.tree import flatten
from sheeprl.processes import STOP_SIGNALS
from sheeprl.seeds import derive_seed


class ProcessState:
    """A private copy of the global random generators and the working folder, in place only inside the block."""

    def __init__(self) -> None:
        self.set_aside: dict[str, Any] = {"numpy": np.random.MT19937(0)}

    def __enter__(self) -> None:
        scoped.global_generators.acquire()
        self._swap()

    def __exit__(self, *_: object) -> None:
        try:
            self._swap()
        finally:
            scoped.global_generators.release()

    def _swap(self) -> None:
        other, torch = self.set_aside, sys.modules.get("torch")
        own = {"numpy": mtrand.get_bit_generator(), "python": random.getstate(), "folder": Path.cwd()}
        self.set_aside = own | ({"torch": torch.get_rng_state()} if torch else {})
        mtrand.set_bit_generator(other["numpy"])
        random.setstate(other.get("python", own["python"]))
        if other.get("folder", own["folder"]) != own["folder"]:
            os.chdir(other["folder"])
        if torch and "torch" in other:
            torch.set_rng_state(other["torch"])


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def seed_spaces(env: gym.Env, seed: int) -> None:
    """Seed the env's spaces. One that belongs to its class is copied first, as other envs would share it."""
    for name in ("observation_space", "action_space"):
        if name not in vars(env) and isinstance(getattr(type(env), name, None), gym.Space):
            setattr(env, name, copy.deepcopy(getattr(env, name)))
        if isinstance(space := getattr(env, name, None), gym.Space):  # a wrapper may be the first to declare it
            space.seed(derive_seed(seed, name))


@contextmanager
def settings_kept() -> Iterator[None]:
    """Undo an env's changes to signal handlers and torch settings, which would keep a run from saving or learning."""
    handlers, torch = {number: signal.getsignal(number) for number in STOP_SIGNALS}, sys.modules.get("torch")
    settings = torch and (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype())
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)
        if torch and settings:
            if settings[0] != torch.get_num_threads():
                torch.set_num_threads(settings[0])
            torch.set_grad_enabled(settings[1])
            torch.set_default_dtype(settings[2])


def defined_by_caller(config: Config) -> Callable[[], None]:
    """Return a function that repeats, in a worker, the caller's registered envs and the objects of `__main__`."""
    specs = [spec for spec in list(gym.registry.values()) if spec.id == config.env.id or _factory_may_use(spec, config)]
    settings = flatten(config.model_dump(mode="json", include={"env", "algo"}), into_lists=True)
    paths = [value for key, value in settings.items() if key.endswith("_target_")]
    paths += [str(spec.entry_point).replace(":", ".") for spec in specs]
    names = {path.split(".")[1] for path in paths if path.startswith("__main__.")}
    objects = {name: locate(f"__main__.{name}", "env") for name in names}

    def define() -> None:
        import __main__

        vars(__main__).update(objects)
        for spec in specs:
            gym.registry.setdefault(spec.id, spec)
        warnings.filterwarnings("ignore", ".*Overriding environment")  # its own module may yet register it

    return define


def _factory_may_use(spec: gym.envs.registration.EnvSpec, config: Config) -> bool:
    """An entry point that is a class of some package would have that package imported in every worker."""
    entry = spec.entry_point
    return bool(config.factory) and (isinstance(entry, str) or getattr(entry, "__module__", None) == "__main__")
