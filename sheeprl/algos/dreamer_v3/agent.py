"""The agent that the training loop drives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour import Behaviour
from sheeprl.algos.dreamer_v3.networks import build_networks
from sheeprl.algos.dreamer_v3.recipes import recipe_for
from sheeprl.algos.dreamer_v3.returns import ReturnRange
from sheeprl.algos.dreamer_v3.world_model import flat_rows
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.envs.rows import Arrays
from sheeprl.errors import UserError
from sheeprl.nn.platform import Platform, Tensors
from sheeprl.seeds import derive_seed


class DreamerAgent:
    def __init__(self, config: AlgoConfig, codec: Codec, platform: Platform, seed: int) -> None:
        self.config, self.platform, self.seed = config, platform, seed
        recipe = recipe_for(config, codec.actions)
        self.networks = networks = build_networks(config, codec, seed).to(platform.device)
        self.behaviour = Behaviour(networks, config, recipe.objective_mix())
        self.return_range = ReturnRange(config.actor.moments).to(platform.device)
        trained: dict[str, nn.Module] = {
            "world_model": networks.world_model,
            "actor": networks.actor,
            "critic": networks.critic,
        }
        self.steps = recipe.steps(trained, platform)
        self.generator = torch.Generator("cuda" if platform.device.type == "cuda" else "cpu")
        self.counters = {"act": 0, "update": 0}
        self.acting_step = networks.act

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.networks.parameters() if parameter.requires_grad)

    @torch.no_grad()
    def act(self, state: Tensors | None, row: Arrays) -> tuple[np.ndarray, Tensors]:
        envs = len(row["is_first"])
        if state is None:
            state, row = self.networks.initial_memory(envs), row | {"is_first": np.ones(envs, bool)}
        noise = self.networks.acting_noise(envs, self._next_generator("act"))
        with self.platform.autocast():
            action, state = self.acting_step(state, self.platform.send(row), noise)
        return action.cpu().numpy(), state

    def update(self, batch: Arrays) -> Tensors:
        config = self.config
        if batch["is_first"].shape != (config.window, config.per_rank_batch_size):
            raise ValueError(
                f"Expected {config.window} x {config.per_rank_batch_size} rows, got {batch['is_first'].shape}"
            )
        metrics = self.learn(self.platform.send(batch), self.update_noise(self._next_generator("update")))
        if self.counters["update"] % config.critic.per_rank_target_network_update_freq == 0:
            with torch.no_grad():
                slow, critic = self.networks.slow_critic.parameters(), self.networks.critic.parameters()
                torch._foreach_lerp_(list(slow), list(critic), config.critic.tau)
        return metrics

    def learn(self, batch: Tensors, noise: Tensors) -> Tensors:
        """One update. Its shapes are fixed and it never reads a value back, so a CUDA graph can replay it."""
        model, behaviour, context = self.networks.world_model, self.behaviour, self.config.replay_context
        with self.platform.autocast():
            before = model.warm_up(batch, noise["posterior"], context)
            batch = {key: value[context:] for key, value in batch.items()}
            rows = flat_rows(batch)
            states, posterior = model.observe(batch, noise["posterior"][context:], before)
            model_loss, metrics = model.loss(states, posterior, rows)
            states = self.steps.after_model(model_loss, states)

            dream = behaviour.imagine(states, rows["is_terminal"], noise["action"], noise["prior"])
            bounds = self.return_range.moved_toward(self.platform.gather(dream.returns.detach()))
            actor_loss = behaviour.actor_loss(dream, self.return_range.scale(bounds))
            critic_loss = behaviour.critic_loss(dream.value_logits, dream.returns, dream.slow_values, dream.weights)
            replay_loss = torch.zeros_like(critic_loss)
            if scale := self.config.loss_scales.replay_value:
                replay_loss = scale * behaviour.replay_critic_loss(states, batch, dream)
            taken, norms = self.steps.after_behaviour(actor_loss, critic_loss, replay_loss)
        self.return_range.keep(bounds, taken)
        metrics |= {"Loss/policy_loss": actor_loss.detach(), "Loss/value_loss": (critic_loss + replay_loss).detach()}
        return metrics | {f"Grads/{name}": norm for name, norm in norms.items()} | {"Grads/skipped": (~taken).float()}

    def update_noise(self, generator: torch.Generator) -> Tensors:
        """Every random number of one update."""
        config = self.config
        imagined = (config.horizon, config.per_rank_sequence_length * config.per_rank_batch_size)
        return {
            "posterior": self.networks.latent_noise((config.window, config.per_rank_batch_size), generator),
            "prior": self.networks.latent_noise(imagined, generator),
            "action": self.networks.actor.noise(imagined, generator, self.platform.device),
        }

    def compile(self, wrap: Callable[[Any], Any]) -> None:
        """Steps, not the loops around them: an unrolled scan takes many minutes to compile and is no faster."""
        model, behaviour = self.networks.world_model, self.behaviour
        model.rssm.scan_step = wrap(model.rssm.scan_step)
        model.rssm.tapes_weight_gradients = False
        for owner, names in (
            (model, ["add_state_losses"]),
            (behaviour, ["imagine_step", "actor_loss", "critic_loss"]),
            (self, ["acting_step"]),
        ):
            for name in names:
                setattr(owner, name, wrap(getattr(owner, name)))

    def capture_update(self, wrap: Callable[[Any, list[Tensor]], Any]) -> None:
        descents = self.steps.descents.values()
        if not all(descent.skips_on_device for descent in descents):
            raise UserError("the optimizer asks the host whether to step")
        optimizer_state = [tensor for descent in descents for tensor in descent.tensors()]
        self.learn = wrap(self.learn, [*self.networks.parameters(), self.return_range.bounds, *optimizer_state])  # type: ignore[method-assign]

    def state_dict(self) -> dict[str, Any]:
        optimizers = {name: descent.state_dict() for name, descent in self.steps.descents.items()}
        learner = {"optimizers": optimizers, "return_range": self.return_range.state_dict(), "counters": self.counters}
        return {"agent": dict(self.networks.state_dict()), "learner": learner}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.networks.load_state_dict(state["agent"])
        self.return_range.load_state_dict(state["learner"]["return_range"])
        self.counters = dict(state["learner"]["counters"])
        for name, descent in self.steps.descents.items():
            descent.load_state_dict(state["learner"]["optimizers"][name])

    def _next_generator(self, stream: str) -> torch.Generator:
        self.counters[stream] += 1
        return self.generator.manual_seed(derive_seed(self.seed, stream, self.platform.rank, self.counters[stream]))
