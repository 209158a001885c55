"""One env as the config describes it."""

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, OrderEnforcing, PassiveEnvChecker, TimeLimit

from sheeprl import scoped
from sheeprl.config.schema import Config
from sheeprl.config.targets import accepts, instantiate, locate
from sheeprl.envs.codec import keys
from sheeprl.envs.suites import headless
from sheeprl.envs.wrappers import ActionRepeat, CheckedApi, ExtraObservations, old_api


@scoped.working_folder_importable()
def build_env(config: Config, may_render: bool = True) -> gym.Env:
    """The env with everything that holds state or changes time. Its observations and actions are still its own."""
    headless.choose_backends()
    settings, listed = config.env, keys.ListedKeys.of(config.algo)
    target = locate(settings.wrapper["_target_"], "env.wrapper._target_")
    offered = {"render_mode": "rgb_array", "action_repeat": settings.action_repeat, "listed_keys": listed}
    offered["will_be_rendered"] = may_render or bool(config.algo.cnn_keys.encoder)
    taken = {name: value for name, value in offered.items() if accepts(target, name)}
    env = instantiate(settings.wrapper, "env.wrapper", **taken)
    if not isinstance(env, gym.Env):
        raise old_api(f"env.wrapper._target_ made a {type(env).__name__}, which is not a gymnasium.Env")
    repeats_itself = "action_repeat" in taken or _has_wrapper(env, AtariPreprocessing)

    env, own_limit = _without_standard_wrappers(env)
    env = CheckedApi(env)
    if own_limit and not settings.max_episode_steps:
        env = TimeLimit(env, own_limit)
    if settings.action_repeat > 1 and not repeats_itself:
        env = ActionRepeat(env, settings.action_repeat)
    if settings.max_episode_steps:
        env = TimeLimit(env, settings.max_episode_steps)
    frame_key = keys.rendered_key(env.observation_space, listed)
    if frame_key or settings.reward_as_observation:
        name = keys.whole_name(env.observation_space, listed)
        env = ExtraObservations(env, name, frame_key, settings.reward_as_observation)
    return env


def _has_wrapper(env: gym.Env, kind: type) -> bool:
    return isinstance(env, kind) or (isinstance(env, gym.Wrapper) and _has_wrapper(env.env, kind))


def _without_standard_wrappers(env: gym.Env) -> tuple[gym.Env, int | None]:
    """Take off what `gymnasium.make` puts on: it hides an old API, and its time limit may have to be raised."""
    limit = None
    while isinstance(env, TimeLimit | OrderEnforcing | PassiveEnvChecker):
        limit = limit or (env._max_episode_steps if isinstance(env, TimeLimit) else None)
        env = env.env
    return env, limit
