"""How many updates a number of steps earns."""

import math
from fractions import Fraction


class Ratio:
    """Carries the exact remainder, so the count never drifts. It is told only of steps taken while learning is on."""

    def __init__(self, updates_per_step: float) -> None:
        self.ratio = Fraction(updates_per_step).limit_denominator(10**9)  # 0.1 means a tenth, not the nearest float
        self.remainder = Fraction(0)

    def preview(self, steps: int) -> int:
        return math.floor(self.remainder + self.ratio * steps)

    def grant(self, steps: int) -> int:
        updates, self.remainder = divmod(self.remainder + self.ratio * steps, 1)
        return updates

    def state_dict(self) -> dict[str, str]:
        return {"remainder": str(self.remainder)}

    def load_state_dict(self, state: dict[str, str]) -> None:
        self.remainder = Fraction(state["remainder"])
