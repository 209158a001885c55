"""The world model and its loss."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.decoder import Decoder
from sheeprl.algos.dreamer_v3.encoder import Encoder
from sheeprl.algos.dreamer_v3.heads import ContinueHead, LegalHead, ScalarHead
from sheeprl.algos.dreamer_v3.rssm import RSSM
from sheeprl.algos.dreamer_v3.state import State
from sheeprl.nn.categorical import entropy, kl_divergence
from sheeprl.nn.platform import Tensors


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


def flat_rows(batch: Tensors) -> Tensors:
    """[T, B, ...] -> [T x B, ...]."""
    return {key: value.flatten(0, 1) for key, value in batch.items()}


class WorldModel(nn.Module):
    def __init__(
        self,
        encoder: Encoder,
        rssm: RSSM,
        decoder: Decoder,
        reward: ScalarHead,
        continues: ContinueHead,
        legal: LegalHead | None,
        weights: LossWeights,
    ) -> None:
        super().__init__()
        self.encoder, self.rssm, self.decoder = encoder, rssm, decoder
        self.reward, self.continues, self.legal = reward, continues, legal
        self.weights = weights

    def observe(self, batch: Tensors, noise: Tensor, before: State | None = None) -> tuple[State, Tensor]:
        """The posterior's states and probabilities for a [T, B] batch."""
        return self.rssm.observe(self.encoder(flat_rows(batch)), batch["action"], batch["is_first"], noise, before)

    @torch.no_grad()
    def warm_up(self, batch: Tensors, noise: Tensor, steps: int) -> State | None:
        """The state after the first `steps` rows of a [T, B] batch, if there are any."""
        if not steps:
            return None
        states, _ = self.observe({key: value[:steps] for key, value in batch.items()}, noise[:steps])
        return states.map(lambda x: x[-noise.shape[1] :])

    def loss(self, states: State, posterior: Tensor, rows: Tensors) -> tuple[Tensor, Tensors]:
        """The loss of T x B observed rows, and its metrics."""
        observation = self.decoder.loss(states, rows)
        return self.add_state_losses(observation, states, posterior, rows)

    def add_state_losses(
        self, observation: Tensor, states: State, posterior: Tensor, rows: Tensors
    ) -> tuple[Tensor, Tensors]:
        weights, prior = self.weights, self.rssm.prior(states.h)
        reward = self.reward.loss(self.reward(states), rows["reward"].unsqueeze(-1)).mean()
        continues = self.continues.loss(states, rows["is_terminal"])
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
            "State/post_entropy": entropy(posterior.detach()).mean(),
            "State/prior_entropy": entropy(prior.detach()).mean(),
        }
        return loss, {tag: value.detach() for tag, value in metrics.items()}
