"""DreamerV3: `train` an agent, `evaluate` it, `load` it to act, and read its `episodes`.

These functions and the methods of `Policy` are the public Python interface. Torch is imported on first use.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from sheeprl.policy import Policy

__all__ = ["episodes", "evaluate", "load", "train"]


def train(
    overrides: Sequence[str] | Mapping[str, Any],
    env: Callable[..., Any] | None = None,
    callback: Callable[[int, dict[str, float]], object] | None = None,
) -> Path:
    """Train as the `sheeprl` command would with these arguments, or keys and values, and return the run's folder.

    `env` makes a new env at each call. `callback(step, metrics)` is called at each log and evaluation, and the run
    saves and stops if it returns False or raises. A mistake in the arguments raises ValueError. A signal raises
    KeyboardInterrupt, once the checkpoint is written.
    """
    from sheeprl.config.overrides import from_python
    from sheeprl.training.run import train_once

    return train_once(*from_python(overrides), env, callback)


def evaluate(
    path: "str | Path",
    episodes: int = 10,
    greedy: bool = False,
    env: Callable[..., Any] | Mapping[str, Any] | None = None,
    scenarios: Any = None,
    baselines: Sequence[Any] = (),
    **options: Any,
) -> dict[str, Any]:
    """Evaluate as `sheeprl-eval` would with these options, and return what its results.json holds.

    `env` makes the env to play, or holds changes to the run's `env` section. `scenarios` may be a dict, and
    `baselines` may hold functions from an observation to an action.
    """
    from sheeprl.config.commands import options_of
    from sheeprl.config.overrides import of_values
    from sheeprl.config.schema import EvalCommand
    from sheeprl.evaluation.command import evaluate

    options |= {"checkpoint_path": path, "episodes": episodes, "greedy": greedy}
    changes, factory = ({"env": env}, None) if isinstance(env, Mapping) else ({}, env)
    baselines = baselines if isinstance(baselines, list | tuple) else [baselines]
    return evaluate(options_of("eval", EvalCommand, of_values(options | changes)), factory, scenarios, baselines)


def load(
    path: "str | Path",
    device: "str | torch.device" = "cpu",
    greedy: bool = False,
    trust: bool | None = None,
    env: Callable[..., Any] | None = None,
) -> "Policy":
    """The agent in a checkpoint file, or in a run folder's newest checkpoint. It samples unless `greedy`.

    Code that its config names, and that is neither ours nor torch's, runs only if you have trained with it or pass
    `trust=True`. `env` is a factory for `make_env`.
    """
    from sheeprl.nn.device import choose_device
    from sheeprl.policy import Policy, loading

    return Policy(loading.load(path, choose_device(str(device), "device"), trust, env), greedy)


def episodes(source: "str | Path", **options: Any) -> Iterator[dict[str, Any]]:
    """The episodes of anything that `data.source` takes, read one at a time.

    Each has N + 1 `observations`, and N `actions`, `rewards`, `terminations` and `truncations`. The options are the
    keys of `data` that say how to read it, and `reward` may be a function.
    """
    from sheeprl.config.schema import Reading
    from sheeprl.config.validation import validate
    from sheeprl.data.sources import episodes_of, open_source, reward_function, whole_episodes

    function = options["reward"] if callable(options.get("reward")) else None
    reading = validate(Reading, options | ({"reward": repr(function)} if function else {}))
    return whole_episodes(episodes_of(open_source(source, reading), function or reward_function(reading)))
