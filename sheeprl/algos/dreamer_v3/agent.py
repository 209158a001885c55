"""The DreamerV3 agent. `DreamerAgent.update` is the algorithm, from top to bottom."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.encoder import ImageEncoder
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks, saved_name
from sheeprl.algos.dreamer_v3.plugins import training_mode
from sheeprl.algos.dreamer_v3.recipes import recipe_for
from sheeprl.algos.dreamer_v3.rssm import State
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays
from sheeprl.nn.device import Device, Tensors
from sheeprl.nn.optim import Optimizers, OptimizerStep
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts.recording import Recorded
from sheeprl.nn.steps import Compiler, steps_of
from sheeprl.seeds import derive_seed

ActingStep = Callable[[Tensors, Tensors, Tensors], tuple[Tensor, Tensors]]  # from a memory, a row and noise
_LEAST_RATE = 1 / 8  # of the configured learning rate, under `lr_half_life`


class DreamerAgent:
    """The networks with their optimizers. The first `recorded` windows of each batch come from `data.source`."""

    def __init__(
        self, config: AlgoConfig, codec: Codec, device: Device, ranks: Ranks, seed: int, recorded: int = 0
    ) -> None:
        self.config, self.device, self.ranks, self.seed = config, device, ranks, seed
        self.networks = DreamerNetworks(config, codec, seed).to(device.torch_device)
        self.cloned_windows = recorded if config.loss_scales.cloning else 0
        self.optimizers = self._build_optimizers(codec)
        self.generator = torch.Generator("cuda" if device.is_cuda else "cpu")
        self.counters = {"act": 0, "update": 0}
        self.acting_steps = self._acting_steps(Recorded if self.networks.recordable else lambda step: step)
        self.update_step: Callable[[Tensors, Tensors], Tensors] = self.update  # or a graph that replays it

    def update(self, batch: Tensors, noise: Tensors) -> Tensors:
        """One gradient step on [T, B] replayed rows, given every random number that it needs. Returns its metrics.

        In the 2023 recipe each loss has an optimizer of its own, so the world model steps before imagination. In the
        2025 recipe one optimizer waits for all the losses, and steps on their sum.
        """
        networks, optimizers, ranks = self.networks, self.optimizers, self.ranks
        world_model, ensemble, task = networks.world_model, networks.ensemble, networks.task
        with self._all_or_nothing() as metrics, self.device.autocast():
            # Observe the batch, and learn to reconstruct and predict it.
            with training_mode(networks.plugins):
                observed = world_model.observe_batch(batch, noise["posterior"], ranks)
                model_loss = world_model.loss(observed, metrics)
                extra_losses = [loss(observed, metrics) for loss in networks.extra_losses]
            losses = {"world_model": sum(extra_losses, model_loss)}
            optimizers.step(losses, metrics)

            # Exploration: learn the ensemble, whose disagreement shows what the model does not know.
            if ensemble:
                losses["ensemble"] = ensemble.loss(observed, ranks, metrics)
                optimizers.step(losses, metrics)

            # Learn the task's actor and critic in imagination, and likewise the explorer's.
            starts = observed.last(self.config.start_rows)
            for behavior in networks.behaviors:
                dream = behavior.imagine(world_model, starts, noise)
                returns = behavior.lambda_returns(dream, ranks)
                actor_loss = behavior.actor_loss(dream, returns, metrics)
                if behavior is task and self.cloned_windows:
                    actor_loss = actor_loss + task.cloning_loss(observed, self.cloned_windows, metrics)
                losses[f"actor{behavior.suffix}"] = actor_loss
                losses |= behavior.critic_losses(dream, returns, starts, metrics)
                optimizers.step(losses, metrics)
        return metrics

    def train_on(self, batch: Arrays) -> Tensors:
        """Draw an update's noise, run it, and move the slow critics. It never waits for the device."""
        shape = (self.config.window, self.config.per_rank_batch_size)
        if batch["is_first"].shape != shape:
            raise ValueError(f"Expected {shape} rows, got {batch['is_first'].shape}")
        networks, noise = self.networks, self.update_noise(self._next_generator("update"))
        half_lives = {"world_model": self.config.world_model.lr_half_life}
        half_lives |= {f"actor{behavior.suffix}": self.config.actor.lr_half_life for behavior in networks.behaviors}
        for step in self.optimizers.steps.values():
            if half_life := min(filter(None, map(half_lives.get, step.groups)), default=None):
                step.scale_rate(max(0.5 ** (self.counters["update"] / half_life), _LEAST_RATE))
        with networks.seeding_plugins(self.seed, self.ranks.own, self.counters["update"]):
            metrics = self.update_step(self.device.send(batch), noise)
        for plugin in networks.plugins:  # such as a batch norm's, which each rank has updated from its own batch
            self.ranks.average([buffer for buffer in plugin.buffers() if buffer.is_floating_point()])
        if self.counters["update"] % self.config.critic.per_rank_target_network_update_freq == 0:
            for critic in (critic for behavior in networks.behaviors for critic in behavior.critics.values()):
                critic.move_slow_critic()
        return metrics

    def update_noise(self, generator: torch.Generator) -> Tensors:
        """Every random number of one update."""
        model = self.networks.world_model
        noise = {"posterior": model.rssm.noise((self.config.window, self.config.per_rank_batch_size), generator)}
        for behavior in self.networks.behaviors:
            noise |= behavior.noise(model, generator)
        return noise

    @torch.no_grad()
    def act(self, memory: Tensors | None, row: Arrays) -> tuple[Tensor, Tensors]:
        """The next action of each training env, and the memory to pass to the next call."""
        envs = len(row["is_first"])
        if memory is None:
            memory, row = self.networks.initial_memory(envs), row | {"is_first": np.ones(envs, bool)}
        noise = self.networks.acting_noise(envs, self._next_generator("act"))
        with self.device.autocast(), self.networks.seeding_plugins(self.seed, self.ranks.own, -self.counters["act"]):
            return self.acting_steps[self.counters["update"] > 0](memory, self.device.send(row), noise)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.networks.parameters() if parameter.requires_grad)

    def describe(self) -> Iterator[str]:
        """Lines for a run's summary."""
        task, actor = self.networks.task, self.config.actor
        yield f"{self.config.name}, {self.parameter_count:,} parameters"
        if carried := self.networks.world_model.rssm.size.x:
            yield f"the state carries the vector of {carried}, and the model predicts how it changes"
        if view := self.networks.world_model.view:
            yield f"the model reads and predicts {view.side}x{view.side} cells of what is unusual and what moves"
        elif (
            isinstance(self.networks.world_model.encoder.image, ImageEncoder)
            and self.config.cnn_channels_multiplier <= 4
        ):
            yield "convolutions this thin miss small things; for a game, use exp=dreamer_v3_pixels"
        gradient = {0.0: "through the dynamics", 1.0: "by REINFORCE"}.get(task.weights.reinforce, "in both ways")
        line = f"the actor learns {gradient} over {task.horizon} steps"
        if actor.entropy_target is not None:
            line += f", with about {actor.entropy_target:.0%} of a uniform policy's entropy"
            line += " at first" * bool(actor.entropy_half_life)
        yield line
        yield from (f"{plugin.key} is {type(plugin.module).__name__}" for plugin in self.networks.plugins)

    def compile(self, compiler: Compiler) -> None:
        """Replace each step function f by compiler(f)."""
        for step in steps_of(self.networks):
            step.compile(compiler)
        self.acting_steps = self._acting_steps(compiler)

    def changing_tensors(self) -> list[Tensor]:
        """Everything that an update changes in place."""
        optimizer_state = [tensor for step in self.optimizers.steps.values() for tensor in step.tensors()]
        return [*self.networks.parameters(), *self.networks.statistics().values(), *optimizer_state]

    def state_dict(self) -> dict[str, Any]:
        """The weights under `agent`, and whatever else an exact resume needs under `learner`."""
        learner = {"optimizers": self.optimizers.state_dict(), "statistics": self.networks.statistics()}
        return {"agent": self.networks.weights(), "learner": learner | {"counters": self.counters}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        learner, statistics = state["learner"], self.networks.statistics()
        self.networks.load_weights(state["agent"])
        self.optimizers.load_state_dict(learner["optimizers"])
        self.counters |= learner["counters"]
        for name in statistics.keys() & learner["statistics"].keys():
            statistics[name].copy_(learner["statistics"][name])

    def fine_tune_from(self, state: dict[str, Any]) -> None:
        """Start from the `state_dict` of an agent that explored, as far as this one has the same networks."""
        learner = state.get("learner", {"optimizers": {}, "statistics": {}})  # best.ckpt has only weights
        optimizers = {name.removesuffix("_task"): own for name, own in learner["optimizers"].items()}
        weights = {name: state["agent"].get(name, own) for name, own in self.networks.weights().items()}
        self.load_state_dict({"agent": weights, "learner": learner | {"optimizers": optimizers, "counters": {}}})

    @contextmanager
    def _all_or_nothing(self) -> Iterator[Tensors]:
        """Yield an update's metrics. If a gradient was not finite, put the running statistics back as they were."""
        before = {name: statistic.clone() for name, statistic in self.networks.statistics().items()}
        metrics: Tensors = {}
        self.optimizers.all_finite = torch.ones((), dtype=torch.bool, device=self.device.torch_device)
        yield metrics
        taken = self.optimizers.all_finite
        for name, statistic in self.networks.statistics().items():
            statistic.detach().copy_(torch.where(taken, statistic, before.get(name, statistic)))
        metrics["Grads/skipped"] = (~taken).float()

    def _build_optimizers(self, codec: Codec) -> Optimizers:
        networks, steps = self.networks, {}
        trained: dict[str, list[nn.Module]] = {"world_model": [networks.world_model, networks.extra_losses]}
        trained |= {"ensemble": [networks.ensemble]} if networks.ensemble else {}
        for behavior in networks.behaviors:
            trained[f"actor{behavior.suffix}"] = [behavior.actor]
            trained |= {f"critic{behavior.suffix}{name}": [critic] for name, critic in behavior.critics.items()}
        names = {weight: saved_name(name) for name, weight in networks.named_parameters() if weight.requires_grad}
        groups = {
            loss: {names[weight]: weight for module in modules for weight in module.parameters() if weight in names}
            for loss, modules in trained.items()
        }
        for name, spec in recipe_for(self.config, codec).optimizers(list(groups)).items():
            own, build = {loss: groups[loss] for loss in spec.losses}, partial(spec.build, device=self.device)
            steps[name] = OptimizerStep(own, build, spec.max_norm, self.device, self.ranks)
        return Optimizers(steps)

    def _acting_steps(self, wrap: Callable[[ActingStep], ActingStep]) -> list[ActingStep]:
        """The steps that collect before the first update, and from then on. Evaluation always uses the task's actor."""
        steps: dict[str, ActingStep] = {"task": self.networks.act, "exploration": self._explore, "both": self._by_turns}
        kind = self.config.player.actor_type
        kinds = [kind, kind] if self.config.explores or kind == "task" else ["exploration", "task"]
        return list(map(cache(wrap), (steps[kind] for kind in kinds)))

    def _explore(self, memory: Tensors, row: Tensors, noise: Tensors) -> tuple[Tensor, Tensors]:
        explorer: Any = self.networks.exploration
        return self.networks.act(memory, row, noise, explorer.actor)

    def _by_turns(self, memory: Tensors, row: Tensors, noise: Tensors) -> tuple[Tensor, Tensors]:
        """Each env swaps between the explorer and the task's actor at every episode, out of step with its neighbor."""
        is_first = row["is_first"].unsqueeze(-1)
        odd = torch.arange(len(is_first), device=is_first.device).unsqueeze(-1) % 2 == 1
        explores = memory.get("explores", odd) ^ is_first
        exploring, memory = self._explore({name: x for name, x in memory.items() if name != "explores"}, row, noise)
        working, _ = self.networks.task.actor.decide(State.of(memory), row.get("legal"), noise["action"])
        return torch.where(explores, exploring, working), memory | {"explores": explores}

    def _next_generator(self, stream: str) -> torch.Generator:
        self.counters[stream] += 1
        return self.generator.manual_seed(derive_seed(self.seed, stream, self.ranks.own, self.counters[stream]))
