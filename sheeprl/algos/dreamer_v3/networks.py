"""All the networks of an agent: how they are built from a recipe, and how they act."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.actor import Actor
from sheeprl.algos.dreamer_v3.coarse import CoarseDecoder, CoarseEncoder, CoarseView
from sheeprl.algos.dreamer_v3.decoder import Decoder, ImageDecoder, VectorDecoder
from sheeprl.algos.dreamer_v3.encoder import Encoder, joined_images
from sheeprl.algos.dreamer_v3.exploration import Ensemble, Explorer
from sheeprl.algos.dreamer_v3.heads import LegalHead
from sheeprl.algos.dreamer_v3.imagination import Behavior
from sheeprl.algos.dreamer_v3.normalization import Rewards, RunningStatistic, ScaledRewards, StandardVectors, Vectors
from sheeprl.algos.dreamer_v3.plugins import Plugin, PluginCore, PluginEncoder, PluginLoss, seeded_generators
from sheeprl.algos.dreamer_v3.recipes import Recipe, recipe_for
from sheeprl.algos.dreamer_v3.residual import ResidualHead, ResidualWorldModel
from sheeprl.algos.dreamer_v3.rssm import RSSM, State, concatenate
from sheeprl.algos.dreamer_v3.world_model import WorldModel
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.nn.device import Tensors
from sheeprl.nn.distributions import dense
from sheeprl.seeds import derive_seed
from sheeprl.text import figure


class DreamerNetworks(nn.Module):
    """The world model and the task's actor-critic, with the ensemble, the explorer and extra losses if there are any.

    They are built on the CPU and always in this order, so that the seed alone fixes the initial weights.
    """

    def __init__(self, config: AlgoConfig, codec: Codec, seed: int = 0, to_learn: bool = True) -> None:
        super().__init__()
        recipe, losses = recipe_for(config, codec), config.plugins.losses if to_learn else {}
        with seeded_generators(derive_seed(seed, "weights"), torch.device("cpu")):
            self.world_model = model = _build_world_model(recipe, codec)
            self.ensemble = (
                Ensemble(recipe.layers, shape, model, codec.actions.size) if (shape := config.ensembles) else None
            )
            actor, critics = recipe.actor(), {"": recipe.critic(self._task_reward)}
            self.task = Behavior(actor, critics, config, recipe.behavior_weights(), "_task" * config.explores)
            self.exploration = self._build_exploration(recipe)
            self.extra_losses = nn.ModuleList(
                PluginLoss(tree, name, recipe.size, codec) for name, tree in losses.items()
            )
        self.behaviors = [module for module in (self.task, self.exploration) if isinstance(module, Behavior)]
        self.plugins = [module for module in self.modules() if isinstance(module, Plugin)]
        self.recordable = config.capture_graph and all(plugin.recordable for plugin in self.plugins)

    def weights(self) -> Tensors:
        """By the names that a checkpoint holds them under."""
        return {saved_name(name): weight for name, weight in self.state_dict().items()}

    def load_weights(self, weights: Tensors) -> None:
        names = {saved_name(name): name for name in self.state_dict()}
        wanted = [name for name in weights if self.extra_losses or not name.startswith("extra_losses.")]
        self.load_state_dict({names.get(name, name): weights[name] for name in wanted})

    def statistics(self) -> Tensors:
        """The buffers that an update changes."""
        owners = [(name, own) for name, own in self.named_modules() if isinstance(own, RunningStatistic | Plugin)]
        return {saved_name(name): buffer for prefix, owner in owners for name, buffer in owner.named_buffers(prefix)}

    def seeding_plugins(self, seed: int, *counters: int) -> AbstractContextManager[None]:
        """For a block that calls the networks. Only plug-ins draw from the global generators."""
        if not self.plugins:
            return nullcontext()
        return seeded_generators(derive_seed(seed, "plugins", *counters), next(self.parameters()).device)

    def acting_noise(self, envs: int, generator: torch.Generator) -> Tensors:
        latent = self.world_model.rssm.noise((envs,), generator)
        return {"latent": latent, "action": self.task.actor.noise((envs,), generator)}

    def initial_memory(self, envs: int) -> Tensors:
        """What an acting agent keeps between steps: the state, and the last coarse picture."""
        rssm, view = self.world_model.rssm, self.world_model.view
        sizes = {"h": rssm.size.h, "z": rssm.size.z, "x": rssm.size.x, "picture": view.size if view else 0}
        return {name: rssm.zeros(envs, size) for name, size in sizes.items() if size}

    def act(
        self, memory: Tensors, row: Tensors, noise: Tensors | None, actor: Actor | None = None
    ) -> tuple[Tensor, Tensors]:
        """With the task's actor, unless it is given another."""
        latent_noise, action_noise = (noise["latent"], noise["action"]) if noise else (None, None)
        kept = {}
        if view := self.world_model.view:
            kept["picture"] = view.picture(joined_images(row, view.fields))
            row = row | {"view": view(kept["picture"], memory["picture"], row["is_first"])}
        state = self.world_model.observe_row(State.of(memory), row, latent_noise)
        action, _ = (actor or self.task.actor).decide(state, row.get("legal"), action_noise)
        return action, {name: dense(x) for name, x in state._asdict().items() if x is not None} | kept

    def features(self, memory: Tensors) -> Tensor:
        return State.of(memory).features()

    def value(self, memory: Tensors) -> Tensor:
        return self.world_model.rewards.restored(self.task.critics[""].critic.predict(State.of(memory)))

    def imagine(
        self,
        memory: Tensors,
        legal: Tensor | None,
        actions: Tensor | None,
        horizon: int,
        generator: torch.Generator | None,
    ) -> Tensors:
        model, actor, states, taken = self.world_model, self.task.actor, [State.of(memory)], []
        for step in range(horizon):
            own, _ = actor.decide(states[-1], legal, actor.noise((1,), generator) if generator else None)
            taken.append(own if actions is None else actions[step])
            noise = model.imagination_noise((1,), generator) if generator else None
            states.append(model.imagine_step(states[-1], taken[-1], noise))
            legal = model.legal.predict(states[-1]) if model.legal else None
        future = concatenate(states[1:])
        reward, value = (
            model.rewards.restored(head.predict(future)) for head in (model.reward, self.task.critics[""].critic)
        )
        numbers = {"reward": reward, "value": value, "continue": model.continues.probability(future)}
        return model.predict(future) | numbers | {"action": torch.cat(taken)}

    def dream(self, episode: Tensors, observed: int, generator: torch.Generator) -> Tensors:
        model = self.world_model
        noise = model.imagination_noise(episode["is_first"].shape, generator)
        seen = {key: value[:observed] for key, value in model.with_view(episode).items()}
        states = [model.observe(seen, noise[:observed, :, : model.rssm.size.latents]).states]
        for action, step_noise in zip(episode["action"][observed:], noise[observed:], strict=True):
            states.append(model.imagine_step(states[-1].rows(slice(-1, None)), action, step_noise))
        return model.predict(concatenate(states))

    def describe_scales(self) -> Iterator[str]:
        """The running scales that the updates have found so far, in words."""
        vectors, rewards = self.world_model.vectors, self.world_model.rewards
        if isinstance(vectors, StandardVectors):
            sizes = [field.size for field in vectors.fields]
            means, deviations = (x.split_with_sizes(sizes) for x in vectors.mean_and_deviation())
            for field, mean, deviation in zip(vectors.fields, means, deviations, strict=True):
                if not field.counts:
                    yield f"{field.key} has means of {_span(mean)} and deviations of {_span(deviation)}"
        if isinstance(rewards, ScaledRewards):
            yield f"rewards have a size of {_span(rewards.size())}"

    def _task_reward(self, states: Sequence[State], actions: Sequence[Tensor]) -> Tensor:
        """The predicted reward, less an optional penalty where the ensemble disagrees more than usual."""
        reward = self.world_model.imagined_rewards(states, actions)
        if not self.ensemble or not self.ensemble.config.penalty:
            return reward
        return reward - self.ensemble.config.penalty * (self.ensemble.disagreement(states, actions) - 1).relu()

    def _exploration_bonus(self, states: Sequence[State], actions: Sequence[Tensor]) -> Tensor:
        assert self.ensemble is not None
        return self.task.config.intrinsic_reward_multiplier * self.ensemble.disagreement(states, actions)

    def _build_exploration(self, recipe: Recipe) -> nn.Module | None:
        """A run that fine-tunes keeps only the explorer's actor, which acts until the first update."""
        config = recipe.config
        if not config.explores:
            fine_tunes = config.player.actor_type != "task"
            return nn.ModuleDict({"actor": recipe.actor().requires_grad_(False)}) if fine_tunes else None
        rewards = {"intrinsic": self._exploration_bonus, "task": self.world_model.imagined_rewards}
        used = {name: critic for name, critic in config.critics_exploration.items() if critic.weight}
        total, actor = sum(critic.weight for critic in used.values()), recipe.actor()
        critics = {
            f"_{name}": recipe.critic(rewards[own.reward_type], own.weight / total) for name, own in used.items()
        }
        return Explorer(actor, critics, config, recipe.behavior_weights()._replace(replay=0.0), "_exploration")


