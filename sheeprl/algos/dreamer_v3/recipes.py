"""The 2023 and 2025 recipes: the layers, loss weights and optimizers in which the two published versions differ."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from sheeprl.algos.dreamer_v3.actor import Actor, SquashedActor
from sheeprl.algos.dreamer_v3.critic import Critic, Reward
from sheeprl.algos.dreamer_v3.decoder import BlockProjection, CenteredSigmoid, ImageDecoder
from sheeprl.algos.dreamer_v3.encoder import ImageEncoder, halvings
from sheeprl.algos.dreamer_v3.heads import ContinueHead, DiscountHead, ScalarHead, StateLinear
from sheeprl.algos.dreamer_v3.imagination import BehaviorWeights
from sheeprl.algos.dreamer_v3.rssm import BlockCore, Core, DenseCore, PriorStart, StateSize, ZeroStart
from sheeprl.algos.dreamer_v3.world_model import LossWeights
from sheeprl.config.algo import Algo2023, Algo2025, AlgoConfig, Optimized, TwoHotNetwork
from sheeprl.config.targets import accepts, instantiate, locate
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import ImageField
from sheeprl.errors import UserError
from sheeprl.nn.conv import PooledConv, StridedConv, TransposedConv, UpsampledConv
from sheeprl.nn.device import Device
from sheeprl.nn.distributions import RawTwoHot, TwoHot
from sheeprl.nn.factory import LayerFactory, cut_normal, uniform
from sheeprl.nn.layers import LayerNorm, RMSNorm

_UNSUITED = {torch.optim.LBFGS: "evaluates the loss many times a step", torch.optim.SparseAdam: "takes no dense layers"}


class OptimizerSpec(NamedTuple):
    """An optimizer's settings, and the losses that it minimizes."""

    losses: list[str]  # it steps on their sum
    key: str  # of `settings` in the config
    settings: dict[str, Any]
    max_norm: float | None = None

    def build(self, parameters: list[nn.Parameter], device: Device) -> torch.optim.Optimizer:
        path = self.settings["_target_"]
        target: Any = locate(path, f"{self.key}._target_")
        if target in _UNSUITED:
            raise UserError(f"{self.key}._target_={path} cannot be used: it {_UNSUITED[target]}. Use torch.optim.Adam.")
        # The recipes set eps whichever optimizer is chosen, and the original's presets set fused.
        unused = [key for key in ("eps", "fused") if not accepts(target, key, or_any=True)]
        fast = {"fused": True, "capturable": device.is_cuda} if accepts(target, "fused") else {}
        try:
            settings = {key: value for key, value in self.settings.items() if key not in unused}
            return instantiate(settings, self.key, parameters, **{k: x for k, x in fast.items() if accepts(target, k)})
        except UserError:
            raise
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.key} is not valid: {error}.") from error


class Recipe(ABC):
    """Builds the networks that depend on the recipe."""

    base_layers: LayerFactory
    two_hot: type[TwoHot]
    prior_blocks: int
    actor_output_scale: float

    def __init__(self, config: AlgoConfig, codec: Codec) -> None:
        model, carried = config.world_model, sum(field.size for field in codec.vectors) * config.carry_vectors
        self.size = StateSize(
            model.recurrent_model.recurrent_state_size, model.stochastic_size, model.discrete_size, carried
        )
        self.config, self.actions, self.controls = config, codec.actions, codec.actions.size + carried
        self.layers = replace(self.base_layers, activation=locate(config.dense_act, "algo.dense_act"))
        self.conv_layers = replace(self.base_layers, activation=locate(config.cnn_act, "algo.cnn_act"))

    def actor(self) -> Actor:
        kind = SquashedActor if self.config.actor.squash else Actor
        return kind(self.layers, self.size, self.config.actor, self.actions, self.actor_output_scale)

    def critic(self, reward: Reward, share: float = 1.0) -> Critic:
        return Critic(self.scalar_head(self.config.critic), reward, self.config, share)

    def scalar_head(self, shape: TwoHotNetwork) -> ScalarHead:
        return ScalarHead(self.layers, self.size, shape, partial(self.two_hot, limit=self.config.two_hot_limit))

    def own_optimizer(self, loss: str) -> OptimizerSpec:
        """An optimizer for this loss alone, from the config section that the loss is named after."""
        sections = ((name, section) for name, section in self.config if isinstance(section, Optimized))
        name, section = next(pair for pair in sections if loss.startswith(pair[0].removesuffix("s")))
        return OptimizerSpec([loss], f"algo.{name}.optimizer", section.optimizer, section.clip_gradients)

    @abstractmethod
    def core(self) -> Core: ...

    @abstractmethod
    def start(self) -> nn.Module: ...

    @abstractmethod
    def image_encoder(self, fields: Sequence[ImageField]) -> ImageEncoder: ...

    @abstractmethod
    def image_decoder(self, fields: Sequence[ImageField]) -> ImageDecoder: ...

    @abstractmethod
    def continue_head(self) -> ContinueHead: ...

    @abstractmethod
    def loss_weights(self) -> LossWeights: ...

    @abstractmethod
    def behavior_weights(self) -> BehaviorWeights: ...

    @abstractmethod
    def optimizers(self, losses: Sequence[str]) -> dict[str, OptimizerSpec]:
        """Which optimizer takes which of the losses, in the order in which they step."""


