import pytest

from sheeprl.reporting import summary as signs
from tests.support import tiny


@pytest.fixture
def warnings_of(command, monkeypatch):
    monkeypatch.setattr(signs, "LEAST_UPDATES", 2)
    monkeypatch.setattr(signs, "_LEAST_EPISODES", 4)
    monkeypatch.setattr(signs, "_LONG_EPISODE", 15)
    return lambda *overrides, recipe="small": command(*tiny.arguments(*overrides, recipe=recipe)).err


@pytest.mark.parametrize(
    ("overrides", "sign"),
    [
        (tiny.own_env("Steady"), "Every episode so far has returned 3,"),
        (tiny.own_env("Delayed", length=1000), "Try exp=dreamer_v3_small_explore"),
        (tiny.own_env("Counter", length=1000), "No episode has ended"),
    ],
)
def test_a_run_says_once_that_its_returns_show_nothing(overrides, sign, warnings_of):
    assert warnings_of(*overrides).count(sign) == 1


def test_the_returns_before_a_resume_count(warnings_of, command):
    assert "episode" not in warnings_of(*tiny.own_env("Counter"), "root_dir=.", "run_name=a")
    same = ["env.max_episode_steps=1000", "env.wrapper.length=1000", "algo.total_steps=100"]
    assert "episode has ended" not in command("checkpoint.resume_from=logs/runs/a", *same).err


@pytest.mark.parametrize(
    ("recipe", "logged", "sign"),
    [
        ("2023", {"State/kl": 0.001}, "latents carry almost nothing"),
        ("2023", {"State/kl": 1, "State/policy_entropy": 0.5}, None),
        ("small", {"State/kl": 0.001}, None),  # its state has the vectors without the latents
        ("small", {"State/policy_entropy": 0.99}, "still uniform"),
    ],
)
def test_the_logged_curves_are_read_once_there_has_been_time_to_learn(recipe, logged, sign):
    config = tiny.config(recipe=recipe)
    watching = signs.Diagnostics(config, tiny.Codec.of(tiny.VECTOR, tiny.ACTIONS["discrete"], config), 1)
    assert [sign in line for line in watching.warnings(logged, 100, 1000)] == [True] * bool(sign)
    assert not list(watching.warnings(logged, 100, 999))


def test_the_run_says_what_it_derived_from_the_spaces_and_from_the_data(command):
    said = command(*tiny.arguments(*tiny.own_env("Steady"), recipe="small")).out
    assert "carries the vector of 1" in said and "REINFORCE over 3 steps, with about 75% of a uniform" in said
    assert "state has means of 1." in said and "rewards have a size of 0.8" in said
