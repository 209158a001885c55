"""An env as the config describes it."""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, MaxAndSkipObservation, OrderEnforcing, PassiveEnvChecker, TimeLimit

from sheeprl import scoped
from sheeprl.config.schema import FACTORY, Config
from sheeprl.config.targets import accepts, call, locate
from sheeprl.envs.autoreset import Autoreset, FirstEnv, require_vector_env
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.keys import ListedKeys, rendered_key, whole_name
from sheeprl.envs.suites import headless
from sheeprl.envs.wrappers import (
    ActionRepeat,
    CheckedApi,
    EpisodeLimit,
    ExtraObservations,
    PlainNumbers,
    layers,
    old_api,
    restore_normalizers,
)
from sheeprl.errors import UserError

log = logging.getLogger(__name__)


@scoped.working_folder_importable()
def build_env(config: Config, may_render: bool = True, number: int = 0) -> gym.Env:
    """Build one env with its wrappers, action repeat and time limit. `number` is its index among all ranks' envs."""
    settings, listed = config.env, ListedKeys.of(config.algo)
    if settings.vectorized:
        return PlainNumbers(FirstEnv(build_vector_env(config, count=1)))
    rendered = may_render or bool(config.algo.cnn_keys.encoder)
    env, taken = _made(config, number, render_mode="rgb_array", listed_keys=listed, will_be_rendered=rendered)
    if hasattr(env, "possible_agents"):
        raise UserError(
            f"The {type(env).__name__} is a multi-agent PettingZoo env, and this trains one agent. Wrap it in a "
            "gymnasium.Env that takes one agent's action and chooses the others', or that joins all agents' "
            "observations and actions in Dict spaces and sums their rewards."
        )
    if hasattr(env, "single_observation_space"):
        raise UserError(
            f"The {type(env).__name__} is a vector env. Set env.vectorized=True, and env.num_envs to its size."
        )
    if not isinstance(env, gym.Env):
        raise old_api(f"env.wrapper._target_ made a {type(env).__name__}, which is not a gymnasium.Env")

    env, own_limit = _without_standard_wrappers(env)
    env = CheckedApi(env)
    if frames := (settings.max_episode_steps or 0) * settings.action_repeat or own_limit:
        env = TimeLimit(env, frames)
    limits = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
    env = PlainNumbers(_wrapped(env, config, gym.Env), settings.reset_options)
    if settings.max_episode_steps:  # only now, as a wrapper may read the limit below it
        for layer in limits:
            layer._max_episode_steps = math.inf  # type: ignore[assignment]
    skipped = _frames_per_step(env)
    if settings.action_repeat > 1 and skipped not in (1, settings.action_repeat):
        raise UserError(
            f"The env skips {skipped:g} frames a step by itself, and env.action_repeat={settings.action_repeat} would "
            "skip more on top. Give the two the same value, or set env.action_repeat=1."
        )
    repeats_itself = "action_repeat" in taken or skipped > 1
    if settings.action_repeat > 1 and not repeats_itself:
        env = ActionRepeat(env, settings.action_repeat, keep_infos=isinstance(settings.info_keys, dict))
    if settings.max_episode_steps:
        env = (TimeLimit if repeats_itself else EpisodeLimit)(env, settings.max_episode_steps)
    frame_key = rendered_key(env.observation_space, listed)
    if frame_key or settings.reward_as_observation:
        name = whole_name(env.observation_space, listed)
        env = ExtraObservations(env, name, frame_key, settings.reward_as_observation)
    return env


def prepare_for_evaluation(env: gym.Env, codec: Codec) -> gym.Env:
    """Freeze its normalizers as they were in training, and let an Atari game go on to its last life."""
    inner = env.unwrapped
    restore_normalizers(inner.envs.env if isinstance(inner, FirstEnv) else env, codec.normalizers, frozen=True)
    for layer in layers(env):
        if isinstance(layer, AtariPreprocessing):
            layer.terminal_on_life_loss = False
    return env


@scoped.working_folder_importable()
def build_vector_env(config: Config, count: int, number: int = 0) -> Autoreset:
    """Build a vector env. A target without an argument for its size may give another size than `count`."""
    settings = config.env
    env, taken = _made(config, number, num_envs=count, vector_size=count, max_episode_steps=settings.max_episode_steps)
    require_vector_env(env)
    _require_true_scores(env, settings.wrapper)
    if "seed" in settings.wrapper:
        warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # it would ask for what it has been given
    unmet = {"action_repeat": settings.action_repeat > 1, "max_episode_steps": settings.max_episode_steps}
    for name in (name for name in unmet if unmet[name] and name not in taken):
        env.close()
        raise UserError(
            f"env.{name} cannot be put on a vector env from outside. Give the env's target an argument {name}, or "
            f"set env.{name}={'1' if name == 'action_repeat' else 'null'}."
        )
    return Autoreset(
        _wrapped(env, config, type(env) | gym.vector.VectorEnv), settings.autoreset_mode, settings.reset_options
    )


