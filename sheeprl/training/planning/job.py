"""A job: a valid config, and where the run starts from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sheeprl.config.interpolation import as_literal, resolve, resolve_key
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, put
from sheeprl.config.validation import validate
from sheeprl.errors import UserError
from sheeprl.runs.folder import RunFolder


@dataclass
class Resume:
    path: Path
    in_place: bool  # or in a new folder, which leaves the source untouched
    with_replay: bool
    ranks: int
    checkpoint: dict[str, Any] | None  # as planning read it, until it is restored; other processes read their own

    @property
    def source(self) -> RunFolder | None:
        return RunFolder.around(self.path)


@dataclass(frozen=True)
class Job:
    config: Config
    source: Tree  # the config with its interpolations, which a later resume merges into
    resume: Resume | None = None

    @classmethod
    def of(cls, source: Tree) -> Self:
        put(source, "run_name", as_literal(resolve_key(source, "run_name")))  # it holds the time
        return cls(validate(Config, resolve(source)), source)

    def set_aside(self) -> Self:
        """For a dry run, which must neither change an existing run nor pass for its newest version."""
        return self.of(self.source | {"run_name": as_literal(f"{self.config.run_name}_dry_run")})


class AlreadyFinished(UserError):
    def __init__(self, message: str, folder: Path) -> None:
        super().__init__(message)
        self.folder = folder