def _build_world_model(recipe: Recipe, codec: Codec) -> WorldModel:
    layers, size, algo, config = recipe.layers, recipe.size, recipe.config, recipe.config.world_model
    kind: Callable[..., WorldModel] = WorldModel
    fields, decoded = codec.vectors, [field.key for field in codec.vectors if field.key in codec.decoded]
    if size.x:
        fields, decoded = tuple(sorted(fields, key=lambda field: bool(field.counts))), []
        kind = partial(
            ResidualWorldModel, ResidualHead(layers, size, config.observation_model, fields, codec.actions.size)
        )
    view = CoarseView(codec.images, algo.coarse_side) if algo.coarse_side and codec.images else None
    image_encoder = _build_image_encoder(recipe, codec, view)
    encoder = Encoder(layers, sum(field.size for field in fields), config.encoder, image_encoder)
    shape = dict(config.recurrent_model)
    units = shape.get("dense_units") or shape["hidden_size"]
    core = PluginCore(algo.plugins.core, layers, size, recipe.controls, units) if algo.plugins.core else recipe.core()
    return kind(
        (StandardVectors if algo.standardize_vectors else Vectors)(fields),
        ScaledRewards() if algo.scale_rewards else Rewards(),
        view,
        encoder,
        RSSM(layers, size, config, core, recipe.start(), encoder.size, recipe.prior_blocks, algo.unimix),
        Decoder(
            _build_image_decoder(recipe, codec, view),
            VectorDecoder(layers, size, config.observation_model, fields, decoded) if decoded else None,
            algo.loss_scales.image,
        ),
        recipe.scalar_head(config.reward_model),
        recipe.continue_head(),
        LegalHead(layers, size, config.discount_model, sum(codec.actions.counts)) if codec.mask else None,
        recipe.loss_weights(),
        algo,
    )


