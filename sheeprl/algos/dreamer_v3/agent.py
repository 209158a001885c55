"""The agent that the training loop drives."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sheeprl.algos.dreamer_v3 import description
from sheeprl.algos.dreamer_v3.assembly import build_networks
from sheeprl.algos.dreamer_v3.behaviour.cloning import Cloning
from sheeprl.algos.dreamer_v3.collecting import ActingStep, acting_steps
from sheeprl.algos.dreamer_v3.optimizers import Optimizers
from sheeprl.algos.dreamer_v3.recipes import recipe_for
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays
from sheeprl.errors import UserError
from sheeprl.nn.device import Device, Tensors
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts.recording import Recorded
from sheeprl.nn.steps import Compiler, steps_of
from sheeprl.seeds import derive_seed


class DreamerAgent:
    def __init__(
        self, config: AlgoConfig, codec: Codec, device: Device, ranks: Ranks, seed: int, recorded: int = 0
    ) -> None:
        self.config, self.device, self.ranks, self.seed = config, device, ranks, seed
        self.networks = networks = build_networks(config, codec, seed).to(device.torch_device)
        self.parts, self.statistics = networks.parts(), networks.statistics()
        if recorded and config.loss_scales.cloning:
            self.parts.append(Cloning(networks.task, recorded))
        losses = list(dict.fromkeys(name for part in self.parts for name in part.trains()))
        specs = recipe_for(config, codec).optimizers(losses)
        self.optimizers = Optimizers(specs, self.parts, networks.parameter_names(), device, ranks)
        self.generator = torch.Generator("cuda" if device.is_cuda else "cpu")
        self.counters = {"act": 0, "update": 0}
        self.acting_steps: list[ActingStep] = [*map(cache(Recorded), acting_steps(networks, config))]
        self.update_step: Callable[[Tensors, Tensors], Tensors] = self.learn

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.networks.parameters() if parameter.requires_grad)

    def derived_from_spaces(self) -> list[str]:
        return list(description.from_spaces(self.networks))

    def derived_from_data(self) -> list[str]:
        return list(description.from_data(self.networks))

    @torch.no_grad()
    def act(self, state: Tensors | None, row: Arrays) -> tuple[Tensor, Tensors]:
        envs = len(row["is_first"])
        if state is None:
            state, row = self.networks.initial_memory(envs), row | {"is_first": np.ones(envs, bool)}
        noise = self.networks.acting_noise(envs, self._next_generator("act"))
        with self.device.autocast():
            return self.acting_steps[self.counters["update"] > 0](state, self.device.send(row), noise)

    def update(self, batch: Arrays) -> Tensors:
        shape = (self.config.window, self.config.per_rank_batch_size)
        if batch["is_first"].shape != shape:
            raise ValueError(f"Expected {shape} rows, got {batch['is_first'].shape}")
        metrics = self.update_step(self.device.send(batch), self.update_noise(self._next_generator("update")))
        for part in self.parts:
            part.after_update(self.counters["update"])
        return metrics

    def learn(self, batch: Tensors, noise: Tensors) -> Tensors:
        """One update. Its shapes are fixed and it never reads a value back, so a CUDA graph can replay it."""
        before = {name: statistic.clone() for name, statistic in self.statistics.items()}
        waiting: Tensors = {}
        metrics: Tensors = {}
        taken: Any = True
        with self.device.autocast():
            observed = self.networks.world_model.observe_batch(batch, noise, self.ranks)
            for part in self.parts:
                losses = part.losses(observed, noise, self.ranks)
                waiting |= {name: waiting[name] + x if name in waiting else x for name, x in losses.by_name.items()}
                taken, norms = self.optimizers.step_after(part, waiting, taken)
                metrics |= {tag: value.detach() for tag, value in losses.metrics.items()} | norms
        for name, statistic in self.statistics.items():
            statistic.copy_(torch.where(taken, statistic, before[name]))
        return metrics | {"Grads/skipped": (~taken).float()}

    def update_noise(self, generator: torch.Generator) -> Tensors:
        """Every random number of one update."""
        return {name: noise for part in self.parts for name, noise in part.noise(generator).items()}

    def compile(self, compiler: Compiler) -> None:
        for step in steps_of(self.networks):
            step.compile(compiler)
        self.acting_steps = [*map(cache(compiler), acting_steps(self.networks, self.config))]

    def capture_update(self, wrap: Callable[[Any, list[Tensor]], Any]) -> None:
        steps = self.optimizers.steps.values()
        if not all(step.skips_on_device for step in steps):
            raise UserError("the optimizer asks the host whether to step")
        optimizer_state = [tensor for step in steps for tensor in step.tensors()]
        self.update_step = wrap(self.learn, [*self.networks.parameters(), *self.statistics.values(), *optimizer_state])

    def state_dict(self) -> dict[str, Any]:
        learner = {"optimizers": self.optimizers.state_dict(), "statistics": self.statistics, "counters": self.counters}
        return {"agent": self.networks.weights(), "learner": learner}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        learner = state["learner"]
        self.networks.load_weights(state["agent"])
        self.optimizers.load_state_dict(learner["optimizers"])
        self.counters |= learner["counters"]
        for name in self.statistics.keys() & learner["statistics"].keys():
            self.statistics[name].copy_(learner["statistics"][name])

    def inherit(self, state: dict[str, Any]) -> None:
        learner = state.get("learner", {"optimizers": {}, "statistics": {}})  # best.ckpt has only weights
        optimizers = {name.removesuffix("_task"): own for name, own in learner["optimizers"].items()}
        weights = {name: state["agent"].get(name, own) for name, own in self.networks.weights().items()}
        self.load_state_dict({"agent": weights, "learner": learner | {"optimizers": optimizers, "counters": {}}})

    def _next_generator(self, stream: str) -> torch.Generator:
        self.counters[stream] += 1
        return self.generator.manual_seed(derive_seed(self.seed, stream, self.ranks.own, self.counters[stream]))
