"""Reading a run of the original SheepRL: its checkpoint file, and its config as our presets and keys."""

import shlex
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sheeprl.config.interpolation import as_literal
from sheeprl.config.overrides import TEXT_KEYS, Overrides
from sheeprl.config.presets import Presets, quote
from sheeprl.config.resume import keys_that_are
from sheeprl.config.schema import Config
from sheeprl.config.section import OnResume
from sheeprl.config.sources import config_of
from sheeprl.config.tree import Tree, flatten, get
from sheeprl.envs.codec import Codec
from sheeprl.envs.placement import codec_of_env
from sheeprl.envs.workers import Deadline
from sheeprl.errors import UserError
from sheeprl.nn.device import Tensors
from sheeprl.original.files import OriginalRun
from sheeprl.original.weights import converted
from sheeprl.runs.checkpoint import Checkpoint

# A key's pattern, and the values that this model can represent.
_REPRESENTED: dict[str, tuple[Any, ...]] = {
    "algo*layer_norm.kw.eps": (1e-3,),
    "algo*layer_norm.cls": ("sheeprl.models.models.LayerNorm", "sheeprl.models.models.LayerNormChannelLast"),
    "algo*.dense_act": ("torch.nn.SiLU",),  # the block before its GRU has that whatever the others have
    "algo.actor.cls": ("sheeprl.algos.dreamer_v3.agent.Actor",),
    "distribution.type": ("auto", "scaled_normal", "discrete"),
    "env.screen_size": (32, 64, 128),
    "env.actions_as_observation.num_stack": (-1, 0),
    "env.mask_velocities": (False,),
    "env.wrapper.scale_obs": (False,),
}
_ACTING = ("gamma", "unimix", "actor.unimix", "actor.min_std", "actor.max_std", "actor.init_std", "actor.action_clip")
_ENV = ("id", "screen_size", "action_repeat", "grayscale", "clip_rewards", "max_episode_steps", "reward_as_observation")


def refuse_what_differs(run: OriginalRun) -> None:
    represented = _REPRESENTED | {"algo.*.cnn_act": (get(run.config, "algo.cnn_act"),)}
    for key, value in flatten(run.config).items():
        for pattern, values in represented.items():
            if fnmatchcase(key, pattern) and value not in values:
                raise run.refusal(f"it has {key}={value}, where the model here needs {' or '.join(map(str, values))}")


def overrides_of(run: OriginalRun) -> tuple[Overrides, Tree]:
    """The fewest keys that give its model and its env, and the config's source with them applied."""
    suite, wrapper = _suite(run.config["env"]["wrapper"])
    typed = Overrides({"exp": "dreamer_v3", "env": suite})
    source = Presets().compose(typed.presets)
    wanted = dict(_wanted(run, keys_that_are(OnResume.FIXED, config_of(source)))) | wrapper
    for depth in sorted({key.count(".") for key in wanted}):  # a key may set those below it
        current = flatten(config_of(source).to_tree())
        own_target = "env.wrapper._target_" in wanted
        differing = {
            key: as_literal(value)
            for key, value in wanted.items()
            if key.count(".") == depth and ((own_target and key in wrapper) or current.get(key, ...) != value)
        }
        Overrides(values=differing).apply(source)
        typed.values |= differing
    return typed, source


def command_line(run: OriginalRun) -> str:
    """One that trains on from its weights."""
    typed = overrides_of(run)[0]
    values = [f"{key}={x if key in TEXT_KEYS and x else _typed(x)}" for key, x in typed.values.items()]
    presets = [f"{group}={name}" for group, name in typed.presets.items()]
    return shlex.join(["sheeprl", *presets, *values, f"checkpoint.init_from={run.path}"])


def _wanted(run: OriginalRun, fixed: list[str]) -> Iterator[tuple[str, Any]]:
    theirs = flatten(run.config)
    if "algo.normalize_actions" not in theirs:  # before 0.8
        theirs |= {"algo.actor.max_std": 1.0, "algo.actor.unimix": theirs["algo.unimix"]}
    keys = [key for key in fixed if key.startswith("algo.") and "optimizer" not in key]
    keys += [*(f"algo.{key}" for key in _ACTING), *(f"env.{key}" for key in _ENV)]
    yield from ((key, theirs[key]) for key in keys if key in theirs)
    yield "env.action_mask_key", None
    if not theirs.get("algo.normalize_actions") and _is_continuous(run):
        yield "env.wrappers", [{"_target_": "sheeprl.envs.wrappers.UnitActions"}]


def _is_continuous(run: OriginalRun) -> bool:
    """The actor then has a mean and a spread for each number of the action."""
    model, weights = run.config["algo"]["world_model"], run.weights
    inputs = weights["world_model.rssm.recurrent_model.mlp._model.0.weight"].shape[1]
    return len(weights["actor.mlp_heads.0.bias"]) == 2 * (inputs - model["stochastic_size"] * model["discrete_size"])


def _suite(wrapper: Tree) -> tuple[str, Tree]:
    """Our env preset, and the keys under `env.wrapper`."""

    def without(tree: Tree, *names: str) -> Tree:
        return {name: value for name, value in tree.items() if name not in ("_target_", "render_mode", *names)}

    match wrapper["_target_"]:
        case "gymnasium.make":
            suite, own = "gym", without(wrapper)
        case "gymnasium.wrappers.AtariPreprocessing":
            names = ("env", "grayscale_obs", "grayscale_newaxis", "scale_obs")
            suite, own = "atari", without(wrapper["env"]) | without(wrapper, *names)
        case "sheeprl.envs.dmc.DMCWrapper":
            suite, own = "dmc", {"camera_id": 0} | without(wrapper, "width", "height", "seed", "channels_first")
        case "sheeprl.envs.crafter.CrafterWrapper":
            suite, own = "crafter", {}
        case _:
            suite, own = "gym", wrapper
    return suite, {f"env.wrapper.{name}": value for name, value in own.items()}


def _typed(value: Any) -> str:
    """As Hydra's grammar reads it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_typed(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, str) and not all(part.isidentifier() for part in value.split(".")):
        return quote(value)
    return "null" if value is None else str(value)


def checkpoint_of(path: Path, settle: Callable[[Tree, Config], Config]) -> Checkpoint:
    """Its spaces come from building its env, as the config that `settle` gives describes it."""
    run = _read(path)
    source = overrides_of(run)[1]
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
    return f"This trains on from its weights, with a new replay and new optimizers:\n{command_line(_read(path))}"


def refusal_to_resume(path: Path) -> UserError:
    problem = f"{path} is from the original SheepRL, so it cannot be resumed: use checkpoint.init_from."
    return UserError(f"{problem} {how_to_start_from(path)}")


def _read(path: Path) -> OriginalRun:
    run = OriginalRun.read(path)
    refuse_what_differs(run)
    return run
