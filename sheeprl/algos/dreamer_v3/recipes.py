"""The parts that each published recipe is assembled from. Nothing else in the package tells them apart."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import nn

from sheeprl.algos.dreamer_v3.cores import BlockCore, Core, DenseCore
from sheeprl.algos.dreamer_v3.decoder import BlockProjection, CentredSigmoid, ImageDecoder
from sheeprl.algos.dreamer_v3.encoder import ImageEncoder
from sheeprl.algos.dreamer_v3.heads import ContinueHead, DiscountHead
from sheeprl.algos.dreamer_v3.observations import halvings
from sheeprl.algos.dreamer_v3.rssm import PriorStart, ZeroStart, state_size
from sheeprl.algos.dreamer_v3.state import StateLinear
from sheeprl.algos.dreamer_v3.steps import JointStep, SeparateSteps
from sheeprl.algos.dreamer_v3.world_model import LossWeights
from sheeprl.config.algo import Algo2023, Algo2025, AlgoConfig
from sheeprl.config.targets import locate
from sheeprl.envs.actions import ActionCodec
from sheeprl.envs.fields import ImageField
from sheeprl.errors import UserError
from sheeprl.nn.conv import PooledConv, StridedConv, TransposedConv, UpsampledConv
from sheeprl.nn.norms import LayerNorm, RMSNorm
from sheeprl.nn.platform import Platform
from sheeprl.nn.style import Style, cut_normal, uniform
from sheeprl.nn.two_hot import RawTwoHot, TwoHot


class Recipe(ABC):
    base_style: Style
    two_hot: type[TwoHot]
    prior_blocks: int
    actor_output_scale: float

    def __init__(self, config: AlgoConfig, actions: ActionCodec) -> None:
        self.config, self.actions, self.size = config, actions, state_size(config.world_model)
        self.style = replace(self.base_style, activation=locate(config.dense_act, "algo.dense_act"))
        self.conv_style = replace(self.base_style, activation=locate(config.cnn_act, "algo.cnn_act"))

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
    def objective_mix(self) -> float: ...

    @abstractmethod
    def steps(self, modules: dict[str, nn.Module], platform: Platform) -> SeparateSteps | JointStep: ...


class Recipe2023(Recipe):
    config: Algo2023
    base_style = Style(partial(LayerNorm, eps=1e-3), nn.SiLU, False, lambda i, o: 2 / (i + o), uniform)
    two_hot, prior_blocks, actor_output_scale = TwoHot, 1, 1.0

    def core(self) -> Core:
        return DenseCore(self.style, self.size, self.actions.size, self.config.world_model.recurrent_model.dense_units)

    def start(self) -> nn.Module:
        return PriorStart(self.size, self.config.world_model.learnable_initial_recurrent_state)

    def image_encoder(self, fields: Sequence[ImageField]) -> ImageEncoder:
        channels = self._channels(fields, self.config.world_model.encoder.cnn_channels_multiplier)
        return ImageEncoder(self.conv_style, fields, StridedConv, channels)

    def image_decoder(self, fields: Sequence[ImageField]) -> ImageDecoder:
        channels = self._channels(fields, self.config.world_model.observation_model.cnn_channels_multiplier)[::-1]
        projection = StateLinear(self.style, self.size, _smallest_area(fields) * channels[0], bias=True)
        return ImageDecoder(self.conv_style, fields, projection, TransposedConv, channels)

    def continue_head(self) -> ContinueHead:
        config = self.config
        return ContinueHead(
            self.style, self.size, config.world_model.discount_model, config.gamma, config.continue_as_probability
        )

    def loss_weights(self) -> LossWeights:
        model = self.config.world_model
        return LossWeights(
            observation=self.config.loss_scales.observation,
            reward=1.0,
            continues=model.continue_scale_factor,
            dynamics=model.kl_regularizer * model.kl_dynamic,
            representation=model.kl_regularizer * model.kl_representation,
            free_nats=model.kl_free_nats,
        )

    def objective_mix(self) -> float:
        mix = self.config.actor.objective_mix
        return float(bool(self.actions.counts)) if mix is None else mix

    def steps(self, modules: dict[str, nn.Module], platform: Platform) -> SeparateSteps:
        return SeparateSteps(modules, self.config, platform, shares_graph=self.objective_mix() < 1)

    def _channels(self, fields: Sequence[ImageField], multiplier: int) -> list[int]:
        return [multiplier << stage for stage in range(halvings(fields[0].side))]


class Recipe2025(Recipe):
    config: Algo2025
    base_style = Style(partial(RMSNorm, eps=1e-4), nn.SiLU, True, lambda i, o: 1 / i, cut_normal)
    two_hot, prior_blocks, actor_output_scale = RawTwoHot, 2, 0.01

    def core(self) -> Core:
        shape = self.config.world_model.recurrent_model
        return BlockCore(self.style, self.size, self.actions.size, shape.hidden_size, shape.blocks)

    def start(self) -> nn.Module:
        return ZeroStart()

    def image_encoder(self, fields: Sequence[ImageField]) -> ImageEncoder:
        channels = self._channels(fields, self.config.world_model.encoder.cnn_channels_multiplier)
        return ImageEncoder(self.conv_style, fields, PooledConv, channels)

    def image_decoder(self, fields: Sequence[ImageField]) -> ImageDecoder:
        shape, blocks = self.config.world_model.observation_model, self.config.world_model.recurrent_model.blocks
        channels = self._channels(fields, shape.cnn_channels_multiplier)[::-1]
        if channels[0] % blocks:
            raise UserError(
                f"The decoder's {channels[0]} channels cannot be shared among {blocks} blocks. Change "
                "algo.cnn_channels_multiplier or algo.world_model.recurrent_model.blocks."
            )
        projection = BlockProjection(
            self.style, self.size, _smallest_area(fields), channels[0], shape.dense_units, blocks
        )
        before = list(self.conv_style.activate(channels[0]))
        return ImageDecoder(self.conv_style, fields, projection, UpsampledConv, channels, before, [CentredSigmoid()])

    def continue_head(self) -> ContinueHead:
        shape = self.config.world_model.discount_model
        return DiscountHead(self.style, self.size, shape, self.config.gamma, as_probability=True)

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

    def objective_mix(self) -> float:
        return 1.0

    def steps(self, modules: dict[str, nn.Module], platform: Platform) -> JointStep:
        return JointStep(modules, self.config, platform)

    def _channels(self, fields: Sequence[ImageField], depth: int) -> list[int]:
        return [depth * min(2 + stage, 4) for stage in range(halvings(fields[0].side))]


def recipe_for(config: AlgoConfig, actions: ActionCodec) -> Recipe:
    return Recipe2025(config, actions) if isinstance(config, Algo2025) else Recipe2023(config, actions)


def _smallest_area(fields: Sequence[ImageField]) -> int:
    return (fields[0].side >> halvings(fields[0].side)) ** 2
