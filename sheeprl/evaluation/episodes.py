"""Playing episodes with a policy that does not learn."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, pstdev

from sheeprl.config.schema import Config
from sheeprl.envs import rows
from sheeprl.envs.rows import Arrays
from sheeprl.envs.workers import start_worker
from sheeprl.policy import Player
from sheeprl.reporting.dreams import DREAM_STEPS


@dataclass
class Results:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    opening: list[Arrays] = field(default_factory=list)  # the first rows of the first episode, to dream from

    @property
    def mean(self) -> float:
        return fmean(self.returns)

    def save(self, folder: Path) -> Path:
        figures = {"returns": self.returns, "lengths": self.lengths, "mean": self.mean, "std": pstdev(self.returns)}
        (folder / "results.json").write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
        return folder / "results.json"

    def __str__(self) -> str:
        episodes = f"{len(self.returns)} episode{'s' * (len(self.returns) > 1)}"
        each = ", ".join(f"{value:g}" for value in self.returns)
        return f"Mean return {self.mean:,.2f} +/- {pstdev(self.returns):,.2f} over {episodes}\nReturns: {each}"


def play(
    player: Player,
    config: Config,
    seeds: Sequence[int],
    greedy: bool,
    folder: Path | None = None,
    interrupted: Callable[[], object] = lambda: False,
) -> Results | None:
    """One episode per seed, which seeds both the env and the player. Videos go under `folder`. None if interrupted."""
    results = Results()
    with closing(start_worker(config)) as env:
        env.receive().require_same(player.codec)
        for index, seed in enumerate(seeds):
            video = folder / "test_videos" / f"episode_{index}.mp4" if folder and config.env.capture_video else None
            outcome, total, length = env.call("reset", seed, video), 0.0, 0
            player.reset(seed)
            while not outcome.done:
                if interrupted():
                    return None
                (action,) = player.act([outcome.observation], False, greedy)
                if index == length == 0:
                    results.opening.append(rows.make_row(outcome.observation, action, 0.0, True, False))
                outcome = env.call("step", action)
                total, length = total + outcome.reward, length + 1
                if index == 0 and length < DREAM_STEPS:
                    results.opening.append(rows.make_row(outcome.observation, action, outcome.reward, False, False))
            results.returns.append(total)
            results.lengths.append(length)
    return results
