"""What the episodes of an evaluation came to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from sheeprl.envs.info import SUCCESS
from sheeprl.envs.rows import Arrays
from sheeprl.text import figure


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