def target_of(config: Config) -> Callable[..., Any]:
    path = config.env.wrapper["_target_"]
    if not config.env.exists:
        raise UserError(
            "This run has learned from data alone, and has no env. Name one: env.id=..., or env= in Python."
        )
    if path == FACTORY and config.factory is None:
        raise UserError(
            "This run's env came from a factory, which no checkpoint holds. Pass env= again, from Python: to "
            "sheeprl.train to resume, to sheeprl.evaluate, or to make_env."
        )
    return config.factory or locate(path, "env.wrapper._target_")


def _made(config: Config, number: int, **offered: Any) -> tuple[Any, set[str]]:
    """Call the env's target. Return the env, and the names of the `offered` arguments that the target accepts."""
    headless.choose_backends()
    target, tree = target_of(config), dict(config.env.wrapper)
    offered["action_repeat"] = config.env.action_repeat
    taken = {name: value for name, value in offered.items() if value is not None and accepts(target, name)}
    own = {"seed": config.seed + number, "rank": number} if config.env.own_seed_and_rank else {}
    for name in own.keys() & tree.keys():
        if tree[name] not in (None, own[name] - number):
            log.warning(
                "Each env gets its own %s, not env.wrapper.%s=%s. To keep that, set env.own_seed_and_rank=False.",
                *(name, name, tree[name]),
            )
        tree[name] = own[name]
    if "num_envs" in offered and "vector_size" not in taken and accepts(target, "num_envs", or_any=True):
        tree["num_envs"] = offered["num_envs"]
    return call(target, tree, "env.wrapper", **taken), taken.keys() | (tree.keys() & {"max_episode_steps"})


def _wrapped(env: Any, config: Config, kind: Any) -> Any:
    for index, tree in enumerate(config.env.wrappers):
        key = f"env.wrappers.{index}"
        env = call(locate(tree["_target_"], f"{key}._target_"), tree, key, env)
        if not isinstance(env, kind):
            raise UserError(f"{key}, {tree['_target_']}, gave a {type(env).__name__}. It must return the wrapped env.")
    if any("return_rms" in getattr(layer, "__dict__", ()) for layer in layers(env)):
        raise UserError(
            "NormalizeReward would change the returns that are reported. Take it off the env, and set "
            "algo.scale_rewards=True, which scales them for learning alone."
        )
    return env


def _frames_per_step(env: gym.Env) -> float:
    """As far as Atari games and Gymnasium's wrappers skip frames."""
    skips = [float(np.mean(getattr(env.unwrapped, "_frameskip", 1)))]
    skips += [layer.frame_skip for layer in layers(env) if isinstance(layer, AtariPreprocessing)]
    skips += [layer._skip for layer in layers(env) if isinstance(layer, MaxAndSkipObservation)]
    return math.prod(skips)


def _require_true_scores(env: Any, settings: dict[str, Any]) -> None:
    """Batched Atari games can clip rewards, and end an episode at a lost life, where no wrapper sees it."""
    game = list(layers(env))[-1]
    given = {"reward_clipping": type(game).__name__ == "AtariVectorEnv"} | settings  # its default
    given |= getattr(getattr(game, "spec", None), "kwargs", {})
    given |= game.config if isinstance(getattr(game, "config", None), dict) else {}  # EnvPool's
    for name in (name for name in ("reward_clipping", "reward_clip", "episodic_life") if given.get(name)):
        env.close()
        raise UserError(
            f"With {name} the vector env would report other scores than the game's. Set env.wrapper.{name}=False, or "
            f"pass {name}=False to make_vec. env.clip_rewards=True clips rewards for learning alone."
        )


def _without_standard_wrappers(env: gym.Env) -> tuple[gym.Env, int | None]:
    """Take off what `gymnasium.make` puts on: it hides an old API, and its time limit may have to be raised."""
    limit = None
    while isinstance(env, TimeLimit | OrderEnforcing | PassiveEnvChecker):
        limit = limit or (env._max_episode_steps if isinstance(env, TimeLimit) else None)
        env = env.env
    return env, limit
