"""What `sheeprl.load` returns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from sheeprl.envs import rows
from sheeprl.envs.build import build_env, prepare_for_evaluation
from sheeprl.envs.codec.fields import Mismatch
from sheeprl.envs.codec.spaces import Batch, at
from sheeprl.errors import UserError
from sheeprl.nn.device import Tensors, float32_on_cpu
from sheeprl.policy.loading import Loaded


class Future(NamedTuple):
    """Entry t is what follows action t. Observations and actions are a list where the space is a Dict or a Tuple."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    continues: np.ndarray  # the probability that the episode goes on
    values: np.ndarray


class Policy:
    """Takes the env's own observations and gives its own actions.

    It remembers the episode so far, so call `reset` when one starts.
    """

    def __init__(self, loaded: Loaded, greedy: bool) -> None:
        self._config, self._player, self._env = loaded.config, loaded.player, loaded.env
        self._greedy, self._codec = greedy, self._player.codec
        self._batch: Batch = ()  # of the last observation

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the draws that follow repeatable."""
        self._player.reset(seed)

    def __call__(self, observation: Any, greedy: bool | None = None, previous_action: Any = None) -> Any:
        """The action for one env. `greedy` overrides what `load` was given.

        Give `previous_action` if the env was sent something other than this policy's last action.
        """
        return self._act(observation, (), False, greedy, previous_action)

    def batch(
        self, observations: Any, reset: Any = False, greedy: bool | None = None, previous_action: Any = None
    ) -> Any:
        """The actions for a vector env, batched as it takes them.

        `reset` is True for each env whose observation is the first of an episode.
        """
        envs = len(at(observations, self._codec.fields[0].place))
        return self._act(observations, (envs,), reset, greedy, previous_action)

    def features(self) -> np.ndarray:
        """The model's state after the last observation: h, then z flattened. After `batch`, a row per env."""
        return self._read(self._player.networks.features)

    def value(self) -> Any:
        """The critic's estimate of the discounted return from here, in the env's units. After `batch`, one per env."""
        values = self._read(self._player.networks.value)
        return values if self._batch else float(values)

    def imagine(
        self,
        actions: Sequence[Any] | None = None,
        horizon: int | None = None,
        greedy: bool | None = None,
        seed: int | None = None,
    ) -> Future:
        """What the model expects after the last observation, under `actions` or for `horizon` steps under its own.

        The policy stays as it was, so another `seed` is what draws another future.
        """
        self._memory()
        if self._batch:
            raise UserError("policy.imagine() follows one env. Call policy.reset(), and then policy(observation).")
        steps = len(actions) if actions is not None else self._config.algo.horizon if horizon is None else horizon
        if steps < 1 or horizon not in (None, steps):
            raise UserError("Give policy.imagine() a list of one or more actions, or a horizon of at least 1.")
        given = None if actions is None else np.stack([self._codec.actions.encode(action) for action in actions])
        future = self._player.imagine(given, steps, self._greedy if greedy is None else greedy, seed)
        each = [{key: value[step] for key, value in future.items()} for step in range(steps)]
        observations = _stacked([self._codec.decode(row) for row in each])
        taken = _stacked([self._codec.actions.decode(row["action"]) for row in each])
        return Future(observations, taken, future["reward"], future["continue"], future["value"])

    def make_env(self, env: Callable[..., Any] | None = None) -> gym.Env:
        """The env as it was trained on, with its wrappers, action repeat and time limit. `env` is its factory."""
        return prepare_for_evaluation(build_env(self._env.config(factory=env)), self._codec)

    def _act(self, observation: Any, batch: Batch, reset: Any, greedy: bool | None, previous: Any) -> Any:
        with _callers_mistakes():
            encoded = self._codec.encode(observation, batch)
        sent = None if previous is None else np.atleast_2d(self._codec.actions.encode(previous, batch))
        greedy = self._greedy if greedy is None else greedy
        actions = self._player.act(encoded if batch else rows.stack([encoded]), np.asarray(reset), greedy, sent)
        self._batch = batch
        return self._codec.actions.decode(actions if batch else actions[0])

    def _memory(self) -> Tensors:
        if self._player.actions is None:
            raise UserError("The policy has seen nothing since its reset. Call policy(observation) first.")
        return self._player.memory

    @float32_on_cpu()
    @torch.inference_mode()
    def _read(self, function: Callable[[Tensors], torch.Tensor]) -> np.ndarray:
        values = function(self._memory()).cpu().numpy()
        return values if self._batch else values[0]


@contextmanager
def _callers_mistakes() -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        raise UserError(
            f"The observation does not fit the policy: {mismatch.finding}. Give policy() one observation of "
            "policy.make_env(), without reset()'s info, and policy.batch() those of a vector env."
        ) from mismatch


def _stacked(values: list[Any]) -> Any:
    return values if isinstance(values[0], dict | tuple | None) else np.stack(values)