class Recipe2023(Recipe):
    """Hafner et al. 2023 (arXiv 2301.04104v1)."""

    config: Algo2023
    base_layers = LayerFactory(partial(LayerNorm, eps=1e-3), nn.SiLU, False, lambda i, o: 2 / (i + o), uniform)
    prior_blocks, actor_output_scale = 1, 1.0

    def __init__(self, config: AlgoConfig, codec: Codec) -> None:
        super().__init__(config, codec)
        self.two_hot = RawTwoHot if self.config.raw_two_hot else TwoHot

    def core(self) -> Core:
        return DenseCore(self.layers, self.size, self.controls, self.config.world_model.recurrent_model.dense_units)

    def start(self) -> nn.Module:
        return PriorStart(self.size, self.config.world_model.learnable_initial_recurrent_state)

    def image_encoder(self, fields: Sequence[ImageField]) -> ImageEncoder:
        channels = self._channels(fields, self.config.world_model.encoder.cnn_channels_multiplier)
        return ImageEncoder(self.conv_layers, fields, StridedConv, channels)

    def image_decoder(self, fields: Sequence[ImageField]) -> ImageDecoder:
        channels = self._channels(fields, self.config.world_model.observation_model.cnn_channels_multiplier)[::-1]
        projection = StateLinear(self.layers, self.size, _smallest_area(fields) * channels[0], bias=True)
        return ImageDecoder(self.conv_layers, fields, projection, TransposedConv, channels)

    def continue_head(self) -> ContinueHead:
        config = self.config
        return ContinueHead(
            self.layers, self.size, config.world_model.discount_model, config.gamma, config.continue_as_probability
        )

    def loss_weights(self) -> LossWeights:
        model = self.config.world_model
        return LossWeights(
            observation=self.config.loss_scales.observation,
            reward=self.config.loss_scales.reward,
            continues=model.continue_scale_factor,
            dynamics=model.kl_regularizer * model.kl_dynamic,
            representation=model.kl_regularizer * model.kl_representation,
            free_nats=model.kl_free_nats,
        )

    def behavior_weights(self) -> BehaviorWeights:
        mix = self.config.actor.objective_mix
        reinforce = float(bool(self.actions.counts)) if mix is None else mix
        return BehaviorWeights(reinforce, policy=1.0, value=1.0, replay=self.config.loss_scales.replay_value)

    def optimizers(self, losses: Sequence[str]) -> dict[str, OptimizerSpec]:
        """One optimizer for each loss, so only its own loss trains the world model."""
        return {loss: self.own_optimizer(loss) for loss in losses}

    def _channels(self, fields: Sequence[ImageField], multiplier: int) -> list[int]:
        return [multiplier << stage for stage in range(halvings(fields[0].side))]


class Recipe2025(Recipe):
    """Hafner et al. 2025 (Nature)."""

    config: Algo2025
    base_layers = LayerFactory(partial(RMSNorm, eps=1e-4), nn.SiLU, True, lambda i, o: 1 / i, cut_normal)
    two_hot, prior_blocks, actor_output_scale = RawTwoHot, 2, 0.01

    def core(self) -> Core:
        shape = self.config.world_model.recurrent_model
        return BlockCore(self.layers, self.size, self.controls, shape.hidden_size, shape.blocks)

    def start(self) -> nn.Module:
        return ZeroStart()

    def image_encoder(self, fields: Sequence[ImageField]) -> ImageEncoder:
        channels = self._channels(fields, self.config.world_model.encoder.cnn_channels_multiplier)
        return ImageEncoder(self.conv_layers, fields, PooledConv, channels)

    def image_decoder(self, fields: Sequence[ImageField]) -> ImageDecoder:
        shape, blocks = self.config.world_model.observation_model, self.config.world_model.recurrent_model.blocks
        channels = self._channels(fields, shape.cnn_channels_multiplier)[::-1]
        if channels[0] % blocks:
            raise UserError(
                f"The decoder's {channels[0]} channels cannot be shared among {blocks} blocks. Change "
                "algo.cnn_channels_multiplier or algo.world_model.recurrent_model.blocks."
            )
        projection = BlockProjection(
            self.layers, self.size, _smallest_area(fields), channels[0], shape.dense_units, blocks
        )
        before = list(self.conv_layers.activate(channels[0]))
        return ImageDecoder(self.conv_layers, fields, projection, UpsampledConv, channels, before, [CenteredSigmoid()])

    def continue_head(self) -> ContinueHead:
        shape = self.config.world_model.discount_model
        return DiscountHead(self.layers, self.size, shape, self.config.gamma, as_probability=True)

    def loss_weights(self) -> LossWeights:
        scales = self.config.loss_scales
        return LossWeights(
            observation=scales.observation,
            reward=scales.reward,
            continues=scales.continue_,
            dynamics=scales.dynamic,
            representation=scales.representation,
            free_nats=self.config.world_model.kl_free_nats,
        )

    def behavior_weights(self) -> BehaviorWeights:
        scales = self.config.loss_scales
        return BehaviorWeights(reinforce=1.0, policy=scales.policy, value=scales.value, replay=scales.replay_value)

    def optimizers(self, losses: Sequence[str]) -> dict[str, OptimizerSpec]:
        """One optimizer for the sum of the losses, so the critic's replay loss also trains the world model."""
        own = {loss: self.own_optimizer(loss) for loss in losses if loss == "ensemble"}
        return own | {
            "all": OptimizerSpec([x for x in losses if x not in own], "algo.optimizer", self.config.optimizer)
        }

    def _channels(self, fields: Sequence[ImageField], depth: int) -> list[int]:
        return [depth * min(2 + stage, 4) for stage in range(halvings(fields[0].side))]


def recipe_for(config: AlgoConfig, codec: Codec) -> Recipe:
    return Recipe2025(config, codec) if isinstance(config, Algo2025) else Recipe2023(config, codec)


def _smallest_area(fields: Sequence[ImageField]) -> int:
    return (fields[0].side >> halvings(fields[0].side)) ** 2
