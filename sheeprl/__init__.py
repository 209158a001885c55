"""DreamerV3: `train` an agent, and `load` it to act.

These two functions and the methods of `Policy` are the public Python interface. Torch is imported on first use.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from sheeprl.policy import Policy

__all__ = ["load", "train"]


def train(overrides: Sequence[str]) -> Path:
    """Train as the `sheeprl` command would with these arguments, and return the run's folder.

    A mistake in them raises ValueError. A signal raises KeyboardInterrupt, once the checkpoint is written.
    """
    from sheeprl.config.arguments import split_arguments
    from sheeprl.training.run import train_once

    arguments = split_arguments(overrides, flags=False)
    return train_once(arguments.overrides, arguments.config_dir)


def load(
    path: "str | Path", device: "str | torch.device" = "cpu", greedy: bool = False, trust: bool = True
) -> "Policy":
    """The agent in a checkpoint file, or in a run folder's newest checkpoint. It samples unless `greedy`.

    With `trust=False`, a checkpoint whose config names any code but ours and torch's raises ValueError.
    """
    from sheeprl.policy import load_policy

    return load_policy(path, device, greedy, trust)
