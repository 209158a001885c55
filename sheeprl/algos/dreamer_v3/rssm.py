"""The recurrent state-space model (RSSM): the model state, the sequence model, the prior and the posterior."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sheeprl.config.algo import WorldModelConfig
from sheeprl.nn.distributions import OneHot, concatenate_one_hots, dense, mixed_softmax, sample_one_hot
from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.layers import OneHotLinear, gate, restarted
from sheeprl.nn.steps import Scan

Initial = tuple[Tensor, Tensor]  # h, and the core's projection of z, that start an episode


class State(NamedTuple):
    """The model state of N rows."""

    h: Tensor  # [N, recurrent size]
    z: OneHot
    x: Tensor | None = None  # [N, vector size], in a model that carries the vector observation

    @staticmethod
    def of(memory: dict[str, Tensor]) -> "State":
        """The state within what an acting agent remembers."""
        return State(memory["h"], memory["z"], memory.get("x"))

    def features(self) -> Tensor:
        """[h, z] as one vector per row."""
        return torch.cat([self.h, dense(self.z)], -1)

    def detach(self) -> "State":
        return State._make(None if part is None else part.detach() for part in self)

    def rows(self, which: slice) -> "State":
        return State._make(None if part is None else part[which] for part in self)


class StateSize(NamedTuple):
    h: int
    latents: int
    classes: int
    x: int = 0

    @property
    def z(self) -> int:
        return self.latents * self.classes


def concatenate(states: Sequence[State]) -> State:
    if len(states) == 1:
        return states[0]
    h, z, x = zip(*states, strict=True)
    return State(torch.cat(h), concatenate_one_hots(z), None if x[0] is None else torch.cat(x))


class Core(nn.Module):
    """The sequence model h' = f(h, z, a).

    `latent` and `action` project z and a. They are separate so that a scan can project all its actions at once.
    """

    latent: OneHotLinear
    action: nn.Module


class DenseCore(Core):
    """2023: a block on [z, a], then a GRU with a norm."""

    def __init__(self, layers: LayerFactory, size: StateSize, actions: int, units: int) -> None:
        super().__init__()
        self.latent = layers.one_hot_linear(size.z, units, size.z + actions)
        self.action = layers.linear(actions, units, size.z + actions)
        self.activate = layers.activate(units)
        self.gates = layers.linear(size.h + units, 3 * size.h)
        self.norm = layers.norm(3 * size.h)

    def forward(self, h: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        x = self.activate(latent + action)
        return gate(h, self.norm(self.gates(torch.cat([h, x], -1))).float())


class BlockCore(Core):
    """2025: h is cut into slices, each with its own weights and a shared summary of h, z and a."""

    def __init__(self, layers: LayerFactory, size: StateSize, actions: int, units: int, blocks: int) -> None:
        super().__init__()
        self.latent = layers.one_hot_linear(size.z, units, bias=True)
        self.activate_latent = layers.activate(units)
        self.action = layers.blocks(actions, units, 1)
        self.recurrent = layers.blocks(size.h, units, 1)
        # Appending the summary to every slice of a block-diagonal layer is the same as a dense layer beside it.
        fan_in = size.h + blocks * 3 * units
        self.from_summary = layers.linear(3 * units, size.h, fan_in, bias=False)
        self.from_slices = layers.block_linear(size.h, size.h, blocks, fan_in)
        self.activate = layers.activate(size.h)
        self.gates = layers.block_linear(size.h, 3 * size.h, blocks)
        self.blocks = blocks

    def forward(self, h: Tensor, latent: Tensor, action: Tensor) -> Tensor:
        summary = torch.cat([self.recurrent(h), self.activate_latent(latent), action], -1)
        x = self.activate(self.from_summary(summary, plus=self.from_slices(h).flatten(1)))
        return gate(h.unflatten(1, (self.blocks, -1)), self.gates(x).float()).flatten(1)


class Restart(NamedTuple):
    """Resets the state where an episode starts: there `keep` is 0 and the rest is the initial state."""

    keep: Tensor
    h: Tensor
    latent: Tensor


class ZeroStart(nn.Module):
    """The 2025 initial state: h and z are zeros."""

    def forward(self, rssm: "RSSM") -> Initial:
        return rssm.zeros(1, rssm.size.h), rssm.core.latent(rssm.zeros(1, rssm.size.z))


class PriorStart(nn.Module):
    """The 2023 initial state: h is tanh of a learned vector, and z is the prior's mode there."""

    def __init__(self, size: StateSize, learned: bool) -> None:
        super().__init__()
        self.h = nn.Parameter(torch.zeros(1, size.h), requires_grad=learned)

    def forward(self, rssm: "RSSM") -> Initial:
        h = self.h.tanh()
        return h, rssm.core.latent(sample_one_hot(rssm.prior(h).detach(), None))


class RSSM(nn.Module):
    """The sequence model, the prior p(z | h) and the posterior q(z | h, observation)."""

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
        self.temperature = config.temperature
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
        return self._probabilities(self.prior_logits(h), self.unimix)

    def posterior(self, h: Tensor | None, evidence: Tensor) -> Tensor:
        """q(z | h, observation), given the projected embedding. The decoupled one needs no h."""
        x = evidence if self.posterior_from_h is None else self.posterior_from_h(h, plus=evidence)
        return self._probabilities(self.posterior_logits(x), self.unimix)

    def imagine_step(self, state: State, action: Tensor, noise: Tensor | None) -> State:
        h = self.core(state.h, self.core.latent(state.z), self.core.action(action))
        if self.temperature is None:
            return State(h, sample_one_hot(self.prior(h), noise))
        return State(h, sample_one_hot(self._probabilities(self.prior_logits(h) / self.temperature, 0), noise))

    def restart(self, is_first: Tensor) -> Restart:
        """The reset for [N, 1] `is_first` flags."""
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
        """A placeholder state with the types that a step returns, so that a compiled step accepts it."""
        size, grad = self.size, torch.is_grad_enabled()
        probs = self.zeros(rows, size.latents, size.classes).requires_grad_(grad)
        return State(self.zeros(rows, size.h).requires_grad_(grad), sample_one_hot(probs, None))

    def _given_step(self, state: State, action: Tensor, restart: Restart, z: OneHot) -> tuple[State, Tensor]:
        """One step with a decoupled posterior, whose z is known before the scan."""
        h = self.recur(state, action, restart)
        return State(h, z), h

    def _probabilities(self, logits: Tensor, unimix: float) -> Tensor:
        return mixed_softmax(logits.unflatten(1, (self.size.latents, self.size.classes)), unimix)
