"""The world model: it infers states from replayed rows, predicts what follows, and has one loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.coarse import CoarseView
from sheeprl.algos.dreamer_v3.decoder import Decoder
from sheeprl.algos.dreamer_v3.encoder import Encoder
from sheeprl.algos.dreamer_v3.heads import ContinueHead, LegalHead, ScalarHead, over_steps
from sheeprl.algos.dreamer_v3.normalization import Rewards, Vectors
from sheeprl.algos.dreamer_v3.rssm import RSSM, State
from sheeprl.config.algo import AlgoConfig
from sheeprl.nn.device import Tensors
from sheeprl.nn.distributions import categorical_entropy, dense, kl_divergence
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.steps import Step


class Observed(NamedTuple):
    """A [T, B] batch, and the world model's state at each of its N = T x B rows."""

    batch: Tensors
    states: State
    posterior: Tensor  # [N, S, C]

    @property
    def rows(self) -> Tensors:
        return flat_rows(self.batch)

    def last(self, rows: int) -> "Observed":
        """The last `rows` of each window."""
        which = slice(-rows * self.batch["is_first"].shape[1], None)
        return Observed(
            {key: x[-rows:] for key, x in self.batch.items()}, self.states.rows(which), self.posterior[which]
        )


def flat_rows(batch: Tensors) -> Tensors:
    """[T, B, ...] -> [T x B, ...]."""
    return {key: value.flatten(0, 1) for key, value in batch.items()}


@dataclass(frozen=True)
class LossWeights:
    observation: float
    reward: float
    continues: float
    dynamics: float
    representation: float
    free_nats: float


