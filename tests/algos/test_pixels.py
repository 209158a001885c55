"""What the coarse view lets a small model see."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict

import sheeprl
from sheeprl.algos.dreamer_v3.rssm import State
from sheeprl.errors import UserError
from tests.support import tiny

RED, GREEN = (255, 70, 70), (40, 180, 60)  # equally bright
ORCHARD = ["env.id=examples.orchard:Orchard-v0", "env.max_episode_steps=12"]


def scenes(batch, rng):
    """A dot of 2x2 pixels, on a pattern of all colours whose brightness flickers. Also its colour and its half."""
    shape = batch["is_first"].shape
    pattern = np.random.default_rng(0).uniform(40, 160, (32, 32, 3))
    images = pattern + rng.normal(0, 12, (*shape, 32, 32, 1))
    is_red, is_right = rng.random((2, *shape)) < 0.5
    for index in np.ndindex(shape):
        y, x = rng.integers(14, 17), rng.integers(6, 9) + 16 * is_right[index]
        images[index][y : y + 2, x : x + 2] = RED if is_red[index] else GREEN
    return batch | {"obs/rgb": images.clip(0, 255).astype(np.uint8)}, np.stack([is_red, is_right], -1)


def test_a_small_coloured_dot_on_a_busy_background_reaches_the_state():
    sizes = ["algo.per_rank_batch_size=32", "algo.per_rank_sequence_length=2", "algo.world_model.stochastic_size=8"]
    agent, batch = tiny.agent_and_batch(*sizes, "algo.horizon=1", recipe="pixels", observation=tiny.IMAGE)
    rng, model = np.random.default_rng(0), agent.networks.world_model
    for _ in range(150):
        agent.train_on(scenes(batch, rng)[0])
    features, facts = [], []
    for images, own in (scenes(batch, rng) for _ in range(8)):
        noise = agent.update_noise(torch.Generator().manual_seed(0))["posterior"]
        features.append(model.observe(model.with_view(agent.device.send(images)), noise).states.z.to_dense().detach())
        facts.append(own.reshape(-1, 2))
    readout = np.linalg.lstsq(np.concatenate(features[:6]), np.concatenate(facts[:6]), rcond=1e-3)[0]
    right = (np.concatenate(features[6:]) @ readout > 0.5) == np.concatenate(facts[6:])
    assert right.mean(0).min() > 0.9


def test_the_error_grows_with_the_distance_between_two_positions():
    agent, _ = tiny.agent_and_batch("algo.coarse_side=16", recipe="pixels", observation=tiny.IMAGE)
    view = agent.networks.world_model.view

    def dots(places):
        images = np.zeros((len(places), 32, 32, 3), np.uint8)
        images[np.arange(len(places)), *np.transpose(places)] = 255
        return {
            "obs/rgb": torch.from_numpy(images).expand(2, -1, -1, -1, -1),
            "is_first": torch.ones(2, len(places)) > 0,
        }

    view.update(dots(list(np.ndindex(32, 32))), agent.ranks)
    views = view.of_batch(dots([(16, 10), (16, 16), (16, 20), (16, 24), (28, 24)]))[0]
    errors = (views[1:] - views[0]).square().sum(-1)
    assert (errors[1:] > 1.02 * errors[:-1]).all()


def test_an_update_is_unchanged_by_a_constant_background():
    results = []
    for background in (0, np.random.default_rng(1).integers(0, 128, (32, 32, 3), np.uint8)):
        agent, batch = tiny.agent_and_batch(recipe="pixels", observation=tiny.IMAGE)
        results.append(agent.train_on(batch | {"obs/rgb": batch["obs/rgb"] // 2 + background}))
    assert results[0]["Grads/world_model"] > 0
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_acting_row_by_row_reaches_the_state_that_an_update_observes():
    agent, arrays = tiny.agent_and_batch(recipe="pixels", observation=Dict(rgb=tiny.IMAGE, state=tiny.VECTOR))
    arrays["is_first"][0] = True
    agent.train_on(arrays)
    networks, batch, generator = agent.networks, agent.device.send(arrays), torch.Generator().manual_seed(0)
    memory, noises = networks.initial_memory(3), [networks.acting_noise(3, generator) for _ in range(5)]
    for step, noise in enumerate(noises):
        _, memory = networks.act(memory, {key: x[step] for key, x in batch.items()}, noise)
    model = networks.world_model
    observed = model.observe(model.with_view(batch), torch.stack([noise["latent"] for noise in noises]))
    torch.testing.assert_close(State.of(memory).features(), observed.last(1).states.features(), rtol=1e-4, atol=1e-4)


def test_a_screen_that_never_changes_is_learned_from():
    agent, batch = tiny.agent_and_batch(recipe="pixels", observation=tiny.IMAGE)
    for images in (np.full_like(batch["obs/rgb"], 7), batch["obs/rgb"]):
        assert agent.train_on(batch | {"obs/rgb": images})["Grads/skipped"] == 0


def test_images_are_decoded_together_or_not_at_all():
    with pytest.raises(UserError, match="share one view"):
        tiny.agent_and_batch("algo.cnn_keys.decoder=[a]", recipe="pixels", observation=Dict(a=tiny.IMAGE, b=tiny.IMAGE))


def test_a_run_is_loaded_and_imagines_in_colour():
    policy = sheeprl.load(tiny.train(*ORCHARD, "algo.total_steps=40", "metric.dream_every=30", recipe="pixels"))
    policy(observation := policy.make_env().reset(seed=0)[0])
    future = policy.imagine(horizon=3).observations
    assert future.shape == (3, 128, 128, 3) and future.dtype == np.uint8
    np.testing.assert_allclose(np.median(future, (0, 1, 2)), np.median(observation, (0, 1)), atol=3)


@pytest.mark.parametrize(("recipe", "named"), [("small", True), ("pixels", False)])
def test_the_small_preset_names_this_one_for_images(recipe, named):
    agent, _ = tiny.agent_and_batch(recipe=recipe, observation=tiny.IMAGE)
    assert ("exp=dreamer_v3_pixels" in " ".join(agent.describe())) == named
