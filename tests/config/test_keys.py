"""Every config key has its comment, is validated, and changes something."""

import re
from fnmatch import fnmatchcase
from functools import reduce

import pytest
import yaml
from gymnasium.spaces import Dict

from sheeprl.config.overrides import TEXT_KEYS
from sheeprl.config.presets import BUILT_IN, Presets
from sheeprl.config.resume import rules
from sheeprl.config.schema import Columns
from sheeprl.config.section import Section
from sheeprl.config.tree import flatten
from sheeprl.config.validation import ONE_VALUE, REPLACED, WITHOUT_EFFECT
from sheeprl.errors import UserError
from sheeprl.reporting.display import Display
from sheeprl.runs.folder import RunLocks
from sheeprl.training.launch import launch
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny

PASSED_ON = ("optimizer.", "wrapper.", "logger.")  # to a `_target_`, which judges them
READ_BY_THE_LOOP = (
    *("algo.name", "algo.total_steps", "algo.learning_starts", "algo.replay_ratio", "algo.per_rank_pretrain_steps"),
    *("algo.train_between_episodes", "algo.run_test", "algo.compile.", "algo.capture_graph", "algo.overlap_envs"),
)
FOR_DATA_OR_EXPLORING = (
    "algo.ensembles",
    "algo.player.",
    "algo.critics_",
    "algo.intrinsic_",
    "algo.plugins.",
    "algo.loss_scales.cloning",
    "algo.actor.entropy_half_life",
)
NOT_READ_BY_A_PLAIN_RUN = {
    "trust",
    *("algo.intrinsic_reward_multiplier", "buffer.load_from_exploration"),  # for exploring
    *(
        "data.share",
        "data.accept_changes",
        "data.reward",
        "data.action_leads_to_row",
        "data.decimal",
    ),  # for recorded data
    *(f"data.columns.{name}" for name in Columns.model_fields),
    *("algo.mlp_layers", "exp_name", "env.simulator_state"),  # other keys refer to them
    *("checkpoint.resume_from", "checkpoint.refill_replay", "metric.log_level"),  # read before the launch
    *("algo.compile.mode", "env.autoreset_mode"),
    "algo.actor.entropy_half_life",  # for an entropy target
    "algo.actor.unimix",  # for discrete actions
}
OTHER_VALUES = {
    "_act": "torch.nn.Tanh",
    "cnn_keys.encoder": "[rgb]",
    "mlp_keys.encoder": "[state]",
    "_keys.decoder": "[]",
    "objective_mix": 0.5,
    "entropy_target": 0.3,
    "_half_life": 2,
    "dynamics_horizon": 2,
    "clip_gradients": 1e-3,
    "kl_free_nats": 100,
    "moments.max": 1e-30,
    "unimix": 0.2,
    "betas": "[0.5,0.5]",
    "weight_decay": 0.1,
    "eps": 0.1,
    "agc": 1e-3,
    "warmup": 5,
    "replay_value": 0.7,
    "blocks": 4,
    "coarse_side": 8,
    "imagine_from": 2,
    "temperature": 0.1,
}


def keys_of(recipe):
    return flatten(tiny.config(recipe=recipe).to_tree())


def own_keys(recipe):
    return {key for key in keys_of(recipe) if not any(part in key for part in PASSED_ON)}


def commented_keys(node, lines, prefix):
    for key, value in node.value:
        if isinstance(value, yaml.MappingNode) and value.value:
            yield from commented_keys(value, lines, f"{prefix}{key.value}.")
        elif lines[value.end_mark.line][value.end_mark.column :].startswith(" # "):
            yield prefix + key.value


def test_every_key_has_a_comment_on_its_own_line_in_its_groups_files(recipe):
    commented = set()
    for file in [BUILT_IN / "config.yaml", *(file for file in BUILT_IN.glob("*/*.yaml") if file.parent.name != "exp")]:
        text, prefix = file.read_text(), "" if file.parent == BUILT_IN else f"{file.parent.name}."
        commented |= set(commented_keys(yaml.compose(text), [*text.splitlines(), ""], prefix))
    assert own_keys(recipe) - commented == set()


