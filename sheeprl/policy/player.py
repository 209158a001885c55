"""Acting with trained networks, for evaluations and for `sheeprl.load`."""

import numpy as np
import torch

from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays
from sheeprl.errors import UserError
from sheeprl.nn.device import Device, float32_on_cpu
from sheeprl.nn.shortcuts.recording import Recorded
from sheeprl.seeds import derive_seed


class Player:
    """Maps encoded observations to the agent's actions. It has its own memory and random generator."""

    def __init__(self, networks: DreamerNetworks, codec: Codec, device: torch.device) -> None:
        self.networks, self.codec, self.device = networks, codec, device
        self.acting_step = Recorded(networks.act) if networks.recordable else networks.act
        self.generator = torch.Generator(device)
        self.generator.seed()
        self.steps = 0  # since it was seeded
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        self.actions: np.ndarray | None = None
        if seed is not None:
            self.generator.manual_seed(derive_seed(int(seed), "policy"))
            self.steps = 0

    @float32_on_cpu()
    @torch.inference_mode()
    def act(
        self, observations: Arrays, is_first: np.ndarray | bool, greedy: bool, previous: np.ndarray | None = None
    ) -> np.ndarray:
        """Act for a batch of envs. `previous` is the action that they were sent, if it was not the last one chosen."""
        envs = len(next(iter(observations.values())))
        if self.actions is None:
            self.memory, is_first = self.networks.initial_memory(envs), True
            self.actions = np.zeros((envs, self.codec.actions.size), np.float32)
        if len(self.actions) != envs:
            raise UserError(
                f"The policy remembers {len(self.actions)} envs, and got {envs}. Call policy.reset() first."
            )
        sent = self.actions if previous is None else previous
        row = Device(self.device).send(observations | {"action": sent, "is_first": np.full(envs, is_first, bool)})
        noise = None if greedy else self.networks.acting_noise(envs, self.generator)
        with self.networks.seeding_plugins(self.generator.initial_seed(), self.steps):
            actions, self.memory = self.acting_step(self.memory, row, noise)
        self.steps += 1
        self.actions, self.legal = actions.cpu().numpy(), row.get("legal")
        return self.actions

    @float32_on_cpu()
    @torch.inference_mode()
    def imagine(self, actions: np.ndarray | None, horizon: int, greedy: bool, seed: int | None) -> Arrays:
        """[horizon] rows of one env. Without a seed they are drawn from a copy of the player's stream."""
        generator = self.generator.clone_state()
        if seed is not None:
            generator.manual_seed(derive_seed(int(seed), "imagine"))
        given = None if actions is None else torch.from_numpy(actions).to(self.device).unsqueeze(1)
        with self.networks.seeding_plugins(generator.initial_seed(), self.steps):
            rows = self.networks.imagine(self.memory, self.legal, given, horizon, None if greedy else generator)
        return {key: value.cpu().numpy() for key, value in rows.items()}
