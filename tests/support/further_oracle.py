"""The plain oracle's ensemble, explorer and cloning, for a first update. Mix it in before either oracle."""

import torch
import torch.nn.functional as F


class Further:
    def members(self, states, actions):
        """Each member's prediction, by itself."""
        config, sees_images = self.config.ensembles, any("encoder.image" in name for name in self.w)
        if self.config.carry_vectors and not sees_images:
            states = states[..., self.latent_size :]
        outputs = []
        for member in range(config.n):
            x = torch.cat([states, actions], -1)
            for layer in range(config.mlp_layers + 1):
                if layer:
                    x = F.silu((x - x.mean(-1, True)) / (x.var(-1, correction=0, keepdim=True) + 1e-3).sqrt())
                weight, bias = (self.w[f"ensemble.members.{kind}.{layer}"][member] for kind in ("weights", "biases"))
                x = x @ weight + bias[0]
            outputs.append(x)
        return torch.stack(outputs)

    def ensemble_loss(self, states, batch):
        """And the members' usual deviation."""
        batch = {key: value[self.config.replay_context :] for key, value in self.scaled(batch).items()}
        states, size = states.detach(), self.config.world_model.recurrent_model.recurrent_state_size
        target = states[1:, :, size : size + self.latents[0] * self.latents[1]]
        if self.config.carry_vectors:
            numbers, x = len(self.usual_change), batch["x"]
            change = [x.diff(dim=0)[..., :numbers] / self.usual_change, x[1:, :, numbers:]]
            target = torch.cat([*change, target] if "obs/rgb" in batch else change, -1)
        is_step = ~batch["is_first"][1:]
        predicted = self.members(states[:-1][is_step], batch["action"][1:][is_step])
        usual = predicted.detach().var(0).mean(-1).sqrt().mean()
        return (predicted - target[is_step]).square().sum(-1).mean(-1).sum(), usual

    def disagreement(self, states, actions):
        variance = self.members(states[:-1], actions).var(0).mean(-1)
        return variance.sqrt() / self.usual if self.config.ensembles.relative else variance

    def task_reward(self, states, actions):
        penalty = self.config.ensembles.penalty * (self.disagreement(states, actions) - 1).clamp(min=0)
        return super().task_reward(states, actions) - penalty

    def explorer_losses(self, observed, batch, noise, mix):
        """By the start of the names of the weights that each trains."""
        config = self.config
        rewards = {
            "intrinsic": lambda *x: config.intrinsic_reward_multiplier * self.disagreement(*x),
            "task": super().task_reward,
        }
        total = sum(critic.weight for critic in config.critics_exploration.values())
        critics = {
            f"exploration.value_{name}.": (rewards[critic.reward_type], critic.weight / total)
            for name, critic in config.critics_exploration.items()
            if critic.weight
        }
        batch = {"is_terminal": batch["is_terminal"][config.replay_context :].float()}
        noise = noise["action_exploration"], noise["prior_exploration"]
        actor, losses = self.imagined(observed, batch, noise, mix, "exploration.actor", critics)
        return {"exploration.actor": actor} | {name: loss for name, (loss, _) in zip(critics, losses, strict=True)}

    def cloning_loss(self, states, batch, windows):
        errors = []
        for t in range(1, len(states)):
            for b in (b for b in range(windows) if not batch["is_first"][t, b]):
                output, action = self.head(states[t - 1, b].detach(), "actor"), batch["action"][t, b]
                *logits, mean, _ = output.split([*self.counts, self.continuous, self.continuous])
                *choices, numbers = action.split([*self.counts, self.continuous])
                probs = [0.99 * own.softmax(-1) + 0.01 / len(own) for own in logits]
                surprise = -sum(p[choice.argmax()].log() for p, choice in zip(probs, choices, strict=True))
                errors.append(surprise + (mean.tanh() - numbers).square().sum())
        return (torch.stack(errors).mean() + 0.01).log()
