"""The options of the commands that take a checkpoint, and what --help prints."""

import textwrap
from pathlib import Path

from sheeprl.config.interpolation import resolve
from sheeprl.config.overrides import Overrides
from sheeprl.config.presets import BUILT_IN, Presets
from sheeprl.config.validation import S, validate
from sheeprl.errors import UserError

_TRAIN = """\
Train DreamerV3.
  sheeprl exp=dreamer_v3_cartpole                          learns in minutes on a laptop
  sheeprl exp=dreamer_v3_small env.id=my_module:My-v0      your own env, with nothing to tune
  sheeprl checkpoint.resume_from=<run folder>              go on exactly where a run stopped
  sheeprl -m exp=dreamer_v3_cartpole seed=0,1,2            a sweep
  sheeprl-eval checkpoint_path=<run folder>                play a checkpoint
  sheeprl-export checkpoint_path=<run folder>              write its policy to ONNX
  sheeprl-plot <run folders> --out curves.png              learning curves
Presets (exp=):
{presets}
{groups}
Flags:
  -m, --multirun      run every combination of the values that are joined by commas
  --config-dir DIR    also look for presets in DIR/exp, DIR/env, ...
  --cfg job           print the config, with every key, instead of training
Any key can be set as key=value. Each is explained in the files under {folder}"""
_COMMANDS = {
    "eval": """\
Play episodes with a trained agent, and write results.json.
  sheeprl-eval checkpoint_path=<run folder> episodes=20 greedy=True env.capture_video=True
  sheeprl-eval checkpoint_path=<run folder> scenarios=cases.yaml 'baselines=[random,my_module.rule]'""",
    "export": """\
Write a trained agent's acting step to a file that runs without this package.
  sheeprl-export checkpoint_path=<run folder> out=policy.onnx""",
}


def train_help(presets: Presets) -> str:
    described = [f"  {name:<30} {_description(file)}".rstrip() for name, file in sorted(presets.files("exp").items())]
    groups = [
        textwrap.fill(
            ", ".join(name for name in presets.files(group) if name != "default"),
            100,
            initial_indent=f"{key}= ",
            subsequent_indent="  ",
        )
        for group, key in (("algo", "algo"), ("env", "env"), ("logger", "logger@metric.logger"))
    ]
    return _TRAIN.format(presets="\n".join(described), groups="\n".join(groups), folder=BUILT_IN)


def command_help(command: str) -> str:
    options = (BUILT_IN / f"{command}_config.yaml").read_text(encoding="utf-8").partition("\n")[2].rstrip()
    return (
        f"{_COMMANDS[command]}\n\nOptions, typed as key=value, with their defaults:\n{textwrap.indent(options, '  ')}"
    )


def _description(preset: Path) -> str:
    """The comment that the file opens with."""
    lines = [
        line for line in preset.read_text(encoding="utf-8-sig", errors="replace").splitlines() if "@package" not in line
    ]
    return lines[0].lstrip("# ") if lines and lines[0].startswith("#") else ""


def options_of(command: str, schema: type[S], typed: Overrides) -> S:
    """`command` is `eval` or `export`."""
    if typed.presets:
        raise UserError(
            f"sheeprl-{command} takes no presets: the checkpoint has its config. See sheeprl-{command} --help."
        )
    tree = Presets().compose({}, f"{command}_config")
    typed.apply(tree)
    if tree["checkpoint_path"] is None:
        what = "evaluate" if command == "eval" else command
        raise UserError(f"Say what to {what}: checkpoint_path=<a .ckpt file or a run folder>")
    return validate(schema, resolve(tree))
