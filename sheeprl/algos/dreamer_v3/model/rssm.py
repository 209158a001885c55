"""The recurrent state-space model: states from observations, or from imagination."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.model.cores import Core
from sheeprl.algos.dreamer_v3.state import State, StateSize, concatenate
from sheeprl.config.algo import WorldModelConfig
from sheeprl.nn.categorical import mixed_softmax
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.gru import restarted
from sheeprl.nn.one_hot import OneHot, sample_one_hot
from sheeprl.nn.steps import Scan

Initial = tuple[Tensor, Tensor]  # h, and the core's projection of z, that start an episode


class Restart(NamedTuple):
    """Per row: 0 and the initial state where an episode starts, and elsewhere 1 and zeros."""

    keep: Tensor
    h: Tensor
    latent: Tensor


class ZeroStart(nn.Module):
    """2025: h and z are zeros."""

    def forward(self, rssm: "RSSM") -> Initial:
        return rssm.zeros(1, rssm.size.h), rssm.core.latent(rssm.zeros(1, rssm.size.z))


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
        layers: LayerFactory,
        size: StateSize,
        config: WorldModelConfig,
        core: Core,
        start: nn.Module,
        embedding_size: int,
        prior_blocks: int,
        unimix: float,
    ) -> None:
        super().__init__()
        self.size, self.core, self.start, self.unimix = size, core, start, unimix
        units = config.transition_model.hidden_size
        self.prior_logits = nn.Sequential(
            layers.linear(size.h, units), *layers.rest_of_mlp(units, prior_blocks, size.z)
        )
        units = config.representation_model.hidden_size
        fan_in = embedding_size + (0 if config.decoupled_rssm else size.h)
        self.posterior_from_embedding = layers.linear(embedding_size, units, fan_in)
        self.posterior_from_h = None if config.decoupled_rssm else layers.linear(size.h, units, fan_in, bias=False)
        self.posterior_logits = layers.rest_of_mlp(units, 1, size.z)
        if self.posterior_from_h is None:
            self.scan = Scan(self._given_step, [core])
        else:
            self.scan = Scan(self.observe_step, [core, self.posterior_from_h, self.posterior_logits])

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

    def restart(self, is_first: Tensor) -> Restart:
        """For [N, 1] flags."""
        h, latent = self.start(self)
        return Restart((~is_first).float(), is_first * h, is_first * latent)

    def recur(self, state: State, action: Tensor, restart: Restart) -> Tensor:
        """The next h, from the projected action. At an episode's first row the initial state stands in for `state`."""
        h = restarted(state.h, restart.keep, restart.h)
        return self.core(h, restarted(self.core.latent(state.z), restart.keep, restart.latent), action)

    def observe_step(
        self, state: State, action: Tensor, restart: Restart, evidence: Tensor, noise: Tensor | None
    ) -> tuple[State, Tensor]:
        h = self.recur(state, action, restart)
        probs = self.posterior(h, evidence)
        return State(h, sample_one_hot(probs, noise)), probs

    def observe(
        self, embedding: Tensor, action: Tensor, is_first: Tensor, noise: Tensor, before: State | None = None
    ) -> tuple[State, Tensor]:
        """The posterior's states and probabilities for T x B rows.

        embedding [T x B, E], action [T, B, A], is_first [T, B], noise [T, B, S]. Without a state from `before`, the
        first row starts afresh. Whatever does not depend on h is computed for all T at once.
        """
        batch = is_first.shape[1]
        if before is None:
            is_first = torch.cat([torch.ones_like(is_first[:1]), is_first[1:]])
            before = self.blank(batch)
        is_first = is_first.reshape(-1, 1)
        actions = self.core.action(action.flatten(0, 1) * ~is_first).split(batch)
        evidence = self.posterior_from_embedding(embedding)
        inputs = (actions, list(map(Restart, *(part.split(batch) for part in self.restart(is_first)))))
        if self.posterior_from_h is None:
            probs = self.posterior(None, evidence)
            z = sample_one_hot(probs, noise.flatten(0, 1))
            return State(torch.cat(self.scan.over(before, *inputs, z.split(batch))[1]), z), probs
        states, all_probs = self.scan.over(before, *inputs, evidence.split(batch), noise.unbind())
        return concatenate(states), torch.cat(all_probs)

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """A uniform number for each latent."""
        return torch.rand(*shape, self.size.latents, generator=generator, device=self.core.latent.weight.device)

    def zeros(self, *shape: int) -> Tensor:
        return self.core.latent.weight.new_zeros(shape)

    def blank(self, rows: int) -> State:
        """A state to be replaced by the initial one. It is of the kind that steps give, so a compiled step fits it."""
        size, grad = self.size, torch.is_grad_enabled()
        probs = self.zeros(rows, size.latents, size.classes).requires_grad_(grad)
        return State(self.zeros(rows, size.h).requires_grad_(grad), sample_one_hot(probs, None))

    def _given_step(self, state: State, action: Tensor, restart: Restart, z: OneHot) -> tuple[State, Tensor]:
        """For the decoupled posterior, whose z is known before the scan."""
        h = self.recur(state, action, restart)
        return State(h, z), h

    def _probabilities(self, logits: Tensor) -> Tensor:
        return mixed_softmax(logits.unflatten(1, (self.size.latents, self.size.classes)), self.unimix)
