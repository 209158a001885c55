"""Given the same noise, the fast update has the plain one's losses and gradients."""

from contextlib import nullcontext

import pytest
import torch
from gymnasium.spaces import Dict, Discrete

from sheeprl.nn.optim import OptimizerStep
from sheeprl.nn.shortcuts import slices, switch
from tests.support import tiny
from tests.support.coarse_oracle import CoarseOracle
from tests.support.further_oracle import Further
from tests.support.oracle import Oracle
from tests.support.small_oracle import SmallOracle

BOTH = Dict(rgb=tiny.IMAGE, state=tiny.VECTOR)
LOOKUP = "algo.world_model.discrete_size=16"  # from this size on, a layer on z is a lookup
DECOUPLED = "algo.world_model.decoupled_rssm=True"
COARSE = ["algo.coarse_side=8", "algo.imagine_from=3", "algo.loss_scales.image=3", "algo.loss_scales.reward=5"]
COARSE += ["algo.world_model.temperature=0.5"]
CASES = {
    "discrete": ("2023", tiny.VECTOR, "discrete", 1, [LOOKUP]),
    "continuous": ("2023", tiny.VECTOR, "continuous", 0, [LOOKUP, "algo.mlp_layers=2"]),
    "dense latents": ("2023", BOTH, "continuous", 0, []),
    "pixels": ("2023", tiny.IMAGE, "discrete", 1, [LOOKUP]),
    "decoupled": ("2023", BOTH, "discrete", 1, [LOOKUP, DECOUPLED]),
    "blended": ("2023", tiny.VECTOR, "mixed", 0.3, [LOOKUP, "algo.actor.objective_mix=0.3"]),
    "masked": ("2023", tiny.MASKED, "mixed", 1, []),
    "free nats": ("2023", tiny.VECTOR, "discrete", 1, ["algo.world_model.kl_free_nats=1"]),
    "laptop options": (
        *("2023", tiny.VECTOR, "continuous", 0),
        ["algo.continue_as_probability=True", "algo.loss_scales={observation:7,replay_value:0.3}"],
    ),
    "small": ("small", tiny.VECTOR, "continuous", 0, ["algo.actor.entropy_half_life=3"]),
    "small, discrete": ("small", Dict(tile=Discrete(3), state=tiny.VECTOR), "discrete", 1, [LOOKUP]),
    "small, everything": (
        *("small", Dict(rgb=tiny.IMAGE, tile=Discrete(3), state=tiny.VECTOR), "mixed", 0.3),
        ["algo.actor.objective_mix=0.3", "algo.replay_context=2"],
    ),
    "coarse": ("2023", tiny.IMAGE, "continuous", 0, [*COARSE, "algo.loss_scales.replay_value=0.3"]),
    "2025 coarse": ("2025", tiny.IMAGE, "discrete", 1, COARSE),
    "2025 discrete": ("2025", tiny.VECTOR, "discrete", 1, [LOOKUP, "algo.mlp_layers=3"]),
    "2025 pixels": ("2025", BOTH, "continuous", 1, []),
    "2025 decoupled": ("2025", tiny.MASKED, "mixed", 1, [LOOKUP, DECOUPLED, "algo.replay_context=0"]),
}
SENSITIVE = [
    "algo.world_model.kl_free_nats=0.01",
    "algo.actor.ent_coef=0.1",
    "algo.actor.moments.decay=0.2",
    "algo.gamma=0.9",
]
UNCLIPPED = [f"algo.{name}.clip_gradients=null" for name in ("world_model", "actor", "critic")]


@pytest.fixture(params=["with shortcuts", pytest.param("without", marks=pytest.mark.slow)])
def shortcuts(request):
    with nullcontext() if request.param == "with shortcuts" else switch.turned_off():
        yield


@pytest.mark.parametrize("case", CASES)
def test_losses_and_every_gradient_equal_the_oracles(case, shortcuts, monkeypatch):
    recipe, observation, action, mix, overrides = CASES[case]
    overrides = SENSITIVE + overrides + (UNCLIPPED if recipe != "2025" else [])
    agent, arrays = tiny.agent_and_batch(*overrides, recipe=recipe, observation=observation, action=action)
    tame_outer_bins(agent)
    monkeypatch.setattr(slices, "IMAGE_FLOATS", 4096)  # several slices
    batch, noise = agent.device.send(arrays), agent.update_noise(torch.Generator().manual_seed(1))
    before, gradients = tiny.weights(agent)["agent"], record_gradients(agent, monkeypatch)

    metrics = agent.update(batch, noise)

    counts, continuous = {"discrete": ([3], 0), "continuous": ([], 2), "mixed": ([2, 3], 1)}[action]
    plain = SmallOracle if recipe == "small" else CoarseOracle if agent.config.coarse_side else Oracle
    model = behaviour = plain(before, agent.config, counts, continuous)
    model_loss, states = model.model_loss(batch, noise["posterior"])
    if recipe != "2025":  # imagination uses the world model after its step
        stepped = {name: x for name, x in tiny.weights(agent)["agent"].items() if name.startswith("world_model")}
        behaviour = plain(before | stepped, agent.config, counts, continuous)
    actor_loss, critic_loss = behaviour.behaviour_losses(states, batch, noise, mix)
    losses = {"world_model": model_loss, "actor": actor_loss, "critic": critic_loss}
    for tag, loss in zip(("world_model", "policy", "value"), losses.values(), strict=True):
        torch.testing.assert_close(metrics[f"Loss/{tag}_loss"], loss.detach(), rtol=1e-4, atol=1e-5)
    assert gradients.keys() == {
        name for name in before.keys() - agent.networks.statistics() if not name.startswith("slow_critic")
    }
    for name, gradient in gradients.items():
        network = name.partition(".")[0]
        loss = losses[network] if recipe != "2025" else sum(losses.values())
        weight = (model if network == "world_model" else behaviour).w[name]
        (expected,) = torch.autograd.grad(loss, weight, retain_graph=True)
        assert (gradient - expected).norm() <= 1e-3 * expected.norm() + 1e-7, name
        assert expected.norm() > 0 or case == "free nats", name


