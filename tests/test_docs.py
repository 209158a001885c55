"""Every command and snippet in the manual runs, or composes where it would take long."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest
from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra.core.plugins import Plugins

import sheeprl
from sheeprl.config.overrides import split_arguments
from sheeprl.config.presets import Presets
from sheeprl.training import sweep
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny

pytestmark = pytest.mark.slow

PAGES = [tiny.ROOT / "README.md", *sorted((tiny.ROOT / "howto").glob("*.md"))]
BY_PAGE = {page.name: re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.S) for page in PAGES}
IN_ORDER = BY_PAGE.pop("recorded_data.md")
BLOCKS = [block for blocks in BY_PAGE.values() for block in blocks]
ENTRIES = {"sheeprl": "train", "sheeprl-eval": "evaluate", "sheeprl-plot": "plot", "sheeprl-export": "export"}
COMMANDS = {line for kind, text in BLOCKS if kind == "sh" for line in text.splitlines() if not line.startswith("#")}
EXAMPLE = tiny.ROOT / "examples/custom_env"


@pytest.fixture(scope="session")
def make_my_run(tmp_path_factory):
    run = cache(lambda: tiny.train(f"log_root={tmp_path_factory.mktemp('runs')}"))
    return lambda: [shutil.copytree(run(), place) for place in ("my_run", "logs/runs/a/version_0")]


def check_training(words, command, monkeypatch):
    arguments = split_arguments(words)
    if "my_configs" in words:
        Path("my_configs/exp").mkdir(parents=True)
        Path("my_configs/exp/acrobot.yaml").write_text(next(text for kind, text in BLOCKS if "defaults:" in text))
    if "my_explored_run" in " ".join(words):
        shutil.move(tiny.train("env.id=MountainCar-v0", "dry_run=True", recipe="2023 exploring"), "my_explored_run")
    if "maze" in " ".join(words):
        monkeypatch.chdir(EXAMPLE)
    if plugged := "my_nets" in " ".join(words) or "algo.plugins" in " ".join(words):
        monkeypatch.syspath_prepend(EXAMPLE.with_name("plugins"))
    if arguments.multirun:
        jobs = []
        monkeypatch.setattr(sweep, "train_once", lambda overrides, _, note: jobs.append(prepare(overrides, Presets())))
        if "hydra/launcher=submitit_slurm" in words:  # composed for Slurm, and run here
            monkeypatch.setattr(Plugins, "instantiate_launcher", launch_here)
        assert command(*words).code == 0 and len({job.config.run_name for job in jobs}) >= 3
    elif plugged or any(word.startswith(("env.vectorized", "env.wrappers")) for word in words):
        pytest.importorskip("envpool" if "envpool" in " ".join(words) else "sheeprl")
        assert command(*words, "dry_run=True").code == 0
    else:
        assert command(*words, "--cfg", "job").code == 0


def launch_here(_, **setup):
    launcher = BasicLauncher()
    launcher.setup(**setup)
    return launcher


@pytest.mark.parametrize("line", sorted(COMMANDS))
def test_each_command_works(line, command, monkeypatch, make_my_run):
    line = re.sub(r"^([A-Z_]+=\S+ )*(srun |\.venv[/\\]\w+[/\\])?", "", line).replace("python sheeprl.py", "sheeprl")
    program, *words = shlex.split(line, comments=True)
    if "my_run" in line or program == "sheeprl-plot":
        make_my_run()
    if "cases.yaml" in line:
        Path("cases.yaml").write_text(next(text for kind, text in BLOCKS if "reset_options" in text))
        Path("my_module.py").write_text("def rule(observation):\n    return int(observation[2] > 0)\n")
        shutil.copytree("my_run", "other_run")
    if program == "sheeprl":
        check_training(words, command, monkeypatch)
    elif entry := ENTRIES.get(program):
        assert command(*words, entry=entry).code == 0
    elif program == "make":
        subprocess.run(["make", "--dry-run", *words], cwd=tiny.ROOT, check=True, capture_output=True)
    elif program == "pip":
        extras = tomllib.loads((tiny.ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"\w+", words[-1])) <= extras.keys() and words[-1].startswith(".")
    elif words[:2] == ["-m", "venv"]:
        assert words[2] in (tiny.ROOT / "Makefile").read_text()
    else:
        assert [program, words[0]] == ["python", "-m"]
        source = (
            Path(importlib.util.find_spec(words[1]).origin).read_text()
            + (tiny.ROOT / "benchmarks/solve.py").read_text()
        )
        assert all(f'"{word}"' in source for word in words if word.startswith("--"))


@pytest.mark.parametrize("snippet", [text for kind, text in BLOCKS if kind == "python"], ids=lambda _: "")
def test_each_python_snippet_runs(snippet, monkeypatch, make_my_run):
    make_my_run()
    train, names = sheeprl.train, {}
    monkeypatch.setattr(sheeprl, "train", lambda settings, **more: train(settings | {"dry_run": True}, **more))
    exec(snippet, names)
    assert callable(names["policy"])


@pytest.mark.slow
def test_the_page_on_recorded_data_leads_from_logs_to_a_policy(command, make_my_run, monkeypatch, capsys):
    make_my_run()
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    for kind, text in IN_ORDER:
        if kind == "python":
            exec(text, {})
        for program, *words in map(shlex.split, text.splitlines() if kind == "sh" and "benchmarks" not in text else []):
            short = ["algo.total_steps=4", "algo.run_test=False"] * (program == "sheeprl")
            assert command(*words, *short, entry=ENTRIES[program]).code == 0
    assert capsys.readouterr().out.count("(201, 3)") == 10
    assert tiny.last_checkpoint(Path("logs/runs/from_logs/version_0"))["updates"] == 4


@pytest.mark.parametrize("name", sorted(file.stem for file in (tiny.ROOT / "benchmarks").glob("[!_]*.py")))
def test_each_benchmark_can_be_imported_and_says_what_it_is_for(name):
    if name == "baselines":
        pytest.importorskip("stable_baselines3")
    assert importlib.import_module(f"benchmarks.{name}").__doc__


def test_every_block_is_of_a_kind_that_is_checked_and_every_link_leads_somewhere():
    assert [kind for kind, _ in BLOCKS if kind not in ("sh", "bash", "python", "text")] == ["yaml"] * 2
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)


def test_the_examples_train_on_their_own_env_and_play_it():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    train = [Path(sys.executable).with_name("sheeprl"), "exp=maze", "--config-dir", "configs", "algo.total_steps=540"]
    assert subprocess.run([*train, "num_threads=1", "root_dir=.", "run_name=a"], capture_output=True).stderr == b""
    play = [sys.executable, tiny.ROOT / "examples/play.py", "logs/runs/a"]
    steps = re.search(r"in (\d+) steps", subprocess.run(play, capture_output=True, text=True, check=True).stdout)[1]
    assert len(list(Path("frames").glob("*.png"))) == int(steps) > 0
