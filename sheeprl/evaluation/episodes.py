"""Playing episodes with a trained agent, a rule, or random actions."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import torch

from sheeprl.config.schema import Config
from sheeprl.data.episode import Episode
from sheeprl.data.files import NpzWriter
from sheeprl.envs import rows
from sheeprl.envs.codec import Codec
from sheeprl.envs.placement import start_worker
from sheeprl.envs.process_state import ProcessState, seed_global_generators
from sheeprl.envs.stepper import Outcome
from sheeprl.envs.workers import Deadline, EnvFailure, Worker
from sheeprl.evaluation.results import Results
from sheeprl.policy import Player
from sheeprl.reporting.dreams import DREAM_STEPS
from sheeprl.seeds import derive_seed

log = logging.getLogger(__name__)

_LONG_EPISODE = 30_000  # steps; Atari's limit is 27,000
# A user's env may hold a port or a rig, and so allow only one.
_ALLOW_MANY_INSTANCES = ("sheeprl.envs.suites.atari.make", "sheeprl.envs.suites.dmc.make")

Step = Callable[[Worker, Outcome], np.ndarray | None]  # sends the env an action, and returns it in the agent's form


class AgentPolicy:
    def __init__(self, player: Player, greedy: bool) -> None:
        self.player, self.codec, self.greedy = player, player.codec, greedy
        self.players: dict[Worker, Player] = {}

    def start(self, env: Worker, seed: int) -> Step:
        """Return the function that plays one episode's steps."""
        player = self.players[env] = self.players.get(env) or Player(
            self.player.networks, self.codec, self.player.device
        )
        player.reset(seed)

        def step(env: Worker, outcome: Outcome) -> np.ndarray:
            (action,) = player.act(rows.stack([outcome.observation]), False, self.greedy)
            env.send("step", action)
            return action

        return step


class RulePolicy:
    """A function from the env's observation to its action, or without one, uniform draws among the legal actions.

    A function's `reset` method, if it has one, is called before each episode.
    """

    def __init__(self, rule: Callable[[Any], Any] | None, codec: Codec) -> None:
        self.rule, self.codec = rule, codec

    def start(self, env: Worker, seed: int) -> Step:
        rng, generators = np.random.default_rng(derive_seed(seed, "baseline")), ProcessState()
        with generators:
            seed_global_generators(derive_seed(seed, "baseline"))
            getattr(self.rule, "reset", lambda: None)()

        def step(env: Worker, outcome: Outcome) -> None:
            if self.rule is None:
                return env.send("step", self.codec.actions.random(rng, outcome.observation.get("legal")))
            observation = env.call("raw_observation")
            with generators:
                action = self.rule(observation)
            return env.send("step_raw", action)

        return step


def play(
    policy: AgentPolicy | RulePolicy,
    config: Config,
    seeds: Sequence[int],
    folder: Path | None = None,
    deadline: Deadline | None = None,
    record: NpzWriter | None = None,
    watch: bool = False,
) -> Results | None:
    """Play an episode for each seed, which seeds the env and the policy. Return None if told to stop meanwhile."""
    deadline, count = deadline or Deadline(), len(seeds)
    results = Results(list(seeds), [0.0] * count, [0] * count, [{}] * count, config.eval.metric)
    waiting, finished, written = enumerate(seeds), dict[int, Episode](), list[Path]()
    videos = folder / "test_videos" if folder and config.env.capture_video else None

    def play_in(env: Worker) -> Iterator[None]:
        env.call("prepare_for_evaluation", policy.codec.played_in(env.receive()))
        if watch:
            env.call("open_window")
        for number, (index, seed) in enumerate(waiting):
            env_seed = seed if config.env.seed_every_episode or not number else None
            env.send("reset", seed, env_seed, videos and videos / f"episode_{index}.mp4", record is not None)
            yield from _episode(env, policy.start(env, seed), results, index)
            if record:
                finished[index] = env.call("recorded_episode")
                while len(written) in finished:  # in the order of their seeds
                    written.append(record.write(finished.pop(len(written)), config.env.action_repeat))
        results.info_keys |= env.call("info_keys")

    if watch:  # a window belongs to the main process, and needs an env that renders
        config = config.with_env(sync_env=True, capture_video=True)
    with _envs(config, count > 1 and isinstance(policy, AgentPolicy), deadline) as envs:
        try:
            return None if any(deadline.is_set for _ in zip_longest(*map(play_in, envs))) else results
        except EnvFailure:
            if deadline.is_set:
                return None
            raise


def conditions(config: Config, checkpoint: Path | None, policy_step: int, greedy: bool) -> dict[str, Any]:
    """What `results.json` says was measured."""
    versions = {name: version(name) for name in ("sheeprl", "torch", "gymnasium", "numpy")} | {
        "python": python_version()
    }
    agent = {"checkpoint": checkpoint and str(checkpoint), "policy_step": policy_step, "greedy": greedy}
    return agent | {"env": config.to_stored()["env"], "versions": versions}


@contextmanager
def _envs(config: Config, several: bool, deadline: Deadline) -> Iterator[list[Worker]]:
    """Two envs where that is safe, so that one steps while the agent acts for the other."""
    two = several and not config.env.sync_env and config.env.wrapper["_target_"] in _ALLOW_MANY_INSTANCES
    with ExitStack() as cleanup:
        if two:
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # the stepping env needs a core
        yield [cleanup.enter_context(closing(start_worker(config, deadline))) for _ in range(2 if two else 1)]


def _episode(env: Worker, step: Step, results: Results, index: int) -> Iterator[None]:
    """Play on from a reset that has been sent. It yields whenever the env is busy."""
    yield
    outcome = env.receive()
    while not outcome.done:
        before, action = outcome, step(env, outcome)
        yield
        outcome = env.receive()
        results.returns[index] += outcome.reward
        results.lengths[index] += 1
        results.infos[index] = outcome.info
        if results.lengths[index] == _LONG_EPISODE:
            log.warning(
                "An episode has lasted %d steps. If this env never ends, set env.max_episode_steps.", _LONG_EPISODE
            )
        if index == 0 and action is not None and len(results.opening) < DREAM_STEPS:
            results.opening = results.opening or [rows.make_row(before.observation, action, 0.0, True, False)]
            results.opening.append(rows.make_row(outcome.observation, action, outcome.reward, False, False))
