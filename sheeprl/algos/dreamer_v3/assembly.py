"""Building an agent's networks from the pieces that its recipe chooses."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from sheeprl import scoped
from sheeprl.algos.dreamer_v3 import exploration
from sheeprl.algos.dreamer_v3.behaviour.imagination import Reward
from sheeprl.algos.dreamer_v3.model.carrying import CarryingWorldModel, NextVector
from sheeprl.algos.dreamer_v3.model.decoder import Decoder, VectorDecoder
from sheeprl.algos.dreamer_v3.model.encoder import Encoder
from sheeprl.algos.dreamer_v3.model.ensemble import Ensemble
from sheeprl.algos.dreamer_v3.model.heads import LegalHead
from sheeprl.algos.dreamer_v3.model.rssm import RSSM
from sheeprl.algos.dreamer_v3.model.scales import Rewards, ScaledRewards, StandardVectors, Vectors
from sheeprl.algos.dreamer_v3.model.world_model import WorldModel
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.algos.dreamer_v3.recipes import Recipe, recipe_for
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.seeds import derive_seed

# Each gives the parts that the config asks it for, under the names that their weights are saved by.
FURTHER_PARTS: tuple[Callable[[Recipe, DreamerNetworks], dict[str, nn.Module]], ...] = (exploration.build,)


def build_networks(config: AlgoConfig, codec: Codec, seed: int) -> DreamerNetworks:
    """On the CPU, so that the initial weights depend on the seed alone."""
    recipe = recipe_for(config, codec)
    with scoped.global_generators, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "weights"))
        model = build_world_model(recipe, codec)
        ensemble = Ensemble(recipe.layers, config.ensembles, model, codec.actions.size) if config.ensembles else None
        task = recipe.actor_critic(model, task_reward(model, ensemble), "task" if config.explores else None)
        networks = DreamerNetworks(model, ensemble, task)
        for build in FURTHER_PARTS:
            for name, part in build(recipe, networks).items():
                networks.add_module(name, part)
    return networks


def task_reward(model: WorldModel, ensemble: Ensemble | None) -> Reward:
    if not ensemble or not (weight := ensemble.config.penalty):
        return model.imagined_rewards
    return lambda *steps: model.imagined_rewards(*steps) - weight * (ensemble.disagreement(*steps) - 1).relu()


def build_world_model(recipe: Recipe, codec: Codec) -> WorldModel:
    """The order in which the pieces are built fixes their initial weights."""
    layers, size, algo, config = recipe.layers, recipe.size, recipe.config, recipe.config.world_model
    kind: Callable[..., WorldModel] = WorldModel
    fields, decoded = codec.vectors, [field.key for field in codec.vectors if field.key in codec.decoded]
    if size.x:
        fields, decoded = tuple(sorted(fields, key=lambda field: bool(field.counts))), []
        kind = partial(
            CarryingWorldModel, NextVector(layers, size, config.observation_model, fields, codec.actions.size)
        )
    images = [field for field in codec.images if field.key in codec.decoded]
    image_encoder = recipe.image_encoder(codec.images) if codec.images else None
    encoder = Encoder(layers, sum(field.size for field in fields), config.encoder, image_encoder)
    return kind(
        (StandardVectors if algo.standardize_vectors else Vectors)(fields),
        ScaledRewards() if algo.scale_rewards else Rewards(),
        encoder,
        RSSM(layers, size, config, recipe.core(), recipe.start(), encoder.size, recipe.prior_blocks, algo.unimix),
        Decoder(
            recipe.image_decoder(images) if images else None,
            VectorDecoder(layers, size, config.observation_model, fields, decoded) if decoded else None,
            algo.loss_scales.image,
        ),
        recipe.scalar_head(config.reward_model),
        recipe.continue_head(),
        LegalHead(layers, size, config.discount_model, sum(codec.actions.counts)) if codec.mask else None,
        recipe.loss_weights(),
        algo,
    )
