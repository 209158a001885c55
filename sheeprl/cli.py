"""The commands. Only here do errors become exit codes."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from sheeprl import processes, scoped
from sheeprl.config import overrides
from sheeprl.config.commands import command_help, options_of, train_help
from sheeprl.config.overrides import Parser, split_arguments
from sheeprl.config.presets import Presets
from sheeprl.config.schema import EvalCommand, ExportCommand
from sheeprl.config.validation import S
from sheeprl.errors import Interrupted, RunError, UserError
from sheeprl.files import unused
from sheeprl.reporting.display import Display
from sheeprl.text import printable
from sheeprl.training.run import train_once
from sheeprl.training.setup.prepare import prepare
from sheeprl.training.sweep import sweep


def train() -> None:
    gc.set_threshold(10_000)  # importing torch makes a million objects, which Python's default scans again and again
    processes.shorten_thread_spinning()
    with _exit_codes():
        arguments = split_arguments(sys.argv[1:])
        presets = Presets(arguments.config_dir)
        if arguments.help or not arguments.overrides:
            print(printable(train_help(presets)))
        elif arguments.cfg:
            with Display(quiet=True):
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
        if options := _options("eval", EvalCommand):
            from sheeprl.evaluation.command import evaluate

            evaluate(options)


def export() -> None:
    with _exit_codes(), Display() as display, display.during("exporting"):
        if options := _options("export", ExportCommand):
            from sheeprl.export.command import export

            export(options)


def plot() -> None:
    parser = Parser(prog="sheeprl-plot", description="Learning curves or final scores, over each experiment's seeds.")
    parser.add_argument("folders", nargs="+", help="run folders, or folders that hold runs")
    parser.add_argument(
        "--out",
        type=Path,
        help="a .png, .svg or .pdf, or a .csv or .md table (default: curves.png, unless that exists)",
    )
    parser.add_argument("--x", choices=["steps", "frames", "time"], default="steps", help="(default: %(default)s)")
    parser.add_argument("--tag", help="a logged tag, such as Loss/value_loss (default: the return of each episode)")
    parser.add_argument(
        "--aggregate", action="store_true", help="a table with one row per experiment, over all its envs"
    )
    parser.add_argument(
        "--normalize", choices=["human"], help="in a table of Atari scores, 0 is random play and 1 a human"
    )
    with _exit_codes(), Display() as display, display.during("plotting"):
        arguments = parser.parse_intermixed_args()
        is_table = arguments.aggregate or arguments.normalize
        arguments.out = arguments.out or unused(Path("scores.md" if is_table else "curves.png"), "--out ")
        if arguments.out.suffix.lower() in (".csv", ".md"):
            from sheeprl.reporting.plots import write_scores

            write_scores(
                arguments.folders, arguments.out, arguments.tag, arguments.aggregate, bool(arguments.normalize)
            )
        elif is_table:
            raise UserError("--aggregate and --normalize make a table. Let --out end in .md or .csv.")
        elif arguments.out.suffix.lower() in (".png", ".svg", ".pdf"):
            from sheeprl.reporting.plots import plot_runs

            plot_runs(arguments.folders, arguments.out, arguments.x, arguments.tag)
        else:
            raise UserError(f"--out {arguments.out} must end in .png, .svg or .pdf, or for a table in .csv or .md.")
        display.say(f"Wrote {arguments.out}")


def _options(command: str, schema: type[S]) -> S | None:
    """None if help was asked for, and printed."""
    if not sys.argv[1:] or {"-h", "--help"} & set(sys.argv):
        print(command_help(command))
        return None
    return options_of(command, schema, overrides.parse(sys.argv[1:]))


@contextmanager
def _exit_codes() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for text that the terminal's encoding lacks
    with scoped.output_may_close(), scoped.working_folder_importable():
        try:
            yield
        except (UserError, RunError) as error:
            if os.environ.get("HYDRA_FULL_ERROR") == "1":
                print(printable(traceback.format_exc()), end="", file=sys.stderr)
            else:
                print(printable(str(error)), file=sys.stderr)
            sys.exit(2 if isinstance(error, UserError) else 1)
        except KeyboardInterrupt as stop:
            sys.exit(143 if isinstance(stop, Interrupted) and stop.signal_number != signal.SIGINT else 130)
