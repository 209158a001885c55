"""What all sections of the config are made of.

The values of new runs, and their comments, live in `configs/`. A field has a default here only if it is newer than some
released run, and that default is what those runs did. Each field says what a resume may do with it.
"""

from enum import Enum, auto
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


class OnResume(Enum):
    FIXED = auto()  # the saved weights, optimizer state or replay depend on it
    FREE = auto()
    PER_LAUNCH = auto()  # it is about one command, and is not a change to the run


class FixedEntries:
    """For a `_target_` and its arguments: the target is fixed, and so are the arguments listed under its path."""

    def __init__(self, arguments: dict[str, tuple[str, ...]] | None = None) -> None:
        self.arguments = arguments or {}

    def of(self, tree: dict[str, Any]) -> tuple[str, ...]:
        return "_target_", *self.arguments.get(tree["_target_"], ())


def _has_target(tree: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(tree.get("_target_"), str):
        raise ValueError("it needs a _target_, the import path of what to call")
    return tree


T = TypeVar("T")
Fixed = Annotated[T, OnResume.FIXED]
Free = Annotated[T, OnResume.FREE]
PerLaunch = Annotated[T, OnResume.PER_LAUNCH]

Count = Annotated[int, Field(ge=1)]
Size = Annotated[int, Field(ge=1, le=1_000_000)]  # of a layer or a batch, where more could only be a slip
Depth = Annotated[int, Field(ge=1, le=1_000)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Target = Annotated[dict[str, Any], AfterValidator(_has_target)]
