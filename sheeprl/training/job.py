"""What was typed, turned into a job: a valid config, and where the run starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sheeprl.config import overrides
from sheeprl.config.interpolation import resolve, resolve_key
from sheeprl.config.presets import Presets
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, get, put
from sheeprl.config.validation import validate
from sheeprl.errors import UserError


@dataclass(frozen=True)
class Resume:
    checkpoint: Path
    in_place: bool  # or in a new folder, which leaves the source untouched
    with_replay: bool
    ranks: int
    damaged: list[Path]  # newer checkpoints that were passed over


@dataclass(frozen=True)
class Job:
    config: Config
    source: Tree  # the config with its interpolations, which a later resume merges into
    resume: Resume | None = None

    @classmethod
    def of(cls, source: Tree) -> "Job":
        put(source, "run_name", resolve_key(source, "run_name"))  # it holds the time
        config = validate(Config, resolve(source))
        return cls(config, source)


class AlreadyFinished(UserError):
    def __init__(self, message: str, folder: Path) -> None:
        super().__init__(message)
        self.folder = folder


def prepare(arguments: Sequence[str], presets: Presets) -> Job:
    typed = overrides.parse(arguments)
    source = presets.compose(typed.presets)
    typed.apply(source)
    if get(source, "checkpoint.resume_from") is not None:
        from sheeprl.training.resume import prepare_resume  # reading a checkpoint takes torch

        if job := prepare_resume(typed, source):
            return job
    if "exp" not in typed.presets:
        raise UserError("Name a preset, such as exp=dreamer_v3_cartpole or exp=dreamer_v3. sheeprl --help lists them.")
    return Job.of(source)
