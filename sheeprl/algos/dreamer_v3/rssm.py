"""The recurrent state-space model: states from observations, or from imagination."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.cores import Core
from sheeprl.algos.dreamer_v3.state import State, StateSize, concatenate
from sheeprl.config.algo import WorldModelConfig
from sheeprl.nn.categorical import mixed_softmax
from sheeprl.nn.linear import one_weight_gradient
from sheeprl.nn.one_hot import OneHot, sample_one_hot
from sheeprl.nn.style import Style

Initial = tuple[Tensor, Tensor]  # h, and the core's projection of z, that start an episode


class ZeroStart(nn.Module):
    """2025: h and z are zeros."""

    def forward(self, rssm: "RSSM") -> Initial:
        zeros = rssm.core.latent.weight.new_zeros
        return zeros(1, rssm.size.h), rssm.core.latent(OneHot(None, zeros(1, rssm.size.z)))


class PriorStart(nn.Module):
    """2023: h is tanh of a vector, learned or zero, and z is the prior's mode there."""

    def __init__(self, size: StateSize, learned: bool) -> None:
        super().__init__()
        self.h = nn.Parameter(torch.zeros(1, size.h), requires_grad=learned)

    def forward(self, rssm: "RSSM") -> Initial:
        h = self.h.tanh()
        return h, rssm.core.latent(sample_one_hot(rssm.prior(h).detach(), None))


class RSSM(nn.Module):
    def __init__(
        self,
        style: Style,
        config: WorldModelConfig,
        core: Core,
        start: nn.Module,
        embedding_size: int,
        prior_blocks: int,
        unimix: float,
    ) -> None:
        super().__init__()
        self.size = size = state_size(config)
        self.core, self.start, self.unimix = core, start, unimix
        units = config.transition_model.hidden_size
        self.prior_logits = nn.Sequential(style.linear(size.h, units), *style.rest_of_mlp(units, prior_blocks, size.z))
        units = config.representation_model.hidden_size
        fan_in = embedding_size + (0 if config.decoupled_rssm else size.h)
        self.posterior_from_embedding = style.linear(embedding_size, units, fan_in)
        self.posterior_from_h = None if config.decoupled_rssm else style.linear(size.h, units, fan_in, bias=False)
        self.posterior_logits = style.rest_of_mlp(units, 1, size.z)
        # The scan has its own handle on its step, so that compiling it leaves acting and dreaming as they are.
        self.scan_step: Callable[..., Any] = self.recur if config.decoupled_rssm else self.observe_step
        self.tapes_weight_gradients = True

    def prior(self, h: Tensor) -> Tensor:
        """p(z | h), as [N, S, C] probabilities."""
        return self._probabilities(self.prior_logits(h))

    def posterior(self, h: Tensor | None, evidence: Tensor) -> Tensor:
        """q(z | h, observation), given the projected embedding. The decoupled one needs no h."""
        x = evidence if self.posterior_from_h is None else self.posterior_from_h(h, plus=evidence)
        return self._probabilities(self.posterior_logits(x))

    def imagine_step(self, state: State, action: Tensor, noise: Tensor | None) -> State:
        h = self.core(state.h, self.core.latent(state.z), self.core.action(action))
        return State(h, sample_one_hot(self.prior(h), noise))

    def recur(self, state: State, action: Tensor, is_first: Tensor, initial: Initial) -> Tensor:
        """The next h, from the projected action. Where `is_first` [N, 1], the initial state stands in for `state`."""
        h = torch.where(is_first, initial[0], state.h)
        return self.core(h, torch.where(is_first, initial[1], self.core.latent(state.z)), action)

    def observe_step(
        self, state: State, action: Tensor, is_first: Tensor, initial: Initial, evidence: Tensor, noise: Tensor | None
    ) -> tuple[State, Tensor]:
        h = self.recur(state, action, is_first, initial)
        probs = self.posterior(h, evidence)
        return State(h, sample_one_hot(probs, noise)), probs

    def observe(
        self, embedding: Tensor, action: Tensor, is_first: Tensor, noise: Tensor, before: State | None = None
    ) -> tuple[State, Tensor]:
        """The posterior's states and probabilities for T x B rows.

        embedding [T x B, E], action [T, B, A], is_first [T, B], noise [T, B, S]. Without a state from `before`, the
        first row starts afresh. Whatever does not depend on h is computed for all T at once.
        """
        steps, batch = is_first.shape
        if before is None:
            is_first = torch.cat([torch.ones_like(is_first[:1]), is_first[1:]])
            before = self.blank(batch)
        is_first = is_first.unsqueeze(-1)
        actions = self.core.action((action * ~is_first).flatten(0, 1)).split(batch)
        evidence = self.posterior_from_embedding(embedding)
        inputs = list(zip(actions, is_first, [self.start(self)] * steps, strict=True))
        if self.posterior_from_h is None:
            probs = self.posterior(None, evidence)
            return self._scan_decoupled(before, inputs, sample_one_hot(probs, noise.flatten(0, 1))), probs
        states, all_probs = [before], []
        with self._scanning(steps, before, self.core, self.posterior_from_h, self.posterior_logits):
            for step_inputs, step_evidence, step_noise in zip(inputs, evidence.split(batch), noise, strict=True):
                state, probs = self.scan_step(states[-1], *step_inputs, step_evidence, step_noise)
                states.append(state)
                all_probs.append(probs)
        return concatenate(states[1:]), torch.cat(all_probs)

    def blank(self, rows: int) -> State:
        """A state to be replaced by the initial one. It is of the kind that steps give, so a compiled step fits it."""
        zeros, size, grad = self.core.latent.weight.new_zeros, self.size, torch.is_grad_enabled()
        probs = zeros(rows, size.latents, size.classes).requires_grad_(grad)
        return State(zeros(rows, size.h).requires_grad_(grad), sample_one_hot(probs, None))

    def _scan_decoupled(self, state: State, inputs: list[tuple[Tensor, Tensor, Initial]], z: OneHot) -> State:
        hs = []
        with self._scanning(len(inputs), state, self.core):
            for step_inputs, step_z in zip(inputs, z.split(len(state.h)), strict=True):
                state = State(self.scan_step(state, *step_inputs), step_z)
                hs.append(state.h)
        return State(torch.cat(hs), z)

    def _scanning(self, steps: int, state: State, *modules: nn.Module) -> AbstractContextManager[None]:
        return one_weight_gradient(modules if self.tapes_weight_gradients else (), steps, state.h)

    def _probabilities(self, logits: Tensor) -> Tensor:
        return mixed_softmax(logits.unflatten(1, (self.size.latents, self.size.classes)), self.unimix)


def state_size(config: WorldModelConfig) -> StateSize:
    return StateSize(config.recurrent_model.recurrent_state_size, config.stochastic_size, config.discrete_size)
