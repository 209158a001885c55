import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sheeprl.config.presets import Presets
from sheeprl.errors import UserError
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny

PRESET = """\
# @package _global_
# Réglages à moi
defaults:
  - dreamer_v3
  - override /env: gym
  - _self_
algo:
  total_steps: 1e6
  actor:
    optimizer:
      lr: 1e-4
buffer:
  size: 500_000
"""


def config_of(*arguments, folders=()):
    return prepare(arguments, Presets(folders)).config


def save_preset(content, name="mine", suffix=".yaml"):
    file = Path("my [configs] é") / "exp" / f"{name}{suffix}"
    file.parent.mkdir(parents=True)
    file.write_bytes(content)
    return [str(file.parents[1])]


@pytest.mark.parametrize("section", ["env:\n  id:Acrobot-v1", "env:\n  id:\xa0Acrobot-v1", "env:"])
def test_a_section_that_holds_no_keys_is_named(section):
    folders = save_preset(f"defaults: [dreamer_v3_small, _self_]\n{section}\n".encode())
    with pytest.raises(UserError, match=r"^env must hold keys.*space after each colon"):
        config_of("exp=mine", folders=folders)


def test_the_shares_of_a_batch_may_fill_it_and_no_more():
    assert config_of("exp=dreamer_v3_pixels", "buffer.recent_share=0.8").buffer.reward_share == 0.2
    with pytest.raises(UserError, match="recent_share and reward_share must add up to at most 1"):
        config_of("exp=dreamer_v3_pixels", "buffer.recent_share=0.9")


@pytest.mark.parametrize(
    "choice",
    [f"{group}={name}" for group in ("exp", "algo", "env") for name in Presets().files(group) if name != "default"],
)
@pytest.mark.slow
def test_every_preset_is_valid(choice):
    needs = {
        "exp=dreamer_v3_offline": "data.source=data",
        "exp=p2e_dv3_finetuning": "checkpoint.exploration_ckpt_path=null",
    }
    assert config_of("exp=dreamer_v3", choice, needs.get(choice, "seed=0")).algo.total_steps > 0


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("XS", (256, 1, 256, 24)),
        ("S", (512, 2, 512, 32)),
        ("M", (640, 3, 1024, 48)),
        ("L", (768, 4, 2048, 64)),
        ("XL", (1024, 5, 4096, 96)),
    ],
)
def test_the_2023_sizes_are_the_papers(size, expected):
    model = config_of("exp=dreamer_v3", f"algo=dreamer_v3_{size}").algo.world_model
    recurrent, decoder = model.recurrent_model.recurrent_state_size, model.observation_model
    assert (
        model.transition_model.hidden_size,
        decoder.mlp_layers,
        recurrent,
        decoder.cnn_channels_multiplier,
    ) == expected


@pytest.mark.parametrize("line", (Path(__file__).parent / "original_commands.txt").read_text().splitlines()[1:])
def test_the_originals_command_lines_compose(line):
    arguments = [word for word in shlex.split(line) if "=" in word]
    assert config_of(*arguments).algo.name == "dreamer_v3"


