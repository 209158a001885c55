"""Whether the code that a stored config names may run.

Ours and torch's always may. Any other may if this user has trained with it, has just typed it, or says `trust=True`.
The same holds for reading an environment variable. Training leaves a digest of each call, with its arguments, in the
user's data folder.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from sheeprl.config.interpolation import reading_outside
from sheeprl.config.schema import FACTORY, SUITES, Config
from sheeprl.config.tree import Tree, flatten, get, within
from sheeprl.errors import UserError

NETWORKS = ("algo.dense_act", "algo.cnn_act", "algo.plugins.image_encoder", "algo.plugins.core")
ENV, EVERYTHING = ("env",), ("algo", "data", "env", "fabric", "metric")

_CALL = re.compile(
    r"data\.reward|env\.wrapper(s\.\d+)?|fabric\.callbacks\.\d+|metric\.(logger|aggregator\.metrics\.[^.]+)"
    r"|algo\.((\w+\.)?optimizer|(dense|cnn)_act|plugins\.(image_encoder|core|losses\.\w+))"
)
_TORCHS = re.compile(r"(torch\.optim|torch\.nn|torch\.nn\.modules\.activation|torchmetrics)\.[A-Z]\w+")
_OWN_TARGETS = {*SUITES, FACTORY, "sheeprl.envs.wrappers.UnitActions", "sheeprl.nn.laprop.LaProp"}
_LOCAL_LOGGERS = [{"_target_": f"lightning.fabric.loggers.{name}Logger"} for name in ("CSV", "TensorBoard")]


@dataclass(frozen=True)
class Trust:
    """For one stored config. `given` is the user's `trust`, where False also disregards what they trained with."""

    given: bool | None
    stored: tuple[Config, ...] = ()  # without what was typed: as it was trained, and as it was evaluated
    typed: Collection[str] = ()

    def require_code(self, config: Config, sections: Collection[str]) -> None:
        """Call it just before the code in these sections would run."""
        tree, foreign = config.to_stored(), []
        for place, call in _calls(tree):
            as_trained = [call, *(get(own.to_stored(), place) for own in self.stored)]
            if within(place, *sections) and not any(self._knows(place, own, call) for own in as_trained):
                entries = flatten({place: call}, into_lists=True)
                foreign += [f"{key}={entries[key]}" for key in _foreign(place, call) if not self._is_typed(key, config)]
        self._refuse("names code that is neither ours nor torch's", foreign)

    def require_variables(self, source: Tree) -> None:
        """Call it before a stored source is resolved."""
        reads = {key: text for key, text in reading_outside(source).items() if not within(key, *self.typed)}
        unknown = [f"{key}={text}" for key, text in reads.items() if not self._knows(key, text, text)]
        self._refuse("reads your environment variables", unknown)

    def _knows(self, place: str, as_trained: Any, now: Any) -> bool:
        """Whether the user has trained with it, and it has since changed only by what they typed."""
        before, after = (flatten({place: call}, into_lists=True) for call in (as_trained, now))
        same = all(before.get(key) == after[key] or within(key, *self.typed) for key in _foreign(place, now))
        return self.given is None and same and _digest_file(place, as_trained).exists()

    def _is_typed(self, key: str, config: Config) -> bool:
        follows_id = key == "env.wrapper.id" and config.env.wrapper["id"] == config.env.id
        return within(key, *self.typed) or (follows_id and "env.id" in self.typed)

    def _refuse(self, what: str, entries: list[str]) -> None:
        if entries and not self.given:
            why = "trust=False" if self.given is False else "you have not trained with it"
            raise UserError(
                f"The checkpoint's config {what}, and {why}: {', '.join(entries)}. "
                "Read that, and add trust=True if you accept it."
            )


def remember(source: Tree, *configs: Config) -> None:
    """The user is training with these."""
    calls = [(place, call) for config in configs for place, call in _calls(config.to_stored())]
    for place, call in [*(pair for pair in calls if any(_foreign(*pair))), *reading_outside(source).items()]:
        with suppress(OSError):  # without a home to write to, later commands ask for trust=True
            (file := _digest_file(place, call)).parent.mkdir(parents=True, exist_ok=True)
            file.touch()


def _digest_file(place: str, call: Any) -> Path:
    text = json.dumps([re.sub(r"\.\d+$|^eval\.", "", place), call], sort_keys=True)
    return platformdirs.user_data_path("sheeprl") / "trusted" / hashlib.sha256(text.encode()).hexdigest()


def _calls(tree: Tree) -> Iterator[tuple[str, Any]]:
    """Each place in a config that names something to call, and what it holds."""
    keys = (key.removesuffix("._target_") for key in flatten(tree, into_lists=True))
    return ((key, get(tree, key)) for key in keys if _CALL.fullmatch(key) and get(tree, key))


def _foreign(place: str, call: Any) -> Iterator[str]:
    """The keys of a call that lead to other code than ours and torch's."""
    for key, value in flatten({place: call}, into_lists=True).items():
        if key.endswith("_act") and key == place:
            allowed = bool(_TORCHS.fullmatch(value))
        elif place == "data.reward":
            allowed = False
        elif place == "metric.logger":  # any other may send the run somewhere
            allowed = call in _LOCAL_LOGGERS or key in ("metric.logger.name", "metric.logger.run_name")
        elif key.endswith("_target_"):
            allowed = key == f"{place}._target_" and bool(_TORCHS.fullmatch(str(value)) or str(value) in _OWN_TARGETS)
        else:  # Gymnasium imports what comes before a colon in an id, and stable-retro's `record` writes files
            imports = key == "env.wrapper.id" and ":" in str(value)
            allowed = not imports and key != "env.wrapper.record" and "_args_" not in key
        if not allowed:
            yield key