FURTHER_CASES = {
    "2023": (
        "2023 exploring",
        tiny.VECTOR,
        "continuous",
        0,
        ["algo.intrinsic_reward_multiplier=7", "algo.mlp_layers=2"],
    ),
    "2023, masked": ("2023 exploring", tiny.MASKED, "mixed", 1, [LOOKUP]),
    "2025": ("2025 exploring", BOTH, "discrete", 1, []),
    "small": ("small exploring", Dict(tile=Discrete(3), state=tiny.VECTOR), "continuous", 0, []),
    "small, images": ("small exploring", BOTH, "discrete", 1, []),
    "offline": ("offline", tiny.VECTOR, "mixed", 0.3, ["algo.actor.objective_mix=0.3", "algo.loss_scales.cloning=0.7"]),
}


@pytest.mark.parametrize("case", FURTHER_CASES)
@pytest.mark.slow
def test_the_ensemble_the_explorer_and_cloning_equal_the_oracles(case, monkeypatch):
    recipe, observation, action, mix, overrides = FURTHER_CASES[case]
    is_2025 = recipe.startswith("2025")
    overrides = [*SENSITIVE, *overrides, "algo.ensembles.clip_gradients=null", *([] if is_2025 else UNCLIPPED)]
    agent, arrays = tiny.agent_and_batch(*overrides, recipe=recipe, observation=observation, action=action, recorded=2)
    tame_outer_bins(agent)
    batch, noise = agent.device.send(arrays), agent.update_noise(torch.Generator().manual_seed(1))
    before, gradients = tiny.weights(agent)["agent"], record_gradients(agent, monkeypatch)

    agent.update(batch, noise)

    config, sizes = agent.config, {"discrete": ([3], 0), "continuous": ([], 2), "mixed": ([2, 3], 1)}[action]
    plain = type("Plain", (Further, SmallOracle if config.carry_vectors else Oracle), {})
    stepped = ("ensemble",) if is_2025 else ("ensemble", "world_model")  # before imagination
    after = {name: x for name, x in tiny.weights(agent)["agent"].items() if name.startswith(stepped)}
    model, behaviour = plain(before, config, *sizes), plain(before | after, config, *sizes)
    if is_2025:
        behaviour.w |= {name: weight for name, weight in model.w.items() if name not in after}
    model_loss, states = model.model_loss(batch, noise["posterior"])
    ensemble_loss, behaviour.usual = model.ensemble_loss(states, batch)
    losses = dict(zip(("actor", "critic"), behaviour.behaviour_losses(states, batch, noise, mix), strict=True))
    losses |= behaviour.explorer_losses(states, batch, noise, mix) if config.explores else {}
    if config.loss_scales.cloning:
        losses["actor"] = losses["actor"] + config.loss_scales.cloning * behaviour.cloning_loss(states, batch, 2)
    losses |= {"ensemble": ensemble_loss, "world_model": model_loss + (losses["critic"] if is_2025 else 0)}
    assert gradients.keys() == {
        name for name in before.keys() - agent.networks.statistics() if "slow_critic" not in name
    }
    for name, gradient in gradients.items():
        loss = next(loss for start, loss in losses.items() if name.startswith(start))
        weight = (model if name.startswith(("ensemble", "world_model")) else behaviour).w[name]
        (expected,) = torch.autograd.grad(loss, weight, retain_graph=True)
        assert (gradient - expected).norm() <= 1e-3 * expected.norm() + 1e-7, name
        assert expected.norm() > 0, name


def tame_outer_bins(agent):
    """Random logits would predict values near e^20, which drown every other term."""
    networks = agent.networks
    critics = [module for name, module in networks.named_modules() if name.endswith("critic")]
    for head in (networks.world_model.reward, *critics):
        head.rest[-1].bias.data -= 2 * torch.linspace(-20, 20, 15).abs() * (agent.config.name == "dreamer_v3_5")


def record_gradients(agent, monkeypatch):
    gradients, step = {}, OptimizerStep._step_if

    def recording(owner, taken):
        gradients.update({name: p.grad.clone() for name, p in zip(owner.names, owner.parameters, strict=True)})
        step(owner, taken)

    monkeypatch.setattr(OptimizerStep, "_step_if", recording)
    return gradients
