"""A run of the original, as a checkpoint of ours that holds only weights."""

from collections.abc import Callable
from pathlib import Path

from sheeprl.config.schema import Config
from sheeprl.config.sources import config_of
from sheeprl.config.tree import Tree
from sheeprl.envs.codec import Codec
from sheeprl.envs.timeout import Deadline
from sheeprl.envs.workers import codec_of_env
from sheeprl.errors import UserError
from sheeprl.nn.device import Tensors
from sheeprl.original import settings
from sheeprl.original.files import OriginalRun
from sheeprl.original.weights import converted
from sheeprl.runs.checkpoint import Checkpoint


def checkpoint_of(path: Path, settle: Callable[[Tree, Config], Config]) -> Checkpoint:
    """Its spaces come from building its env, as the config that `settle` gives describes it."""
    run = _read(path)
    source = settings.overrides_of(run)[1]
    source["env"]["sync_env"], source["run_name"] = True, "original"
    source["env"]["action_bound"] = 1
    own = config_of(source)
    config = settle(source, own)
    if (target := config.env.wrapper["_target_"]).startswith("sheeprl.envs.") and ".suites." not in target:
        raise run.refusal(f"its env is made by {target}, which is not here. From Python, pass a factory as env=")
    codec = codec_of_env(config, Deadline())
    header = {"config": own.to_tree(), "config_source": source, "policy_step": run.policy_step}
    return header | {"codec": codec.to_dict(), "agent": converted(run, codec)}


def weights_of(path: Path, codec: Codec) -> Tensors:
    return converted(_read(path), codec)


def how_to_start_from(path: Path) -> str:
    return (
        f"This trains on from its weights, with a new replay and new optimizers:\n{settings.command_line(_read(path))}"
    )


def refusal_to_resume(path: Path) -> UserError:
    problem = f"{path} is from the original SheepRL, so it cannot be resumed: use checkpoint.init_from."
    return UserError(f"{problem} {how_to_start_from(path)}")


def _read(path: Path) -> OriginalRun:
    run = OriginalRun.read(path)
    settings.refuse_what_differs(run)
    return run