def balanced_kl(posterior: Tensor, prior: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
    """The loss that pulls prior and posterior toward each other, and the plain KL. Both are means over rows."""
    dynamics = kl_divergence(posterior.detach(), prior)
    representation = kl_divergence(posterior, prior.detach())
    dynamics_loss, representation_loss = (kl.clamp(min=weights.free_nats).mean() for kl in (dynamics, representation))
    return weights.dynamics * dynamics_loss + weights.representation * representation_loss, dynamics.mean()


class WorldModel(nn.Module):
    """The encoder, the RSSM, the decoder, and the reward and continue heads."""

    def __init__(
        self,
        vectors: Vectors,
        rewards: Rewards,
        view: CoarseView | None,
        encoder: Encoder,
        rssm: RSSM,
        decoder: Decoder,
        reward: ScalarHead,
        continues: ContinueHead,
        legal: LegalHead | None,
        weights: LossWeights,
        config: AlgoConfig,
    ) -> None:
        super().__init__()
        self.vectors, self.rewards, self.view = vectors, rewards, view
        self.encoder, self.rssm, self.decoder = encoder, rssm, decoder
        self.reward, self.continues, self.legal = reward, continues, legal
        self.weights, self.config = weights, config
        self.total_loss = Step(self._total_loss)

    def update_scales(self, batch: Tensors, ranks: Ranks) -> None:
        self.vectors.update(batch, ranks)
        self.rewards.update(batch, ranks)
        if self.view:
            self.view.update(batch, ranks)

    def with_view(self, batch: Tensors) -> Tensors:
        """Add the coarse view of the images to [T, B] rows, if the model reads one."""
        return batch | {"view": self.view.of_batch(batch)} if self.view else batch

    def inputs(self, batch: Tensors, before: State | None) -> Tensors:
        """Prepare [T, B] rows: the `vector` that the encoder reads, and the `control` that drives the RSSM."""
        return {"vector": self.vectors(batch), "control": batch["action"]}

    def observe_row(self, state: State, row: Tensors, noise: Tensor | None) -> State:
        """Advance each env's state by one row, for acting."""
        row = row | flat_rows(self.inputs({key: value.unsqueeze(0) for key, value in row.items()}, state))
        rssm, is_first = self.rssm, row["is_first"].unsqueeze(-1)
        control = rssm.core.action(row["control"] * ~is_first)
        evidence = rssm.posterior_from_embedding(self.encoder(row))
        return rssm.observe_step(state, control, rssm.restart(is_first), evidence, noise)[0]._replace(x=row.get("x"))

    def observe(self, batch: Tensors, noise: Tensor, before: State | None = None) -> Observed:
        """Infer the posterior state at each of the [T, B] rows."""
        batch = batch | self.inputs(batch, before)
        rows, latent = flat_rows(batch), before and State(before.h, before.z)
        states, posterior = self.rssm.observe(self.encoder(rows), batch["control"], batch["is_first"], noise, latent)
        return Observed(batch, states._replace(x=rows.get("x")), posterior)

    def observe_batch(self, batch: Tensors, noise: Tensor, ranks: Ranks) -> Observed:
        """Observe an update's batch. Its first `replay_context` rows only warm the state up, without gradient."""
        self.update_scales(batch, ranks)
        batch, context, before = (
            self.with_view(batch) | {"reward": self.rewards(batch)},
            self.config.replay_context,
            None,
        )
        if context:
            with torch.no_grad():
                warm = self.observe({key: x[:context] for key, x in batch.items()}, noise[:context])
            before = warm.states.rows(slice(-batch["is_first"].shape[1], None))
        return self.observe({key: x[context:] for key, x in batch.items()}, noise[context:], before)

    def repeated_in_imagination(self) -> Iterator[nn.Module]:
        """The modules that run at every imagined step."""
        unused = {*self.encoder.modules(), *self.decoder.modules()}
        return (module for module in self.modules() if module not in unused)

    def imagination_noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return self.rssm.noise(shape, generator)

    def imagine_step(self, state: State, action: Tensor, noise: Tensor | None) -> State:
        return self.rssm.imagine_step(state, action, noise)

    def predict(self, states: State) -> Tensors:
        """Decode states into observations, in the form that rows have."""
        return self.decoder.predict(states, self.vectors)

    def imagined_rewards(self, states: Sequence[State], actions: Sequence[Tensor]) -> Tensor:
        """The task's reward: [H, N], for reaching each state after the first."""
        return over_steps(self.reward.predict, states[1:], len(self.reward.two_hot.bins)).view(len(actions), -1)

    def ensemble_input(self, states: State) -> Tensor:
        """The features from which the exploration ensemble predicts."""
        return states.features()

    def ensemble_target(self, observed: Observed) -> Tensor:
        """The ensemble's target for the step that led to each row."""
        return dense(observed.states.z)

    def ensemble_sizes(self) -> tuple[int, int]:
        return self.rssm.size.h + self.rssm.size.z, self.rssm.size.z

    def loss(self, observed: Observed, metrics: Tensors) -> Tensor:
        """The weighted sum of the reconstruction, reward, continue and KL losses. Each is added to `metrics`."""
        loss, terms = self.total_loss(
            self.observation_loss(observed), observed.states, observed.posterior, observed.rows
        )
        metrics |= terms | self.rewards.metrics()
        return loss

    def observation_loss(self, observed: Observed) -> Tensor:
        return self.decoder.loss(observed.states, observed.rows)

    def _total_loss(
        self, observation: Tensor, states: State, posterior: Tensor, rows: Tensors
    ) -> tuple[Tensor, Tensors]:
        weights, prior = self.weights, self.rssm.prior(states.h)
        for_task = states.detach() if self.config.detach_task_heads else states
        reward = self.reward.loss(self.reward(for_task), rows["reward"].unsqueeze(-1)).mean()
        continues = self.continues.loss(for_task, rows["is_terminal"])
        kl_loss, kl = balanced_kl(posterior, prior, weights)
        loss = weights.observation * observation + weights.reward * reward + weights.continues * continues + kl_loss
        if self.legal:
            errors = F.binary_cross_entropy_with_logits(self.legal(states), rows["legal"].float(), reduction="none")
            loss = loss + errors.sum(-1).mean()
        metrics = {
            "Loss/world_model_loss": loss,
            "Loss/observation_loss": observation,
            "Loss/reward_loss": reward,
            "Loss/continue_loss": continues,
            "Loss/state_loss": kl_loss,
            "State/kl": kl,
            "State/post_entropy": categorical_entropy(posterior.detach()).mean(),
            "State/prior_entropy": categorical_entropy(prior.detach()).mean(),
        }
        return loss, {tag: value.detach() for tag, value in metrics.items()}
