"""The options of the commands that take a checkpoint."""

from sheeprl.config.interpolation import resolve
from sheeprl.config.overrides import Overrides
from sheeprl.config.presets import Presets
from sheeprl.config.validation import S, validate
from sheeprl.errors import UserError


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
