import copy
import gc
import os
import signal
import sys
import tempfile
from multiprocessing import forkserver
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest
import torch

from benchmarks.faults import warm_context
from sheeprl import cli, processes
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.presets import Presets
from sheeprl.nn.shortcuts import recording
from tests.support import tiny
from tests.support.commands import Running

torch.set_num_threads(1)
# For `tests.support.envs` in other processes.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tiny.ROOT), os.environ.get("PYTHONPATH")]))
os.environ["XDG_DATA_HOME"] = tempfile.mkdtemp(prefix="sheeprl_tests_")  # where trust is remembered
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Outside the tests of the maths, the quick tests run only the first recipe."""
    for item in items:
        recipe = getattr(item, "callspec", None) and item.callspec.params.get("recipe")
        if recipe == "2025" and item.path.parent.name not in ("algos", "nn"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk the million objects of the imports
    gc.set_threshold(10_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("dmc") and sys.version_info >= (3, 13):
        pytest.skip("the dmc extra has no wheels for this Python")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)


@pytest.fixture(autouse=True, scope="session")
def built_in_presets_are_composed_once():
    """Composing takes longer than a tiny run."""
    compose, composed = Presets.compose, {}

    def cached(presets, choices, config_name="config"):
        if presets.folders:
            return compose(presets, choices, config_name)
        key = (config_name, *choices.items())
        composed[key] = composed.get(key) or compose(presets, choices, config_name)
        return copy.deepcopy(composed[key])

    with mock.patch.object(Presets, "compose", cached):
        yield


@pytest.fixture(params=tiny.RECIPES)
def recipe(request):
    return request.param


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    """Calls an entry point as the console script would."""

    def run(*arguments, entry="train"):
        monkeypatch.setattr(sys, "argv", ["sheeprl", *map(str, arguments)])
        capsys.readouterr()
        code = 0
        try:
            getattr(cli, entry)()
        except SystemExit as exit:
            code = exit.code
        return Ended(code, *capsys.readouterr())

    return run


@pytest.fixture
def process():
    """Starts commands as real processes."""
    started = []

    def start(arguments, **options):
        started.append(Running(arguments, **options))
        return started[-1]

    yield start
    for running in started:
        running.close()


@pytest.fixture
def warm_children(monkeypatch):
    """Ranks and env workers of runs in this process skip their imports. Those of a `process` still start afresh."""
    context = warm_context()
    forkserver.ensure_running()  # `spawn` blocks signals, and a server that it started would hand that on to every test
    monkeypatch.setattr(processes, "multiprocessing", SimpleNamespace(get_context=lambda _: context))


@pytest.fixture
def before_update(monkeypatch):
    """Calls `action(number of the update, batch)` before each update, until it is given another action."""
    update = DreamerAgent.train_on

    def install(action):
        def patched(agent, batch):
            action(agent.counters["update"] + 1, batch)
            return update(agent, batch)

        monkeypatch.setattr(DreamerAgent, "train_on", patched)

    return install


@pytest.fixture
def interrupted(before_update, tmp_path):
    """Trains until a real SIGTERM arrives during the given update, and returns the run's folder."""

    def run(update, *overrides, recipe="2023"):
        before_update(lambda number, _: number == update and signal.raise_signal(signal.SIGTERM))
        with pytest.raises(KeyboardInterrupt):
            tiny.train("root_dir=.", "run_name=interrupted", *overrides, recipe=recipe)
        before_update(lambda *_: None)
        return tmp_path / "logs/runs/interrupted/version_0"

    return run


@pytest.fixture
def recording_on(monkeypatch):
    """Tiny runs record their update and their acting step, as users' runs do."""
    monkeypatch.setattr(tiny, "SHORT_RUN", [*tiny.SHORT_RUN, "algo.capture_graph=True"])
    monkeypatch.setattr(recording, "CALLS_BEFORE_RECORDING", 3)
