"""The results of an evaluation's episodes, with confidence intervals and paired differences."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, pstdev, stdev
from typing import Any, Self

from sheeprl.envs.info import SUCCESS
from sheeprl.envs.rows import Arrays
from sheeprl.text import figure

Column = Sequence[float | None]  # a value for each episode, or None where the episode did not give one


@dataclass
class Results:
    seeds: list[int]
    returns: list[float]
    lengths: list[int]
    infos: list[Mapping[str, float]]
    metric: str  # is listed even if it is a success that never came
    info_keys: set[str] = field(default_factory=set)  # all that the env gave, if the config asks for any
    opening: list[Arrays] = field(default_factory=list)  # the first rows of the first episode, to dream from

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = ("seeds", "returns", "lengths", "infos")
        columns: dict[str, Any] = {name: [x for part in parts for x in getattr(part, name)] for name in names}
        return replace(parts[0], **columns)

    @property
    def mean(self) -> float:
        return fmean(self.returns)

    def by_key(self) -> dict[str, Column]:
        """The values from `info`."""
        keys = dict.fromkeys([*(key for info in self.infos for key in info), *{self.metric} & {*SUCCESS}])
        return {key: [info.get(key, 0.0 if key in SUCCESS else None) for info in self.infos] for key in keys}

    def columns(self) -> dict[str, Column]:
        return {"return": self.returns, **self.by_key()}

    def info_means(self) -> dict[str, float]:
        return {key: fmean(x for x in values if x is not None) for key, values in self.by_key().items()}

    def differences(self, other: Self) -> dict[str, Column]:
        """This policy's values less the other's, episode by episode."""
        theirs = other.columns()
        return {
            key: [None if a is None or b is None else a - b for a, b in zip(own, theirs[key], strict=True)]
            for key, own in self.columns().items()
            if key in theirs
        }

    def to_dict(self) -> dict[str, Any]:
        figures = {"returns": self.returns, "lengths": self.lengths, "mean": self.mean, "std": pstdev(self.returns)}
        return figures | {"interval": summarize(self.returns)["interval"], "seeds": self.seeds} | self.by_key()

    def describe_infos(self) -> str:
        return "".join(f", {key} {figure(mean)}" for key, mean in self.info_means().items())

    def __str__(self) -> str:
        episodes = f"{len(self.returns)} episode{'s' * (len(self.returns) > 1)}{self.describe_infos()}"
        each = ", ".join(f"{value:g}" for value in self.returns)
        return f"Mean return {self.mean:,.2f} +/- {pstdev(self.returns):,.2f} over {episodes}\nReturns: {each}"


def summarize(column: Column) -> dict[str, Any]:
    """The mean, and Student's 95% interval for it. A single value has no interval."""
    from scipy.special import stdtrit  # the quantiles of Student's t; a run that never evaluates is spared its import

    values = [value for value in column if value is not None]
    if len(values) < 2:
        return {"mean": fmean(values) if values else None, "interval": None}
    mean, half = fmean(values), float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    return {"mean": mean, "interval": [mean - half, mean + half]}


def save_results(results: dict[str, Any], folder: Path) -> Path:
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    return folder / "results.json"
