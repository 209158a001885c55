"""The settings that a fine-tuning run takes over from the run that explored."""

import logging
from pathlib import Path

from sheeprl.config.interpolation import as_literal, resolve_key
from sheeprl.config.overrides import Overrides
from sheeprl.config.resume import keys_that_are
from sheeprl.config.schema import Config
from sheeprl.config.section import OnResume
from sheeprl.config.tree import Tree, get, put, within
from sheeprl.config.trust import NETWORKS, Trust
from sheeprl.config.validation import validate
from sheeprl.errors import UserError
from sheeprl.runs.checkpoint import Foreign, find

log = logging.getLogger(__name__)

_KEY = "checkpoint.exploration_ckpt_path"
_ALSO = ("algo.gamma", "algo.lmbda", "algo.horizon", "env.max_episode_steps")
_NOT = ("algo.ensembles", "algo.critics_exploration", "algo.player", "env.wrapper", "env.vectorized", "data")


def take_explorers_settings(source: Tree, typed: Overrides) -> None:
    """The networks' shapes, the keys, the discounts, and how the env's observations and rewards are prepared."""
    if not (given := str(resolve_key(source, _KEY))):
        raise UserError(f"{_KEY} has no value. Set it to the folder of the run that explored: {_KEY}=...")
    path = Path(given).expanduser()
    try:
        explored = validate(Config, find(path, lazily=True).checkpoint["config"])
    except Foreign as foreign:
        raise UserError(f"{foreign} Of the original's checkpoints only those of dreamer_v3 load here.") from None
    if not explored.algo.explores:
        raise UserError(f"{_KEY}={path} is a run that did not explore. Start from it with checkpoint.init_from.")
    Trust(get(source, "trust")).require_code(explored, NETWORKS)
    theirs, keys = explored.to_tree(), [*keys_that_are(OnResume.FIXED, explored), *_ALSO]
    for key in (key for key in keys if not within(key, *_NOT)):
        value, must_agree = get(theirs, key), key in ("algo.name", "env.id") or key.endswith("_target_")
        if must_agree and (own := resolve_key(source, key)) != value:
            fix = f"algo={value}" if key == "algo.name" else f"{key}={value}"
            raise UserError(f"{path} explored with {key}={value}, and this run has {own}. Add {fix}.")
        if typed.values.get(key, value) != value:
            log.warning("%s stays %s, as in the run that explored.", key, value)
        put(source, key, as_literal(value))