@pytest.mark.parametrize(
    "content",
    [
        PRESET.encode(),
        PRESET.replace("\n", "\r\n").encode(),
        PRESET.encode("utf-8-sig"),
        PRESET.partition("\n")[2].encode(),
        PRESET.replace("  - _self_", "  - override /model_manager: dreamer_v3\n  - _self_").encode(),
    ],
    ids=["plain", "crlf", "byte-order mark", "no package line", "the original's model manager"],
)
def test_a_preset_works_as_people_save_it(content):
    config = config_of("exp=mine", folders=save_preset(content))
    assert (config.algo.total_steps, config.buffer.size, config.env.id) == (1_000_000, 500_000, "CartPole-v1")
    assert config.algo.actor.optimizer["lr"] == 1e-4


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (PRESET.encode("latin-1"), "mine", "mine.yaml is not UTF-8"),
        (PRESET.encode("utf-16"), "mine", "mine.yaml is not UTF-8"),
        (PRESET.replace("  size", "\tsize").encode(), "mine", "mine.yaml is not valid YAML"),
        (b"", "mine", "mine.yaml sets nothing"),
        (b"\xef\xbb\xbf# @package _global_\r\n---\r\n", "mine", "mine.yaml sets nothing"),
        (PRESET.encode(), "dreamer_v3_cartpole", "name of a built-in preset"),
        (PRESET.replace("total_steps", "total_step").encode(), "mine", "Did you mean algo.total_steps"),
    ],
)
def test_a_preset_that_cannot_work_is_named(content, name, message):
    with pytest.raises(UserError, match=message):
        config_of(f"exp={name}", folders=save_preset(content, name))


@pytest.mark.parametrize("suffix", [".yml", ".YAML", ".yaml.txt"])
@pytest.mark.parametrize("typed", ["mine", "mine{suffix}"])
def test_a_preset_with_another_ending_is_named_with_the_one_it_needs(suffix, typed):
    with pytest.raises(UserError, match=f"Rename .*mine{suffix} to mine.yaml"):
        config_of(f"exp={typed.format(suffix=suffix)}", folders=save_preset(PRESET.encode(), suffix=suffix))


def test_the_config_is_printed_as_yaml_of_the_same_values_in_an_ascii_locale():
    (folder,) = save_preset(f"{PRESET}exp_name: réglages 实验\n".encode())
    Path(folder).rename("mine")
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "sheeprl", "--config-dir", "mine", "exp=mine", "--cfg", "job"]
    printed = subprocess.run(command, env=ascii_locale, capture_output=True, check=True).stdout
    assert yaml.safe_load(printed)["exp_name"] == "réglages 实验"


@pytest.mark.filterwarnings("error")
def test_presets_are_found_through_the_search_path(monkeypatch):
    (folder,) = save_preset(PRESET.encode())
    monkeypatch.setenv("SHEEPRL_SEARCH_PATH", f"file://{folder};pkg://sheeprl.configs")
    assert config_of("exp=mine").buffer.size == 500_000


def test_the_originals_other_keys_are_noticed_accepted_or_refused(caplog):
    accepted = ["algo.hafner_initialization=True", "+distribution.type=auto", "algo.actor.layer_norm.kw.eps=1e-3"]
    accepted += [
        "algo.actor.cls=sheeprl.algos.dreamer_v3.agent.Actor",
        "buffer.memmap_dir=null",
        "model_manager.name=${not.here}",
    ]
    assert tiny.config("run_name=a", *accepted, "env.frame_stack=4") == tiny.config("run_name=a")
    assert [message.split()[0] for message in caplog.messages] == ["env.frame_stack", "model_manager"]
    for typed, message in [
        ("env.mask_velocities=True", "set it to False"),
        ("+algo.train_every=4", "Use algo.replay_ratio"),
    ]:
        with pytest.raises(UserError, match=message):
            tiny.config(typed)


@pytest.mark.parametrize("name", ["env/gym", "env/default", "algo/default"])
def test_an_edited_copy_of_a_built_in_preset_is_refused_wherever_a_defaults_list_reaches_it(name):
    copy = Path(f"mine/{name}.yaml")
    copy.parent.mkdir(parents=True)
    copy.write_text((tiny.ROOT / f"configs/{name}.yaml").read_text() + "# a comment changes nothing\n")
    assert prepare(["exp=dreamer_v3_small"], Presets(["mine"])).config.env.id == "CartPole-v1"
    copy.write_text(copy.read_text() + "edited: True\n")
    with pytest.raises(ValueError, match=f"mine/{name}.yaml has the name of a built-in"):
        prepare(["exp=dreamer_v3_small"], Presets(["mine"]))
