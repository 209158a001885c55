"""The plain oracle with the options of `exp=dreamer_v3_small`, for its first update. A state is [h, z, x]."""

import math

import torch
import torch.nn.functional as F
from torch.distributions import Bernoulli, Categorical, Normal, TanhTransform, kl_divergence

from tests.support.oracle import Oracle, sample


class SmallOracle(Oracle):
    """For observations of a `state` of numbers, and perhaps a one-hot `tile` and an `rgb` image."""

    @property
    def latent_size(self):
        return self.config.world_model.recurrent_model.recurrent_state_size + math.prod(self.latents)

    def project(self, state, name):
        return self.linear(state, f"{name}.h", f"{name}.z", f"{name}.x")

    def scaled(self, batch):
        """After one batch the running statistics are its own."""
        raw = batch["obs/state"]
        numbers = 3 * torch.asinh((raw - raw.mean((0, 1))) / raw.std((0, 1), correction=0) / 3).float()
        self.usual_change = numbers.diff(dim=0)[~batch["is_first"][1:]].square().mean(0).sqrt()
        x = torch.cat([numbers, batch["obs/tile"]], -1) if "obs/tile" in batch else numbers
        return batch | {"x": x, "reward": batch["reward"] / batch["reward"].square().mean().sqrt()}

    def next_vector(self, latent, action, x):
        output = self.head(torch.cat([latent, action, x], -1), "world_model.next_vector")
        return output.split([len(self.usual_change), x.shape[-1] - len(self.usual_change)], -1)

    def model_loss(self, batch, noise):
        batch, model, numbers = self.scaled(batch), self.config.world_model, batch["obs/state"].shape[-1]
        latent, states, losses = self.initial(), [], []
        for t, (action, x) in enumerate(zip(batch["action"], batch["x"], strict=True)):
            first, before = (batch["is_first"][t] | (t == 0))[:, None], batch["x"][t - 1]
            change = torch.where(first, 0, (x - before)[:, :numbers] / self.usual_change)
            image = batch["obs/rgb"][t].float() if "obs/rgb" in batch else None
            h = self.core(
                torch.where(first, self.initial(), latent), torch.where(first, 0, torch.cat([action, before], -1))
            )
            q, p = self.posterior(h, self.encode(image, F.pad(change, (0, x.shape[-1] - numbers)))), self.prior(h)
            latent = torch.cat([h, sample(q, noise[t]).flatten(1)], -1)
            if t < self.config.replay_context:
                latent = latent.detach()
                continue
            state, (predicted, logits) = torch.cat([latent, x], -1), self.next_vector(latent, action, before)
            error = (predicted - change).square().sum(-1) - (x[:, numbers:] * logits.log_softmax(-1)).sum(-1)
            error = error * ~first[:, 0] + (
                0 if image is None else self.config.loss_scales.image * self.image_error(state, image)
            )
            continues = Bernoulli(logits=self.head(state, "world_model.continues")[:, 0])
            loss = self.config.loss_scales.observation * error - continues.log_prob(
                1.0 - batch["is_terminal"][t].float()
            )
            for weight, a, b in ((model.kl_dynamic, q.detach(), p), (model.kl_representation, q, p.detach())):
                loss = loss + weight * kl_divergence(Categorical(a), Categorical(b)).sum(-1).clamp(
                    min=model.kl_free_nats
                )
            states.append(state)
            losses.append(loss + self.two_hot_loss(state, "world_model.reward", batch["reward"][t]))
        return torch.stack(losses).mean(), torch.stack(states)

    def imagine(self, state, action, noise):
        (latent, x), latents = state.tensor_split([self.latent_size], -1), self.latents[0]
        latent = super().imagine(latent, torch.cat([action, x], -1), noise[:, :latents])
        change, logits = self.next_vector(latent, action, x)
        tile = [sample(logits.softmax(-1), noise[:, latents])] if logits.shape[-1] else []
        return torch.cat([latent, x[:, : change.shape[-1]] + change * self.usual_change, *tile], -1)

    def continuous_action(self, mean, spread, noise):
        actor = self.config.actor
        share = torch.sigmoid(spread + actor.init_std)
        normal = Normal(mean, actor.min_std ** (1 - share) * actor.max_std**share)
        drawn = normal.loc + normal.scale * noise
        entropy = normal.entropy() + TanhTransform().log_abs_det_jacobian(drawn, None)
        return drawn.tanh(), normal.log_prob(drawn.detach()), entropy

    def entropy_weight(self, entropies, weights):
        uniform = sum(map(math.log, self.counts)) + self.continuous * math.log(4)
        share = ((weights * entropies).sum().item() / weights.sum() + self.continuous * math.log(2)) / uniform
        actor = self.config.actor
        target = actor.entropy_target * 0.5 ** (1 / actor.entropy_half_life)  # at the first update
        return actor.ent_coef * math.exp(10 * (target - share))
