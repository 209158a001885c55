"""What the caller's script or notebook has defined, which a fresh process would know nothing of."""

import warnings
from collections.abc import Callable

import gymnasium as gym

from sheeprl.config.schema import Config
from sheeprl.config.targets import locate
from sheeprl.config.tree import flatten


def defined_by_caller(config: Config) -> Callable[[], None]:
    """A function that repeats it there: the registered envs, and the classes and functions of `__main__`."""
    specs = [spec for spec in list(gym.registry.values()) if spec.id == config.env.id or _factory_may_use(spec, config)]
    settings = flatten(config.env.model_dump(mode="json"), into_lists=True)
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
