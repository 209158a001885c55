"""A trained agent, ready to act."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from sheeprl.algos import Networks, build_networks
from sheeprl.config.schema import Config
from sheeprl.config.trust import refuse_foreign_code
from sheeprl.config.validation import validate
from sheeprl.envs import rows
from sheeprl.envs.build import build_env
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import Mismatch
from sheeprl.envs.rows import Arrays
from sheeprl.errors import UserError
from sheeprl.nn.device import Device, choose_device
from sheeprl.nn.factory import ACTIVATIONS
from sheeprl.nn.shortcuts.recording import Recorded
from sheeprl.runs.checkpoint import Checkpoint
from sheeprl.runs.lookup import find
from sheeprl.seeds import derive_seed


class Player:
    """Encoded observations in, the agent's actions out, with a memory and a random stream of its own."""

    def __init__(self, networks: Networks, codec: Codec, device: torch.device) -> None:
        self.networks, self.codec, self.device = networks, codec, device
        self.acting_step = Recorded(networks.act)
        self.generator = torch.Generator(device)
        self.generator.seed()
        self.reset()

    @classmethod
    def of(cls, checkpoint: Checkpoint, config: Config, device: torch.device) -> "Player":
        codec = Codec.from_dict(checkpoint["codec"])
        networks = build_networks(config.algo, codec, device)
        networks.load_weights(checkpoint["agent"])
        return cls(networks, codec, device)

    def reset(self, seed: int | None = None) -> None:
        self.actions: np.ndarray | None = None
        if seed is not None:
            self.generator.manual_seed(derive_seed(int(seed), "policy"))

    @torch.inference_mode()
    def act(self, observations: Sequence[Arrays], is_first: np.ndarray | bool, greedy: bool) -> np.ndarray:
        envs = len(observations)
        if self.actions is None:
            self.memory, is_first = self.networks.initial_memory(envs), True
            self.actions = np.zeros((envs, self.codec.actions.size), np.float32)
        if len(self.actions) != envs:
            raise UserError(
                f"The policy remembers {len(self.actions)} envs, and got {envs}. Call policy.reset() first."
            )
        row = rows.stack(observations) | {"action": self.actions, "is_first": np.full(envs, is_first, bool)}
        noise = None if greedy else self.networks.acting_noise(envs, self.generator)
        actions, self.memory = self.acting_step(self.memory, Device(self.device).send(row), noise)
        self.actions = actions.cpu().numpy()
        return self.actions


class Policy:
    """Takes the env's own observations and gives its own actions. `sheeprl.load` makes one.

    It remembers the episode so far, so call `reset` when one starts.
    """

    def __init__(self, player: Player, config: Config, greedy: bool) -> None:
        self._player, self._config, self._greedy = player, config, greedy

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. A seed makes the draws that follow repeatable."""
        self._player.reset(seed)

    def __call__(self, observation: Any, greedy: bool | None = None) -> Any:
        """The action for one env. `greedy` overrides what `load` was given."""
        with _callers_mistakes():
            return self._act([self._player.codec.encode(observation)], False, greedy)[0]

    def batch(self, observations: Any, reset: Any = False, greedy: bool | None = None) -> Any:
        """The actions for a vector env, batched as it takes them.

        `reset` is True for each env whose observation is the first of an episode.
        """
        with _callers_mistakes():
            return _batched(self._act(self._player.codec.encode_batch(observations), np.asarray(reset), greedy))

    def make_env(self) -> gym.Env:
        """The env as it was trained on, with its action repeat, time limit and Atari steps."""
        return build_env(self._config)

    def _act(self, observations: list[Arrays], is_first: np.ndarray | bool, greedy: bool | None) -> list[Any]:
        actions = self._player.act(observations, is_first, self._greedy if greedy is None else greedy)
        return [self._player.codec.actions.decode(action) for action in actions]


@contextmanager
def _callers_mistakes() -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        raise UserError(
            f"The observation does not fit the policy: {mismatch.finding}. Give policy() one observation of "
            "policy.make_env(), without reset()'s info, and policy.batch() those of a vector env."
        ) from mismatch


def load_policy(path: str | Path, device: str | torch.device, greedy: bool, trust: bool) -> Policy:
    checkpoint = find(path).checkpoint
    config = validate(Config, checkpoint["config"])
    if not trust:
        refuse_foreign_code(config, ACTIVATIONS)
    return Policy(Player.of(checkpoint, config, choose_device(str(device), "device")), config, greedy)


def _batched(actions: list[Any]) -> Any:
    if isinstance(actions[0], dict):
        return {key: _batched([action[key] for action in actions]) for key in actions[0]}
    return (
        tuple(map(_batched, map(list, zip(*actions, strict=True))))
        if isinstance(actions[0], tuple)
        else np.stack(actions)
    )
