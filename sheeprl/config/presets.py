"""Finding preset files, and composing them with Hydra."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sheeprl.config.tree import Tree
from sheeprl.errors import UserError, did_you_mean

_VARIABLE = "SHEEPRL_SEARCH_PATH"
_SECTIONS = ("algo", "buffer", "checkpoint", "data", "env", "eval", "fabric", "metric")
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the YAML inside the package; a clone has it beside the package.
BUILT_IN = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class Presets:
    """The built-in presets, and those under `--config-dir` and SHEEPRL_SEARCH_PATH."""

    def __init__(self, config_dirs: Sequence[str] = ()) -> None:
        entries = [*config_dirs, *filter(None, _search_path().split(";"))]
        entries = [entry for entry in entries if entry != "pkg://sheeprl.configs"]  # the built-in ones
        self.packages = [entry for entry in entries if entry.startswith("pkg://")]
        self.folders = [
            Path(entry.removeprefix("file://")).resolve() for entry in entries if entry not in self.packages
        ]
        for folder in self.folders:
            if not folder.is_dir():
                raise UserError(
                    f"The config folder {folder} does not exist. Check --config-dir and {_VARIABLE}, also in .env."
                )

    def files(self, group: str) -> dict[str, Path]:
        """The group's presets by name."""
        folders = (*self.folders, BUILT_IN)
        return {file.stem: file for folder in folders for file in sorted((folder / group).glob("*.yaml"))}

    def compose(self, choices: dict[str, str], config_name: str = "config") -> Tree:
        """The config that these presets make, with its interpolations unresolved."""
        for key, name in choices.items():
            self._refuse_empty(key.partition("@")[0], name)
        try:
            with self.hydra() as search_path:
                overrides = [search_path, *(hydra_choice(*choice) for choice in choices.items())]
                config = compose(config_name, overrides)
                if self.folders or self.packages:
                    self._refuse_shadowed(config_name, overrides)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            self._refuse_misnamed(group, name)
            names = self.files(group)
            hint = did_you_mean(name, names) or f" There are: {', '.join(names)}."
            raise UserError(f"There is no preset {group}={name}.{hint}") from error
        except UserError:
            raise
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise UserError(self._unreadable_file() or f"The presets do not compose: {error}") from error
        tree: Any = OmegaConf.to_container(config)
        for section in (name for name in _SECTIONS if not isinstance(tree.get(name, {}), dict)):
            raise UserError(
                f"{section} must hold keys, and has one value or none. In a preset, put a plain space after each "
                "colon, and leave out a section that has nothing under it."
            )
        return tree

    @contextmanager
    def hydra(self) -> Iterator[str]:
        """Point Hydra at the built-in presets for a while, and yield the override that adds the user's."""
        outer, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
        try:
            with initialize_config_dir(str(BUILT_IN), version_base="1.3"):
                entries = [f"file://{folder.as_posix()}" for folder in self.folders] + self.packages
                yield f"hydra.searchpath=[{','.join(map(quote, entries))}]"
        finally:
            GlobalHydra.instance().hydra = outer

    def _refuse_shadowed(self, config_name: str, overrides: list[str]) -> None:
        """Hydra prefers a built-in preset, also for what a defaults list names. An exact copy does no harm."""
        reached = GlobalHydra.instance().config_loader().compute_defaults_list(config_name, overrides, RunMode.RUN)
        roots = [
            *self.folders,
            *(resources.files(entry.removeprefix("pkg://").replace("/", ".")) for entry in self.packages),
        ]
        for name in (f"{default.config_path}.yaml" for default in reached.defaults if not default.primary):
            for file in (root / name for root in roots if (root / name).is_file() and (BUILT_IN / name).exists()):
                if yaml.safe_load(file.read_bytes()) != yaml.safe_load((BUILT_IN / name).read_bytes()):
                    raise UserError(
                        f"{file} has the name of a built-in preset, which Hydra would load instead. Rename it, and "
                        "use its new name in your defaults lists."
                    )

    def _refuse_empty(self, group: str, name: str) -> None:
        for folder in self.folders:
            file = folder / group / f"{name}.yaml"
            if file.exists() and not re.search(r"^\s*[^#\s-]", file.read_text("utf-8-sig", errors="replace"), re.M):
                raise UserError(f"{file} sets nothing. Save your settings in it, or name another preset.")

    def _refuse_misnamed(self, group: str, name: str) -> None:
        """Such as mine.yml, mine.YAML or mine.yaml.txt."""
        stem = re.sub(r"(?i)\.ya?ml.*", "", name)
        for file in (file for folder in self.folders for file in (folder / group).glob("*")):
            if re.fullmatch(rf"{re.escape(stem)}\.(?i:ya?ml)(\.\w+)?", file.name) and file.name != f"{stem}.yaml":
                raise UserError(f"A preset's name must end in .yaml, in small letters. Rename {file} to {stem}.yaml.")

    def _unreadable_file(self) -> str | None:
        """Hydra's errors do not always say which file they are about."""
        for file in (file for folder in self.folders for file in folder.glob("*/*.yaml")):
            try:
                OmegaConf.load(file)
            except UnicodeDecodeError:
                return f"{file} is not UTF-8 text. Save it as UTF-8."
            except (yaml.YAMLError, OmegaConfBaseException) as error:
                return f"{file} is not valid YAML: {' '.join(str(error).split())}"
        return None


def _search_path() -> str:
    """The variable, which the original's users keep in ./.env."""
    try:
        return os.environ.get(_VARIABLE) or dotenv_values(".env", encoding="utf-8-sig").get(_VARIABLE) or ""
    except UnicodeDecodeError as error:
        raise UserError(f".env, which is read for {_VARIABLE}, is not UTF-8 text. Save it as UTF-8.") from error


def hydra_choice(key: str, name: str) -> str:
    """The override that picks a preset."""
    return f"{'exp@_global_' if key == 'exp' else key}={name if name.isascii() else quote(name)}"


def quote(text: str) -> str:
    """Any text as one value of Hydra's grammar."""
    return "'" + text.replace("'", r"\'") + "'"