def test_every_key_says_what_a_resume_may_do_with_it_and_none_is_taken_for_one_of_the_originals(recipe):
    assert own_keys(recipe) <= dict(rules(tiny.config(recipe=recipe))).keys()
    patterns = [*ONE_VALUE, *REPLACED, *WITHOUT_EFFECT, *(f"{section}.*" for section in WITHOUT_EFFECT)]
    assert [key for key in keys_of(recipe) if any(fnmatchcase(key, pattern) for pattern in patterns)] == []


@pytest.mark.slow
def test_every_key_refuses_a_value_of_the_wrong_kind_by_name(recipe):
    for key in keys_of(recipe):
        if not any(part in key for part in PASSED_ON) and key not in TEXT_KEYS:
            with pytest.raises(UserError, match=re.escape(key)):
                tiny.config(f"{key}=[[-1]]", recipe=recipe)


def test_a_run_reads_every_key_that_is_not_only_there_for_other_keys(recipe, monkeypatch):
    read, attribute = set(), Section.__getattribute__
    monkeypatch.setattr(
        Section, "__getattribute__", lambda own, name: read.add((id(own), name)) or attribute(own, name)
    )
    settings = ["eval.every=30", "eval.stop_at_return=999", "algo.cnn_keys.encoder=[rgb]", "algo.mlp_keys.encoder=[x]"]
    job = prepare(
        tiny.arguments(
            *settings, "env.id=Pendulum-v1", "env.max_episode_steps=3", "algo.total_steps=30", recipe=recipe
        ),
        Presets(),
    )
    read.clear()
    with RunLocks() as locks:
        launch(job, Display(quiet=True), locks)
    monkeypatch.undo()

    def is_read(key):
        *sections, name = re.sub("continue$", "continue_", key).split(".")
        return (id(reduce(getattr, sections, job.config)), name) in read

    read_by_2023_alone = {"algo.dynamics_horizon", "algo.continue_gradient", "checkpoint.init_parts"}
    assert {key for key in own_keys(recipe) if not is_read(key)} - read_by_2023_alone == NOT_READ_BY_A_PLAIN_RUN


@pytest.mark.slow
def test_every_key_of_the_agent_changes_what_it_learns(recipe):
    def learned(*overrides):
        observation = Dict(rgb=tiny.IMAGE, state=tiny.VECTOR)
        sensitive = ["algo.world_model.kl_free_nats=0", "algo.actor.moments.max=1e6"]
        agent, batch = tiny.agent_and_batch(
            *sensitive, *overrides, recipe=recipe, observation=observation, action="mixed"
        )
        for _ in range(2):
            agent.train_on(batch)
        return [weight.tolist() for weight in agent.networks.weights().values()]

    def other(key, value):
        for ending, new in OTHER_VALUES.items():
            if key.endswith(ending):
                return new
        return not value if isinstance(value, bool) else value / 2 if isinstance(value, float) else 2 * value or 1

    base = learned()
    assert learned() == base
    own = {key: value for key, value in keys_of(recipe).items() if key.startswith("algo.") and "_target_" not in key}
    elsewhere = (*READ_BY_THE_LOOP, *FOR_DATA_OR_EXPLORING)
    tried = [f"{key}={other(key, value)}" for key, value in own.items() if not key.startswith(elsewhere)]
    assert len(tried) > 50
    need_dynamics = ["algo.continue_gradient=True", "algo.dynamics_horizon=2"]
    need_a_target = "algo.actor.entropy_half_life=2"
    assert {override for override in tried if learned(override) == base} == {*need_dynamics}
    assert learned("algo.actor.entropy_target=0.9", need_a_target) != learned("algo.actor.entropy_target=0.9")
    if recipe == "2023":
        through = ["algo.actor.objective_mix=0", "algo.continue_as_probability=True"]
        assert all(learned(*through, override) != learned(*through) for override in need_dynamics)
