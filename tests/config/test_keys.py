"""Every config key has its comment, is validated, and changes something."""

import re

import pytest
from gymnasium.spaces import Dict

from sheeprl.config.overrides import TEXT_KEYS
from sheeprl.config.presets import BUILT_IN
from sheeprl.config.tree import flatten
from sheeprl.errors import UserError
from tests.support import tiny

PASSED_ON = ("optimizer.", "wrapper.", "logger.")  # to a `_target_`, which judges them
READ_BY_THE_LOOP = (
    *("algo.name", "algo.total_steps", "algo.learning_starts", "algo.replay_ratio", "algo.per_rank_pretrain_steps"),
    *("algo.train_between_episodes", "algo.run_test", "algo.compile."),
)
OTHER_VALUES = {
    "_act": "torch.nn.Tanh",
    "cnn_keys.encoder": "[rgb]",
    "mlp_keys.encoder": "[state]",
    "_keys.decoder": "[]",
    "objective_mix": 0.5,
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
}


def keys_of(recipe):
    return flatten(tiny.config(recipe=recipe).to_tree())


def test_every_key_is_commented_where_it_gets_its_default(recipe):
    commented = {
        match[1] for file in BUILT_IN.rglob("*.yaml") for match in re.finditer(r"(\w+): .* # \w", file.read_text())
    }
    assert {key.rpartition(".")[2] for key in keys_of(recipe)} <= commented


@pytest.mark.slow
def test_every_key_refuses_a_value_of_the_wrong_kind_by_name(recipe):
    for key in keys_of(recipe):
        if not any(part in key for part in PASSED_ON) and key not in TEXT_KEYS:
            with pytest.raises(UserError, match=re.escape(key)):
                tiny.config(f"{key}=[[-1]]", recipe=recipe)


def test_every_key_is_read_by_the_code_or_by_another_key(recipe):
    code = "".join(file.read_text() for file in [*(tiny.ROOT / "sheeprl").rglob("*.py"), *BUILT_IN.rglob("*.yaml")])
    for key in keys_of(recipe):
        assert any(part in key for part in PASSED_ON) or re.search(rf"[.{{:]{key.rpartition('.')[2]}_?\b", code), key


@pytest.mark.slow
def test_every_key_of_the_agent_changes_what_it_learns(recipe):
    def learned(*overrides):
        observation = Dict(rgb=tiny.IMAGE, state=tiny.VECTOR)
        sensitive = ["algo.world_model.kl_free_nats=0", "algo.actor.moments.max=1e6"]
        agent, batch = tiny.agent_and_batch(
            *sensitive, *overrides, recipe=recipe, observation=observation, action="mixed"
        )
        for _ in range(2):
            agent.update(batch)
        return [weight.tolist() for weight in agent.networks.state_dict().values()]

    def other(key, value):
        for ending, new in OTHER_VALUES.items():
            if key.endswith(ending):
                return new
        return not value if isinstance(value, bool) else value / 2 if isinstance(value, float) else 2 * value or 1

    base = learned()
    assert learned() == base
    own = {key: value for key, value in keys_of(recipe).items() if key.startswith("algo.") and "_target_" not in key}
    tried = [f"{key}={other(key, value)}" for key, value in own.items() if not key.startswith(READ_BY_THE_LOOP)]
    assert len(tried) > 50
    assert [override for override in tried if learned(override) == base] == []
