"""DreamerV3 written plainly: dense one-hots, `torch.distributions`, and everything computed where it is needed.

It shares nothing with the product but the names of the weights, and the noise.
"""

import torch
import torch.nn.functional as F
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence


def symlog(x):
    return torch.sign(x) * torch.log(1 + x.abs())


def symexp(x):
    return torch.sign(x) * (torch.exp(x.abs()) - 1)


def sample(probs, uniform):
    index = (probs.cumsum(-1) <= uniform[..., None]).sum(-1)
    return F.one_hot(index, probs.shape[-1]).float() + probs - probs.detach()


class Oracle:
    def __init__(self, weights, config, counts, continuous):
        self.w = {name: value.clone().requires_grad_() for name, value in weights.items()}
        self.config, self.counts, self.continuous = config, counts, continuous
        self.new = config.name == "dreamer_v3_5"
        self.raw = self.new or config.raw_two_hot
        self.latents = (config.world_model.stochastic_size, config.world_model.discrete_size)

    # Layers

    def linear(self, x, *names):
        """The product keeps a layer on a joined input as one weight per part."""
        matrices = [self.w[f"{name}.weight"] for name in names]
        weight = torch.cat([torch.block_diag(*m) if m.ndim == 3 else m for m in matrices])
        return x @ weight + sum(self.w.get(f"{name}.bias", 0) for name in names)

    def norm(self, x, name):
        if self.new:
            return x / torch.sqrt(x.square().mean(-1, keepdim=True) + 1e-4) * self.w[f"{name}.weight"]
        x = (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, correction=0, keepdim=True) + 1e-3)
        return x * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def chain(self, x, name, conv=None):
        """The numbered layers under a name: a matrix or kernel is a layer, and a vector a norm with its SiLU."""
        for index in range(20):
            layer = f"{name}.{index}"
            if (weight := self.w.get(f"{layer}.weight")) is None:
                continue
            if weight.ndim == 4:
                x = conv(x.permute(0, 3, 1, 2), weight, self.w.get(f"{layer}.bias")).permute(0, 2, 3, 1)
            else:
                x = self.linear(x, layer) if weight.ndim == 2 else F.silu(self.norm(x, layer))
        return x

    def head(self, state, name):
        return self.chain(self.project(state, f"{name}.first"), f"{name}.rest")

    def project(self, state, name):
        return self.linear(state, f"{name}.h", f"{name}.z")

    def bins(self, logits):
        even = self.config.two_hot_limit * torch.linspace(-1, 1, logits.shape[-1], dtype=torch.float64)
        return symexp(even) if self.raw else even

    def scalar(self, state, name):
        logits = self.head(state, name)
        mean = (logits.double().softmax(-1) * self.bins(logits)).sum(-1).float()
        return mean if self.raw else symexp(mean)

    def two_hot_loss(self, state, name, target):
        logits = self.head(state, name)
        bins, x = self.bins(logits), target.detach().double()[..., None]
        x = (x if self.raw else symlog(x)).clamp(bins[0], bins[-1])
        rising = F.pad((x - bins[:-1]) / bins.diff(), (1, 0), value=1)
        falling = F.pad((bins[1:] - x) / bins.diff(), (0, 1), value=1)
        return -(torch.minimum(rising, falling).clamp(min=0).float() * logits.log_softmax(-1)).sum(-1)

    # World model

    def encode(self, image, vector):
        def conv(x, weight, bias):
            if self.new:
                return F.max_pool2d(F.conv2d(x, weight, bias, padding="same"), 2)
            return F.conv2d(x, weight, bias, stride=2, padding=1)

        parts = (
            [] if image is None else [self.chain(image / 255 - 0.5, "world_model.encoder.image.convs", conv).flatten(1)]
        )
        parts += [] if vector is None else [self.chain(vector, "world_model.encoder.vector")]
        return torch.cat(parts, -1)

    def image_error(self, state, image):
        def conv(x, weight, bias):
            if self.new:
                return F.conv2d(F.interpolate(x, scale_factor=2), weight, bias, padding="same")
            return F.conv_transpose2d(x, weight.transpose(0, 1), bias, stride=2, padding=1)

        name = "world_model.decoder.image"
        if self.new:
            h, z = self.split(state)
            groups = self.linear(h, f"{name}.projection.from_h").chunk(
                self.config.world_model.recurrent_model.blocks, -1
            )
            x = torch.cat([group.reshape(len(h), 4, 4, -1) for group in groups], -1)
            x = x + self.chain(z, f"{name}.projection.from_z").reshape(x.shape)
            return (self.chain(x, f"{name}.convs", conv).sigmoid() - image / 255).square().sum((1, 2, 3))
        x = self.project(state, f"{name}.projection").reshape(len(state), 4, 4, -1)
        return (self.chain(x, f"{name}.convs", conv) - (image / 255 - 0.5)).square().sum((1, 2, 3))

    def split(self, state):
        return state.split(
            [self.config.world_model.recurrent_model.recurrent_state_size, self.latents[0] * self.latents[1]], -1
        )

    def core(self, state, action):
        name, (h, z) = "world_model.rssm.core", self.split(state)
        if self.new:
            from_z = self.chain(self.linear(z, f"{name}.latent"), f"{name}.activate_latent")
            x = torch.cat([h, self.chain(h, f"{name}.recurrent"), from_z, self.chain(action, f"{name}.action")], -1)
            x = self.chain(self.linear(x, f"{name}.from_slices", f"{name}.from_summary"), f"{name}.activate")
            slices = self.linear(x, f"{name}.gates").chunk(self.config.world_model.recurrent_model.blocks, -1)
            reset, candidate, update = (torch.cat([s.chunk(3, -1)[i] for s in slices], -1) for i in range(3))
        else:
            x = self.chain(
                self.linear(torch.cat([z, action], -1), f"{name}.latent", f"{name}.action"), f"{name}.activate"
            )
            reset, candidate, update = self.norm(
                self.linear(torch.cat([h, x], -1), f"{name}.gates"), f"{name}.norm"
            ).chunk(3, -1)
        update = torch.sigmoid(update - 1)
        return update * torch.tanh(torch.sigmoid(reset) * candidate) + (1 - update) * h

    def mixed(self, logits):
        return 0.99 * logits.unflatten(-1, self.latents).softmax(-1) + 0.01 / self.latents[1]

    def prior(self, h):
        return self.mixed(self.chain(h, "world_model.rssm.prior_logits"))

    def posterior(self, h, embedding):
        name = "world_model.rssm.posterior"
        if self.config.world_model.decoupled_rssm:
            x = self.linear(embedding, f"{name}_from_embedding")
        else:
            x = self.linear(torch.cat([h, embedding], -1), f"{name}_from_h", f"{name}_from_embedding")
        return self.mixed(self.chain(x, f"{name}_logits"))

    def initial(self):
        if self.new:
            return torch.zeros(
                self.config.world_model.recurrent_model.recurrent_state_size + self.latents[0] * self.latents[1]
            )
        h = self.w["world_model.rssm.start.h"].tanh()
        return torch.cat([h, F.one_hot(self.prior(h).argmax(-1), self.latents[1]).flatten(1)], -1)

    def model_loss(self, batch, noise):
        """The loss, and the [T, B] states."""
        config, model = self.config, self.config.world_model
        state, states, losses = self.initial(), [], []
        for t in range(config.window):
            row = {key: value[t].float() for key, value in batch.items()}
            vectors = [value for key, value in row.items() if key.startswith("obs/") and value.ndim == 2]
            image, vector = row.get("obs/rgb"), symlog(torch.cat(vectors, -1)) if vectors else None
            first = (batch["is_first"][t] | (t == 0))[:, None]
            h = self.core(torch.where(first, self.initial(), state), torch.where(first, 0, row["action"]))
            q, p = self.posterior(h, self.encode(image, vector)), self.prior(h)
            state = torch.cat([h, sample(q, noise[t]).flatten(1)], -1)
            if t < config.replay_context:
                state = state.detach()
                continue
            error = 0 if image is None else self.image_error(state, image)
            if vector is not None:
                error = error + (self.head(state, "world_model.decoder.vector") - vector).square().sum(-1)
            goes_on = (1 - row["is_terminal"]) * (config.gamma if self.new else 1)
            for_task = state.detach() if config.detach_task_heads else state
            continues = Bernoulli(logits=self.head(for_task, "world_model.continues")[:, 0], validate_args=False)
            dynamics = kl_divergence(Categorical(q.detach()), Categorical(p)).sum(-1).clamp(min=model.kl_free_nats)
            representation = (
                kl_divergence(Categorical(q), Categorical(p.detach())).sum(-1).clamp(min=model.kl_free_nats)
            )
            loss = config.loss_scales.observation * error + config.loss_scales.reward * self.two_hot_loss(
                for_task, "world_model.reward", row["reward"]
            )
            loss = loss - continues.log_prob(goes_on) + (1.0 if self.new else 0.5) * dynamics + 0.1 * representation
            if "legal" in row:
                loss = loss - Bernoulli(logits=self.head(state, "world_model.legal")).log_prob(row["legal"]).sum(-1)
            states.append(state)
            losses.append(loss)
        return torch.stack(losses).mean(), torch.stack(states)

    # Behaviour

    def act(self, state, noise, actor="actor"):
        """The action, its log-probability, and the entropy."""
        output = self.head(state.detach(), actor)
        *all_logits, mean, spread = output.split([*self.counts, self.continuous, self.continuous], -1)
        masked = "world_model.legal.first.h.weight" in self.w
        legal = self.head(state, "world_model.legal") > 0 if masked else torch.ones(len(state), sum(self.counts)) > 0
        parts, log_prob, entropy, unimix = [], 0, 0, 0 if self.new else 0.01
        for index, (logits, allowed) in enumerate(
            zip(all_logits, legal.split(self.counts, -1) if self.counts else [], strict=True)
        ):
            allowed = allowed | ~allowed.any(-1, keepdim=True)
            probs = (1 - unimix) * torch.where(allowed, logits, -1e9).softmax(-1) + unimix * allowed / allowed.sum(
                -1, keepdim=True
            )
            parts.append(sample(probs, noise[:, index]))
            log_prob = log_prob + Categorical(probs).log_prob(parts[-1].argmax(-1))
            entropy = entropy + Categorical(probs).entropy()
        if self.continuous:
            action, log_probs, entropies = self.continuous_action(mean, spread, noise[:, len(self.counts) :])
            parts.append(action)
            log_prob, entropy = log_prob + log_probs.sum(-1), entropy + entropies.sum(-1)
        return torch.cat(parts, -1), log_prob, entropy

    def continuous_action(self, mean, spread, noise):
        normal = Normal(mean.tanh(), 0.9 * torch.sigmoid(spread + 2) + 0.1)
        drawn = normal.loc + normal.scale * noise
        return drawn / drawn.abs().clamp(min=1).detach(), normal.log_prob(drawn.detach()), normal.entropy()

    def imagine(self, state, action, noise):
        h = self.core(state, action)
        probs = self.prior(h)
        if temperature := self.config.world_model.temperature:
            logits = self.chain(h, "world_model.rssm.prior_logits").unflatten(-1, self.latents)
            probs = (logits / temperature).softmax(-1)
        return torch.cat([h, sample(probs, noise).flatten(1)], -1)

    def scaled(self, batch):
        return batch

    def task_reward(self, states, actions):
        return self.scalar(states[1:], "world_model.reward")

    def entropy_weight(self, entropies, weights):
        return self.config.actor.ent_coef

    def behaviour_losses(self, observed, batch, noise, mix):
        """The actor's loss and the critic's."""
        config, suffix = self.config, "_task" * self.config.explores
        observed = observed[-(config.imagine_from or len(observed)) :]
        batch = {key: value[-len(observed) :].float() for key, value in self.scaled(batch).items()}
        noise = noise[f"action{suffix}"], noise[f"prior{suffix}"]
        actor, [(critic, returns)] = self.imagined(observed, batch, noise, mix, "actor", {"": (self.task_reward, 1)})
        replay = self.replay_error(
            observed if self.new else observed.detach(), batch, returns[0].view_as(batch["reward"])
        )
        return actor, critic + config.loss_scales.replay_value * replay

    def imagined(self, observed, batch, noise, mix, actor, critics):
        """The actor's loss, and each critic's with its returns. `critics` has a reward and a share by prefix."""
        config, horizon, lam = self.config, self.config.horizon, self.config.lmbda
        states, steps = [observed.detach().flatten(0, 1)], []
        for action_noise, prior_noise in zip(*noise, strict=True):
            steps.append(self.act(states[-1], action_noise, actor))
            states.append(self.imagine(states[-1], steps[-1][0], prior_noise))
        actions, log_probs, entropies = map(torch.stack, zip(*steps, strict=True))
        s, gamma = torch.stack(states), 1 if self.new else config.gamma
        c = self.head(s, "world_model.continues")[..., 0]
        c = c.sigmoid().clone() if config.continue_gradient else c.detach().sigmoid()
        if not self.new:
            c = c if config.continue_as_probability else c.round()
            c[0] = 1 - batch["is_terminal"].flatten()
        w = torch.stack([gamma**t * c[: t + 1].prod(0) for t in range(horizon)]).detach()
        advantage, losses = 0, []
        for prefix, (reward, share) in critics.items():
            r, v = reward(s, actions), self.scalar(s, f"{prefix}critic")
            returns = [v[horizon]]
            for t in reversed(range(horizon)):
                returns.insert(0, r[t] + gamma * c[t + 1] * ((1 - lam) * v[t + 1] + lam * returns[0]))
            returns = torch.stack(returns[:-1])
            low, high = (1 - config.actor.moments.decay) * torch.quantile(returns.detach(), torch.tensor([0.05, 0.95]))
            advantage = advantage + share * (returns - v[:-1]) / max(1 / config.actor.moments.max, high - low)
            losses.append(((w * self.critic_error(s[:-1].detach(), returns, prefix)).mean(), returns))
        objective = mix * log_probs * advantage.detach() + (1 - mix) * advantage
        return -(w * (objective + self.entropy_weight(entropies, w) * entropies)).mean(), losses

    def critic_error(self, states, returns, prefix=""):
        slow, critic = self.scalar(states, f"{prefix}slow_critic"), f"{prefix}critic"
        return self.two_hot_loss(states, critic, returns) + self.two_hot_loss(states, critic, slow)

    def replay_error(self, states, batch, bootstrap):
        steps, columns = bootstrap.shape
        gamma, lam, total = self.config.gamma, self.config.lmbda, 0
        for b in range(columns):
            following = None  # the return of the next row, unless that row is the last of its episode or window
            for t in reversed(range(steps - 1)):
                if batch["is_first"][t + 1, b]:
                    following = None
                    continue
                ahead = bootstrap[t + 1, b] if following is None else (1 - lam) * bootstrap[t + 1, b] + lam * following
                following = batch["reward"][t + 1, b] + gamma * (1 - batch["is_terminal"][t + 1, b]) * ahead
                total = total + self.critic_error(states[t, b], following)
        return total / ((steps - 1) * columns)
