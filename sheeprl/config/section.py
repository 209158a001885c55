"""What all sections of the config are made of. Defaults and their comments live in `configs/`."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


def _has_target(tree: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(tree.get("_target_"), str):
        raise ValueError("it needs a _target_, the import path of what to call")
    return tree


Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Target = Annotated[dict[str, Any], AfterValidator(_has_target)]