def _build_image_encoder(recipe: Recipe, codec: Codec, view: CoarseView | None) -> nn.Module | None:
    if plugin := recipe.config.plugins.image_encoder:
        if not codec.images:
            raise UserError(
                "algo.plugins.image_encoder is set, but no key is an image. List one in algo.cnn_keys.encoder."
            )
        return PluginEncoder(plugin, codec.images)
    if view:
        return CoarseEncoder(recipe.layers, view, recipe.config.world_model.encoder)
    return recipe.image_encoder(codec.images) if codec.images else None


def _build_image_decoder(recipe: Recipe, codec: Codec, view: CoarseView | None) -> ImageDecoder | CoarseDecoder | None:
    if not (images := [field for field in codec.images if field.key in codec.decoded]):
        return None
    if not view:
        return recipe.image_decoder(images)
    if len(images) < len(codec.images):
        raise UserError("Under algo.coarse_side all images share one view. Set algo.cnn_keys.decoder=null.")
    return CoarseDecoder(recipe.layers, recipe.size, view, recipe.config.world_model.observation_model)


def saved_name(name: str) -> str:
    """The task's networks are saved as plain `actor`, `critic` and `slow_critic`."""
    return name.removeprefix("task.value.").removeprefix("task.")


def _span(values: Tensor) -> str:
    return " to ".join(dict.fromkeys(figure(float(end)) for end in (values.min(), values.max())))
