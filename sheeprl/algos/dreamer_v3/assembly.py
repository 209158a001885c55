"""Building an agent's networks from the pieces that its recipe chooses."""

from collections.abc import Callable

import torch

from sheeprl.algos.dreamer_v3.model.decoder import Decoder
from sheeprl.algos.dreamer_v3.model.encoder import Encoder
from sheeprl.algos.dreamer_v3.model.heads import LegalHead, ScalarHead
from sheeprl.algos.dreamer_v3.model.rssm import RSSM
from sheeprl.algos.dreamer_v3.model.world_model import WorldModel
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.algos.dreamer_v3.part import Part
from sheeprl.algos.dreamer_v3.recipes import Recipe, recipe_for
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.seeds import derive_seed

# Each gives the parts that the config asks it for, under the names that their weights are saved by.
FURTHER_PARTS: tuple[Callable[[Recipe, DreamerNetworks], dict[str, Part]], ...] = ()


def build_networks(config: AlgoConfig, codec: Codec, seed: int) -> DreamerNetworks:
    """On the CPU, so that the initial weights depend on the seed alone."""
    recipe = recipe_for(config, codec.actions)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "weights"))
        model = build_world_model(recipe, codec)
        networks = DreamerNetworks(model, recipe.actor_critic(model, model.imagined_rewards))
        for build in FURTHER_PARTS:
            for name, part in build(recipe, networks).items():
                networks.add_module(name, part)
    return networks


def build_world_model(recipe: Recipe, codec: Codec) -> WorldModel:
    layers, size, config = recipe.layers, recipe.size, recipe.config.world_model
    images = [field for field in codec.images if field.key in codec.decoded]
    vectors = [field for field in codec.vectors if field.key in codec.decoded]
    encoder = Encoder(layers, codec, config.encoder, recipe.image_encoder(codec.images) if codec.images else None)
    return WorldModel(
        encoder,
        RSSM(layers, config, recipe.core(), recipe.start(), encoder.size, recipe.prior_blocks, recipe.config.unimix),
        Decoder(layers, size, vectors, config.observation_model, recipe.image_decoder(images) if images else None),
        ScalarHead(layers, size, config.reward_model, recipe.two_hot),
        recipe.continue_head(),
        LegalHead(layers, size, config.discount_model, sum(codec.actions.counts)) if codec.mask else None,
        recipe.loss_weights(),
        recipe.config,
    )
