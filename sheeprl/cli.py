"""The three commands. Only here do errors become exit codes."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from sheeprl import scoped
from sheeprl.config import overrides
from sheeprl.config.arguments import Parser, split_arguments
from sheeprl.config.help import evaluate_help, train_help
from sheeprl.config.interpolation import resolve
from sheeprl.config.presets import Presets
from sheeprl.config.schema import EvalCommand
from sheeprl.config.validation import validate
from sheeprl.errors import Interrupted, RunError, UserError
from sheeprl.reporting.display import Display
from sheeprl.training.planning.prepare import prepare
from sheeprl.training.run import train_once
from sheeprl.training.sweep import sweep


def train() -> None:
    gc.set_threshold(10_000)  # importing torch makes a million objects, which Python's default scans again and again
    with _exit_codes():
        arguments = split_arguments(sys.argv[1:])
        presets = Presets(arguments.config_dir)
        if arguments.help or not arguments.overrides:
            print(train_help(presets))
        elif arguments.cfg:
            config = prepare(arguments.overrides, presets).config
            print(
                yaml.safe_dump(config.to_tree(), sort_keys=False, allow_unicode=sys.stdout.encoding == "utf-8"), end=""
            )
        elif arguments.multirun:
            sweep(arguments.overrides, presets)
        else:
            train_once(arguments.overrides, arguments.config_dir)


def evaluate() -> None:
    with _exit_codes():
        if not sys.argv[1:] or {"-h", "--help"} & set(sys.argv):
            print(evaluate_help())
            return
        tree = Presets().compose({}, "eval_config")
        typed = overrides.parse(sys.argv[1:])
        if typed.presets:
            raise UserError("sheeprl-eval takes no presets: the checkpoint has its config. See sheeprl-eval --help.")
        typed.apply(tree)
        if tree["checkpoint_path"] is None:
            raise UserError("Say what to evaluate: checkpoint_path=<a .ckpt file or a run folder>")
        with Display() as display:
            options = validate(EvalCommand, resolve(tree))
            from sheeprl.evaluation.command import evaluate

            evaluate(options, display)


def plot() -> None:
    parser = Parser(
        prog="sheeprl-plot", description="Learning curves. Seeds of one experiment become a mean and a band."
    )
    parser.add_argument("folders", nargs="+", help="run folders, or folders that hold runs")
    parser.add_argument("--out", default="curves.png", help="a .png or .svg file (default: %(default)s)")
    parser.add_argument("--x", choices=["steps", "frames", "time"], default="steps", help="(default: %(default)s)")
    parser.add_argument("--tag", help="a logged tag, such as Loss/value_loss (default: the return of each episode)")
    with _exit_codes():
        arguments = parser.parse_intermixed_args()
        from sheeprl.reporting.plots import plot_runs

        with Display():
            plot_runs(arguments.folders, arguments.out, arguments.x, arguments.tag)


@contextmanager
def _exit_codes() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for text that the terminal's encoding lacks
    with scoped.output_may_close(), scoped.working_folder_importable():
        try:
            yield
        except (UserError, RunError) as error:
            if os.environ.get("HYDRA_FULL_ERROR") == "1":
                traceback.print_exc()
            else:
                print(error, file=sys.stderr)
            sys.exit(2 if isinstance(error, UserError) else 1)
        except KeyboardInterrupt as stop:
            sys.exit(143 if isinstance(stop, Interrupted) and stop.signal_number != signal.SIGINT else 130)
