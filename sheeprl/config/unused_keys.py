"""Keys that do nothing in a run's set-up. The summary names them, and some are refused if they were typed."""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import yaml

from sheeprl.config.presets import BUILT_IN
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, flatten
from sheeprl.errors import UserError

# What a run must have, and the patterns of the keys that need it.
_NEEDS = {
    "images": "env.screen_size env.grayscale algo.*cnn_channels_multiplier algo.cnn_act algo.loss_scales.image "
    "algo.coarse_side",
    "conv stacks": "algo.*cnn_channels_multiplier algo.cnn_act",
    "vectors": "algo.standardize_vectors algo.carry_vectors",
    "vectors or a coarse view": "algo.world_model.encoder.[md]*",
    "env=dmc": "env.simulator_state",
    "continuous actions": "algo.actor.squash algo.actor.*_std algo.actor.action_clip env.action_bound",
    "discrete actions": "algo.actor.unimix",
    "a gradient through the dynamics": "algo.dynamics_horizon algo.continue_gradient",
    "a GPU": "torch_backends_cudnn_*",
    "training envs": "buffer.* env.num_envs algo.replay_ratio algo.learning_starts algo.per_rank_pretrain_steps "
    "algo.train_between_episodes algo.overlap_envs checkpoint.restore_envs data.share",
    "evaluations": "eval.episodes eval.greedy",
    "eval.every": "eval.metric eval.mode eval.same_episodes",
    "algo.compile.enabled": "algo.compile.mode",
    "an unsquashed actor": "algo.actor.action_clip",
}
# These ask for something that the run cannot give, whatever its env is.
_REFUSED = {
    "data.source": "data.share data.accept_changes data.columns.* data.reward algo.loss_scales.cloning",
    "algo.critics_exploration": "algo.intrinsic_reward_multiplier",
    "algo.actor.entropy_target": "algo.actor.entropy_half_life",
    "env.vectorized": "env.autoreset_mode",
}


def refuse_unusable_keys(config: Config, source: Tree, typed: Collection[str]) -> None:
    values, changed = flatten(config.to_tree()), _changed(config, source, ())
    for need, keys in _matching(
        _REFUSED, _config_has(config), [key for key in changed if key in typed and values[key]]
    ):
        raise UserError(f"{keys[0]} has no effect without {need}. Set that too, or leave {keys[0]} out.")


def unused_keys(config: Config, source: Tree, typed: Collection[str], has: Mapping[str, Any]) -> list[str]:
    """Lines that name each unused key that was typed, or that a preset changed. `has` tells of the env and device."""
    mix = getattr(config.algo.actor, "objective_mix", 1)
    dynamics = not has["discrete actions"] if mix is None else mix < 1
    has = {**has, **_config_has(config), "a gradient through the dynamics": dynamics}
    has["vectors or a coarse view"] = has["vectors"] or (has["images"] and config.algo.coarse_side)
    has["conv stacks"] = not (has["images"] and config.algo.coarse_side)
    found = _matching(_NEEDS | _REFUSED, has, _changed(config, source, typed))
    return [f"without {need}: {', '.join(keys)}" for need, keys in found]


def _config_has(config: Config) -> dict[str, Any]:
    algo = config.algo
    return {
        "training envs": not config.data.offline,
        "evaluations": config.eval.every or algo.run_test,
        "eval.every": config.eval.every,
        "algo.compile.enabled": algo.compile.enabled,
        "an unsquashed actor": not algo.actor.squash,
        "data.source": config.data.source,
        "algo.critics_exploration": algo.explores,
        "algo.actor.entropy_target": algo.actor.entropy_target is not None,
        "env=dmc": "from_vectors" in config.env.wrapper,
        "env.vectorized": config.env.vectorized,
    }


def _matching(needs: Mapping[str, str], has: Mapping[str, Any], keys: list[str]) -> Iterator[tuple[str, list[str]]]:
    for need, patterns in needs.items():
        if not has[need] and (own := [key for key in keys if any(fnmatchcase(key, x) for x in patterns.split())]):
            yield need, own


def _changed(config: Config, source: Tree, typed: Collection[str]) -> list[str]:
    """The keys that were typed, or that differ from their group's default file."""
    defaults = yaml.safe_load((BUILT_IN / "config.yaml").read_bytes())
    defaults |= {file.parent.name: yaml.safe_load(file.read_bytes()) for file in BUILT_IN.glob("*/default.yaml")}
    defaults, known = flatten(defaults), flatten(config.to_tree())
    given = {key: value for key, value in flatten(source).items() if key in known}
    return [key for key, value in given.items() if key in typed or defaults.get(key, "???") not in (value, "???")]
