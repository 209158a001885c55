"""Functions that are worth compiling, marked where they are defined.

Steps are compiled, not the loops around them: an unrolled scan takes many minutes to compile and is no faster.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Generic, ParamSpec, TypeVar

from torch import Tensor, nn

from sheeprl.nn.layers import Linear, Norm, cast_once
from sheeprl.nn.shortcuts import tape

P = ParamSpec("P")
R = TypeVar("R")
Compiler = Callable[[Any], Any]


class Step(Generic[P, R]):
    """Marks a function that `algo.compile` compiles."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.compiled = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def compile(self, compiler: Compiler) -> None:
        self.function, self.compiled = compiler(self.function), True


class Scan(Step[..., Any]):
    """A step from (state, *inputs) to (state, output), which calls each linear layer and norm of `modules` once."""

    def __init__(self, function: Callable[..., Any], modules: Iterable[nn.Module]) -> None:
        super().__init__(function)
        self.layers = [layer for module in modules for layer in module.modules() if isinstance(layer, Linear | Norm)]

    def over(self, state: Any, *sequences: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Each step's state and output. The first sequence holds tensors with a row per state."""
        first: Tensor = sequences[0][0]
        states, outputs = [], []
        with ExitStack() as during:
            if tape.pays_for(first) and not self.compiled:
                for layer in self.layers:
                    during.enter_context(layer.taped(len(sequences[0]), len(first)))
            else:
                during.enter_context(cast_once(self.layers))
            for inputs in zip(*sequences, strict=True):
                state, output = self.function(state, *inputs)
                states.append(state)
                outputs.append(output)
        return states, outputs


def steps_of(module: nn.Module) -> Iterator[Step[..., Any]]:
    return (value for owner in module.modules() for value in vars(owner).values() if isinstance(value, Step))
