"""What the agent sees, and the scores that are reported, are the env's own."""

import json
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import AtariPreprocessing, NormalizeObservation, NormalizeReward

import sheeprl
from sheeprl.envs.build import build_env, build_vector_env
from sheeprl.envs.codec import Codec
from tests.support import tiny
from tests.support.envs import Counter

slow = pytest.mark.slow


class Barometer(Counter):
    """Its space has Gymnasium's default of float32."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def observe(self):
        return np.array([101325 + 1e-4 * self.steps])


def test_a_float64_reading_keeps_its_digits_in_the_replay_and_the_policy():
    run = sheeprl.train(tiny.arguments(recipe="small"), env=Barometer)
    assert next(sheeprl.episodes(run))["observations"][:, 0].tolist() == [101325 + 1e-4 * n for n in range(4)]
    policy = sheeprl.load(run, greedy=True)
    values = [(policy.reset(), policy([101325 + 1e-4 * n]), policy._player.memory["x"].item())[2] for n in range(4)]
    assert values == pytest.approx([-1.3, -0.45, 0.45, 1.3], abs=0.4)


@slow
def test_an_exported_file_takes_the_dtype_that_the_env_gave_and_holds_no_path(command):
    run = sheeprl.train(tiny.arguments(recipe="small"), env=Barometer)
    for name in ("a.onnx", "a.pt2"):
        assert "observation: float64" in command(f"checkpoint_path={run}", f"out={name}", entry="export").out
        assert not any(
            str(Path(module.__file__).parent).encode() in Path(name).read_bytes() for module in (sheeprl, torch)
        )
    step, policy = torch.export.load("a.pt2").module(), sheeprl.load(run, greedy=True)
    policy(observation := np.array([101325 + 3e-4]))
    _, state = step(torch.from_numpy(observation[None]), torch.zeros(1, 32), torch.tensor([True]))
    assert state[0, 28].item() == pytest.approx(policy._player.memory["x"].item()) != 0


NORMALIZED = [*tiny.own_env("Counter", length=5), "env.wrappers=[gymnasium.wrappers.NormalizeObservation]"]


@pytest.mark.slow
def test_a_normalizer_resumes_exactly_and_is_frozen_when_loaded(interrupted):
    run = tiny.resume(interrupted(3, *NORMALIZED, "eval.every=30"))
    tiny.assert_same_run(run, tiny.train(*NORMALIZED))
    for file, ticks in ((run, 30), (run / "checkpoint/best.ckpt", 15)):
        env, seen = sheeprl.load(file).make_env(), np.arange(ticks) % 6
        assert [env.reset()[0][0] for _ in range(9)] == pytest.approx([-seen.mean() / seen.std()] * 9, abs=0.01)
    sheeprl.evaluate(run, 1, record="played")
    assert next(sheeprl.episodes("played"))["observations"][0] == pytest.approx(-1.46, abs=0.1)


def test_a_vector_envs_normalizer_is_saved_too():
    def make(num_envs):
        return gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Counter] * num_envs))

    run = sheeprl.train(tiny.arguments("env.vectorized=True"), env=make)
    assert sheeprl.load(run).make_env(make).reset(seed=0)[0] == pytest.approx(-1.3, abs=0.1)


def test_a_wrapper_that_rescales_the_returns_is_refused():
    with pytest.raises(ValueError, match=r"algo\.scale_rewards"):
        sheeprl.train(tiny.arguments(), env=lambda: NormalizeObservation(NormalizeReward(Counter())))


@pytest.mark.parametrize(
    "frame", [np.full((9, 9, 3), 0.8), torch.full((9, 9, 3), 204.0), np.full((9, 9), 0.8), np.full((9, 9, 3), 204)]
)
def test_a_rendered_frame_keeps_its_brightness_whatever_its_type(frame):
    env = type("Lit", (Counter,), {"render_mode": "rgb_array", "render": lambda _: frame})
    settings = ["env.capture_video=True", "algo.cnn_keys.encoder=[rgb]", "algo.total_steps=10"]
    run = sheeprl.train(tiny.arguments(*settings), env=env)
    video = next(av.open(str(min(run.rglob("*.mp4")))).decode(video=0)).to_ndarray(format="rgb24")
    assert abs(video.mean() - 204) < 4 and (next(sheeprl.episodes(run))["observations"]["rgb"] == 204).all()


@pytest.mark.parametrize(("high", "given"), [(255, 0.8), (1, 204.0)])
def test_an_image_on_another_scale_than_its_space_is_refused(high, given):
    codec = Codec.of(Box(0, high, (32, 32, 3)), Discrete(2), tiny.config())
    with pytest.raises(ValueError, match=f"goes from {given:g} to {given:g}"):
        codec.encode(np.full((32, 32, 3), given))


def test_an_unbounded_action_is_refused_until_it_is_given_a_range():
    space = Box(np.float32([-np.inf, 2, -1]), np.float32([np.inf, np.inf, 1]))
    with pytest.raises(ValueError, match=r"env\.action_bound"):
        Codec.of(tiny.VECTOR, space, tiny.config())
    actions = Codec.of(tiny.VECTOR, space, tiny.config("env.action_bound=50")).actions
    assert [actions.decode(np.full(3, end)).tolist() for end in (-1, 1)] == [[-50, 2, -1], [50, 52, 1]]


def atari(id="ALE/Breakout-v5", **options):
    return gym.make(f"ale_py:{id}", **options)


@slow
@pytest.mark.parametrize(
    ("make", "repeat"),
    [(atari, 4), (lambda: atari(frameskip=1), 3), (lambda: AtariPreprocessing(atari(frameskip=1), frame_skip=1), 4)],
)
def test_a_step_of_an_atari_game_is_action_repeat_frames(make, repeat):
    env = build_env(tiny.config(f"env.action_repeat={repeat}").with_factory(make))
    before = env.reset(seed=0)[1]["episode_frame_number"]
    assert env.step(0)[4]["episode_frame_number"] - before == repeat


@slow
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("env.id=ale_py:ALE/Pong-v5 env.action_repeat=2", "skips 4 frames"),
        ("env=atari env.wrapper.obs_type=ram", "obs_type"),
        ("env=atari env.wrapper.frameskip=4", "frameskip"),
        ("env=atari env.wrapper.continuous=True", "continuous"),
        ("env=retro env.wrapper.use_restricted_actions=SOME", "use_restricted_actions"),
        ("env=retro env.wrapper.colour=True", "colour"),
        ("env.id=ale_py:ALE/Pong-v5 env.vectorized=True env.wrapper.episodic_life=True", "episodic_life"),
    ],
)
def test_an_option_that_a_suite_cannot_honour_is_refused_by_name(settings, named):
    with pytest.raises(ValueError, match=named):
        tiny.train(*settings.split())


@slow
def test_batched_atari_gives_unclipped_rewards_or_is_refused():
    envs = build_vector_env(tiny.config("env.id=ale_py:ALE/MsPacman-v5", "env.vectorized=True"), 1)
    envs.reset(0)
    assert max(envs.step(np.array([3])).reward[0] for _ in range(150)) == 10
    config = tiny.config("env.vectorized=True").with_factory(lambda: gym.make_vec("ALE/Pong-v5", 1))
    with pytest.raises(ValueError, match="reward_clipping=False"):
        build_vector_env(config, 1)


@slow
def test_retro_takes_its_enums_by_name():
    with build_env(tiny.config("env=retro", "env.wrapper.use_restricted_actions=discrete")) as env:
        assert isinstance(env.action_space, Discrete)


@slow
def test_evaluations_play_whole_games_where_training_stops_at_a_lost_life():
    game = ["env=atari", "env.id=ALE/Breakout-v5", "env.wrapper.terminal_on_life_loss=True", "env.info_keys=[lives]"]
    run = tiny.train(*game, "algo.total_steps=22", "algo.run_test=True", "eval.episodes=1")
    assert json.loads(next(run.rglob("results.json")).read_text())["lives"] == [0]
