"""A job: a validated config, and the checkpoint that the run starts from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sheeprl.config.interpolation import as_literal
from sheeprl.config.schema import FACTORY, Config
from sheeprl.config.sources import config_of, for_evaluation
from sheeprl.config.tree import Tree, put
from sheeprl.errors import UserError
from sheeprl.runs.folder import RunFolder


@dataclass
class Resume:
    """The checkpoint that a job resumes, and how."""

    path: Path
    in_place: bool  # or in a new folder, which leaves the source untouched
    with_replay: bool
    ranks: int
    checkpoint: dict[str, Any] | None  # as the setup read it, until it is restored; other processes read their own

    @property
    def source(self) -> RunFolder | None:
        return RunFolder.around(self.path)


@dataclass(frozen=True)
class Job:
    config: Config
    source: Tree  # the config with its interpolations, which a later resume merges into
    evaluation: Config  # with `eval.env` applied
    resume: Resume | None = None
    typed: tuple[str, ...] = ()  # the keys that the user typed
    note: Path | None = None  # a file to write the path of the run's folder to

    @classmethod
    def of(cls, source: Tree) -> Self:
        config = config_of(source)
        put(source, "run_name", as_literal(config.run_name))  # it holds the time
        if config.data.source:  # a resume may be typed in another folder
            paths = {name: Path(name).expanduser() for name in config.data.source}
            names = [str(paths[name].absolute()) if paths[name].exists() else name for name in config.data.source]
            put(source, "data.source", as_literal(names))
            config = config_of(source)
        return cls(config, source, for_evaluation(source, config))

    def with_factory(self, factory: Callable[..., Any] | None) -> Self:
        """Use `factory` to make the env, also for evaluations unless `eval.env` names another target."""
        same = self.evaluation.env.wrapper["_target_"] == FACTORY
        evaluation = self.evaluation.with_factory(factory) if same else self.evaluation
        return replace(self, config=self.config.with_factory(factory), evaluation=evaluation)

    def set_aside(self) -> Self:
        """Rename a dry run, so that it neither changes an existing run nor passes for its newest version."""
        return self.of(self.source | {"run_name": as_literal(f"{self.config.run_name}_dry_run")})


class AlreadyFinished(UserError):
    def __init__(self, message: str, folder: Path) -> None:
        super().__init__(message)
        self.folder = folder
