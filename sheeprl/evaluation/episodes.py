"""Playing episodes with a policy that does not learn."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import zip_longest
from pathlib import Path

import torch

from sheeprl.config.schema import Config
from sheeprl.data.episode import Episode
from sheeprl.data.npz import NpzWriter
from sheeprl.envs import rows
from sheeprl.envs.pool.patience import Patience
from sheeprl.envs.pool.workers import EnvFailure, Worker, start_worker
from sheeprl.evaluation.results import Results
from sheeprl.policy import Player
from sheeprl.reporting.dreams import DREAM_STEPS

log = logging.getLogger(__name__)

_LONG_EPISODE = 30_000  # steps; Atari's limit is 27,000
# A user's env may hold a port or a rig, and so allow only one.
_ALLOW_MANY_INSTANCES = ("sheeprl.envs.suites.atari.make", "sheeprl.envs.suites.dmc.make")


def play(
    player: Player,
    config: Config,
    seeds: Sequence[int],
    greedy: bool,
    folder: Path | None = None,
    patience: Patience | None = None,
    record: NpzWriter | None = None,
) -> Results | None:
    """One episode per seed, which seeds both the env and the player. Videos go under `folder`. None if told to stop."""
    patience = patience or Patience()
    results = Results([0.0] * len(seeds), [0] * len(seeds), [{}] * len(seeds), config.eval.metric)
    waiting, transcripts, written = enumerate(seeds), dict[int, Episode](), list[Path]()
    videos = folder / "test_videos" if folder and config.env.capture_video else None

    def play_in(env: Worker, player: Player) -> Iterator[None]:
        env.call("prepare_for_evaluation", player.codec.played_in(env.receive()))
        for count, (index, seed) in enumerate(waiting):
            env_seed = seed if config.env.seed_every_episode or not count else None
            env.send("reset", seed, env_seed, videos and videos / f"episode_{index}.mp4", record is not None)
            player.reset(seed)
            yield from _episode(env, player, greedy, results, index)
            if record:
                transcripts[index] = env.call("transcribed")
                while transcripts and min(transcripts) == len(written):  # in the order of their seeds
                    written.append(record.write(transcripts.pop(len(written))))

    with _envs(config, len(seeds), patience) as envs:
        turns = [play_in(env, Player(player.networks, player.codec, player.device)) for env in envs]
        try:
            return None if any(patience.is_running_out for _ in zip_longest(*turns)) else results
        except EnvFailure:
            if patience.is_running_out:
                return None
            raise


@contextmanager
def _envs(config: Config, episodes: int, patience: Patience) -> Iterator[list[Worker]]:
    """Two where that is safe, so that one steps while the player acts for the other."""
    two = episodes > 1 and not config.env.sync_env and config.env.wrapper["_target_"] in _ALLOW_MANY_INSTANCES
    with ExitStack() as cleanup:
        if two:
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # the stepping env needs a core
        yield [cleanup.enter_context(closing(start_worker(config, patience))) for _ in range(2 if two else 1)]


def _episode(env: Worker, player: Player, greedy: bool, results: Results, index: int) -> Iterator[None]:
    """Play on from a reset that has been sent. It yields whenever the env is busy."""
    yield
    outcome = env.receive()
    while not outcome.done:
        (action,) = player.act(rows.stack([outcome.observation]), False, greedy)
        if index == 0 and not results.opening:
            results.opening.append(rows.make_row(outcome.observation, action, 0.0, True, False))
        env.send("step", action)
        yield
        outcome = env.receive()
        results.returns[index] += outcome.reward
        results.lengths[index] += 1
        results.infos[index] = outcome.info
        if results.lengths[index] == _LONG_EPISODE:
            log.warning(
                "An episode has lasted %d steps. If this env never ends, set env.max_episode_steps.", _LONG_EPISODE
            )
        if index == 0 and len(results.opening) < DREAM_STEPS:
            results.opening.append(rows.make_row(outcome.observation, action, outcome.reward, False, False))
