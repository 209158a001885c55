"""What a stranger's config may name, when its checkpoint is opened with `trust=False`."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from sheeprl.config.schema import FACTORY, SUITES, Config
from sheeprl.config.tree import flatten
from sheeprl.errors import UserError

_OWN_TARGETS = {
    *SUITES,
    FACTORY,
    "sheeprl.envs.wrappers.UnitActions",
    "sheeprl.nn.laprop.LaProp",
    *(f"lightning.fabric.loggers.{name}Logger" for name in ("CSV", "TensorBoard")),
    *(f"lightning.pytorch.loggers.{name}Logger" for name in ("MLFlow", "Wandb")),
}
_PLACES_OF_TARGETS = re.compile(r"(env\.wrapper|env\.wrappers\.\d+|metric\.logger|algo(\.\w+)?\.optimizer)\._target_")
_WRITES_FILES = "env.wrapper.record"  # stable-retro's


def refuse_foreign_code(config: Config, activations: Collection[str], typed: Collection[str] = ()) -> None:
    """`activations` are import paths. The keys in `typed` hold the user's own words, not the stranger's."""
    tree, own = config.to_tree(), tuple(f"{key}." for key in typed)
    del tree["eval"]["env"]  # it counts where it is applied
    entries = {key: value for key, value in flatten(tree, into_lists=True).items() if not f"{key}.".startswith(own)}
    if "env.id" in typed and entries.get("env.wrapper.id") == config.env.id:
        del entries["env.wrapper.id"]
    if foreign := [f"{key}={entries[key]}" for key in _foreign(entries, activations)]:
        raise UserError(
            f"With trust=False the checkpoint is refused, as its config names code that is neither ours nor torch's: "
            f"{', '.join(foreign)}. Read that code, and use trust=True if you accept it."
        )


def _foreign(entries: dict[str, Any], activations: Collection[str]) -> Iterator[str]:
    for key, value in entries.items():
        if key.endswith("_target_"):
            optimizer = key.startswith("algo.") and re.fullmatch(r"torch\.optim\.[A-Z]\w+", str(value))
            allowed = bool(_PLACES_OF_TARGETS.fullmatch(key) and (optimizer or str(value) in _OWN_TARGETS))
        elif key in ("algo.dense_act", "algo.cnn_act"):
            allowed = value in activations
        else:  # Gymnasium imports whatever comes before a colon in an id
            allowed = key != _WRITES_FILES and not (key == "env.wrapper.id" and ":" in str(value))
            allowed &= "_args_" not in key  # they could stand in for any of those
        if not allowed:
            yield key
