"""Playing episodes with a policy that does not learn, and what sheeprl-eval does with them."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch

from sheeprl import scoped
from sheeprl.config.schema import Config, EvalCommand
from sheeprl.data.episode import Episode
from sheeprl.data.npz import NpzWriter
from sheeprl.envs import rows
from sheeprl.envs.info import SUCCESS
from sheeprl.envs.rows import Arrays
from sheeprl.envs.workers import Deadline, EnvFailure, Worker, start_worker
from sheeprl.nn.device import choose_device, float32_on_cpu
from sheeprl.policy import Player
from sheeprl.policy.loading import load
from sheeprl.reporting.display import Display, open_display
from sheeprl.reporting.dreams import DREAM_STEPS, save_dream
from sheeprl.runs.folder import RunFolder, new_version
from sheeprl.text import figure

log = logging.getLogger(__name__)

_LONG_EPISODE = 30_000  # steps; Atari's limit is 27,000
# A user's env may hold a port or a rig, and so allow only one.
_ALLOW_MANY_INSTANCES = ("sheeprl.envs.suites.atari.make", "sheeprl.envs.suites.dmc.make")


@dataclass
class Results:
    returns: list[float]
    lengths: list[int]
    infos: list[Mapping[str, float]]
    metric: str  # is listed even if it is a success that never came
    opening: list[Arrays] = field(default_factory=list)  # the first rows of the first episode, to dream from

    @property
    def mean(self) -> float:
        return fmean(self.returns)

    def by_key(self) -> dict[str, list[float | None]]:
        """Of the infos, with None for an episode that did not give the key."""
        keys = dict.fromkeys([*(key for info in self.infos for key in info), *{self.metric} & {*SUCCESS}])
        return {key: [info.get(key, 0.0 if key in SUCCESS else None) for info in self.infos] for key in keys}

    def info_means(self) -> dict[str, float]:
        return {key: fmean(x for x in values if x is not None) for key, values in self.by_key().items()}

    def to_dict(self) -> dict[str, Any]:
        figures = {"returns": self.returns, "lengths": self.lengths, "mean": self.mean, "std": pstdev(self.returns)}
        return figures | self.by_key()

    def save(self, folder: Path) -> Path:
        (folder / "results.json").write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")
        return folder / "results.json"

    def describe_infos(self) -> str:
        return "".join(f", {key} {figure(mean)}" for key, mean in self.info_means().items())

    def __str__(self) -> str:
        episodes = f"{len(self.returns)} episode{'s' * (len(self.returns) > 1)}{self.describe_infos()}"
        each = ", ".join(f"{value:g}" for value in self.returns)
        return f"Mean return {self.mean:,.2f} +/- {pstdev(self.returns):,.2f} over {episodes}\nReturns: {each}"


def play(
    player: Player,
    config: Config,
    seeds: Sequence[int],
    greedy: bool,
    folder: Path | None = None,
    deadline: Deadline | None = None,
    record: NpzWriter | None = None,
) -> Results | None:
    """One episode per seed, which seeds both the env and the player. Videos go under `folder`. None if told to stop."""
    deadline = deadline or Deadline()
    results = Results([0.0] * len(seeds), [0] * len(seeds), [{}] * len(seeds), config.eval.metric)
    waiting, finished, written = enumerate(seeds), dict[int, Episode](), list[Path]()
    videos = folder / "test_videos" if folder and config.env.capture_video else None

    def play_in(env: Worker, player: Player) -> Iterator[None]:
        env.call("prepare_for_evaluation", player.codec.played_in(env.receive()))
        for count, (index, seed) in enumerate(waiting):
            env_seed = seed if config.env.seed_every_episode or not count else None
            env.send("reset", seed, env_seed, videos and videos / f"episode_{index}.mp4", record is not None)
            player.reset(seed)
            yield from _episode(env, player, greedy, results, index)
            if record:
                finished[index] = env.call("recorded_episode")
                while finished and min(finished) == len(written):  # in the order of their seeds
                    written.append(record.write(finished.pop(len(written))))

    with _envs(config, len(seeds), deadline) as envs:
        turns = [play_in(env, Player(player.networks, player.codec, player.device)) for env in envs]
        try:
            return None if any(deadline.is_set for _ in zip_longest(*turns)) else results
        except EnvFailure:
            if deadline.is_set:
                return None
            raise


@contextmanager
def _envs(config: Config, episodes: int, deadline: Deadline) -> Iterator[list[Worker]]:
    """Two where that is safe, so that one steps while the player acts for the other."""
    two = episodes > 1 and not config.env.sync_env and config.env.wrapper["_target_"] in _ALLOW_MANY_INSTANCES
    with ExitStack() as cleanup:
        if two:
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # the stepping env needs a core
        yield [cleanup.enter_context(closing(start_worker(config, deadline))) for _ in range(2 if two else 1)]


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


def evaluate(options: EvalCommand, factory: Callable[..., Any] | None = None) -> Results:
    with scoped.one_run_at_a_time, open_display() as display, float32_on_cpu(), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(options.num_threads)
        return _evaluate(options, factory, display)


def _evaluate(options: EvalCommand, factory: Callable[..., Any] | None, display: Display) -> Results:
    device = choose_device(options.fabric.accelerator, "fabric.accelerator")
    path, _, player, env = load(options.checkpoint_path, device, options.trust, factory, options.env)
    config = env.config(options.env)
    seed = config.seed if options.seed is None else options.seed
    log.info("Evaluating %s on %s, from seed %d", path, config.env.id, seed)

    record = None if options.record is None else NpzWriter(Path(options.record).expanduser())
    beside = (RunFolder.around(path) or RunFolder(path.parent)).path / "evaluation"
    parent = beside if options.output_dir is None else Path(options.output_dir).expanduser()
    folder = new_version(parent, "Set output_dir to a place that you can write to.")
    display.status.phase = "evaluating"
    try:
        results = play(player, config, range(seed, seed + options.episodes), options.greedy, folder, record=record)
        assert results is not None
        log.info("%s\nResults: %s", results, results.save(folder))
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()
    if record:
        log.info("Episodes: %s", record.folder)
    if (folder / "test_videos").exists():
        log.info("Videos: %s", folder / "test_videos")
    if options.dream:
        for file in save_dream(
            player.networks, player.codec, device, rows.stack(results.opening), folder / "dream"
        ).values():
            log.info("Dream: %s", file)
    return results
