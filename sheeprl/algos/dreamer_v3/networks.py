"""All the weights of an agent, and acting with them."""

import copy

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.actor import Actor
from sheeprl.algos.dreamer_v3.decoder import Decoder
from sheeprl.algos.dreamer_v3.encoder import Encoder
from sheeprl.algos.dreamer_v3.heads import LegalHead, ScalarHead
from sheeprl.algos.dreamer_v3.recipes import Recipe, recipe_for
from sheeprl.algos.dreamer_v3.rssm import RSSM
from sheeprl.algos.dreamer_v3.state import State, concatenate
from sheeprl.algos.dreamer_v3.world_model import WorldModel
from sheeprl.config.algo import AlgoConfig
from sheeprl.envs.codec import Codec
from sheeprl.nn.one_hot import OneHot
from sheeprl.nn.platform import Tensors
from sheeprl.seeds import derive_seed


class DreamerNetworks(nn.Module):
    def __init__(self, world_model: WorldModel, actor: Actor, critic: ScalarHead) -> None:
        super().__init__()
        self.world_model, self.actor, self.critic = world_model, actor, critic
        self.slow_critic = copy.deepcopy(critic).requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return self.actor.slots.device

    def latent_noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.rand(*shape, self.world_model.rssm.size.latents, generator=generator, device=self.device)

    def acting_noise(self, envs: int, generator: torch.Generator) -> Tensors:
        latent = self.latent_noise((envs,), generator)
        return {"latent": latent, "action": self.actor.noise((envs,), generator, self.device)}

    def initial_memory(self, envs: int) -> Tensors:
        size = self.world_model.rssm.size
        return {name: torch.zeros(envs, width, device=self.device) for name, width in (("h", size.h), ("z", size.z))}

    def act(self, memory: Tensors, row: Tensors, noise: Tensors | None) -> tuple[Tensor, Tensors]:
        rssm, is_first = self.world_model.rssm, row["is_first"].unsqueeze(-1)
        latent_noise, action_noise = (noise["latent"], noise["action"]) if noise else (None, None)
        state, _ = rssm.observe_step(
            State(memory["h"], OneHot(None, memory["z"])),
            rssm.core.action(row["action"] * ~is_first),
            is_first,
            rssm.start(rssm),
            rssm.posterior_from_embedding(self.world_model.encoder(row)),
            latent_noise,
        )
        action, _ = self.actor.decide(state, row.get("legal"), action_noise)
        return action, {"h": state.h, "z": state.z.to_dense(rssm.size.z)}

    def dream(self, episode: Tensors, observed: int, generator: torch.Generator) -> Tensors:
        model, noise = self.world_model, self.latent_noise(episode["is_first"].shape, generator)
        seen, _ = model.observe({key: value[:observed] for key, value in episode.items()}, noise[:observed])
        states = [seen]
        for action, step_noise in zip(episode["action"][observed:], noise[observed:], strict=True):
            states.append(model.rssm.imagine_step(states[-1].map(lambda x: x[-1:]), action, step_noise))
        return model.decoder.predict(concatenate(states))


def build_networks(config: AlgoConfig, codec: Codec, seed: int) -> DreamerNetworks:
    """On the CPU, so that the initial weights depend on the seed alone."""
    recipe = recipe_for(config, codec.actions)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "weights"))
        return DreamerNetworks(
            _build_world_model(recipe, codec),
            Actor(recipe.style, recipe.size, config.actor, codec.actions, recipe.actor_output_scale),
            ScalarHead(recipe.style, recipe.size, config.critic, recipe.two_hot),
        )


def _build_world_model(recipe: Recipe, codec: Codec) -> WorldModel:
    style, size, config = recipe.style, recipe.size, recipe.config.world_model
    images = [field for field in codec.images if field.key in codec.decoded]
    vectors = [field for field in codec.vectors if field.key in codec.decoded]
    encoder = Encoder(style, codec, config.encoder, recipe.image_encoder(codec.images) if codec.images else None)
    return WorldModel(
        encoder,
        RSSM(style, config, recipe.core(), recipe.start(), encoder.size, recipe.prior_blocks, recipe.config.unimix),
        Decoder(style, size, vectors, config.observation_model, recipe.image_decoder(images) if images else None),
        ScalarHead(style, size, config.reward_model, recipe.two_hot),
        recipe.continue_head(),
        LegalHead(style, size, config.discount_model, sum(codec.actions.counts)) if codec.mask else None,
        recipe.loss_weights(),
    )
