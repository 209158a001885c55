"""How a run uses its machine: threads, imports, torch's settings, waiting for the device, and a GPU that is no use."""

import os
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks import gpu_check
from sheeprl import processes
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.envs.codec import Codec
from sheeprl.envs.pool import EnvPool
from sheeprl.nn import device as gpu
from sheeprl.training import collector, launch
from sheeprl.training import trainer as skipped
from sheeprl.training.machine import fit_threads, torch_settings
from tests.support import tiny

LARGE_BATCH = ["algo.per_rank_batch_size=16", "algo.per_rank_sequence_length=64"]


@pytest.mark.parametrize(
    ("typed", "observation", "parameters", "threads"),
    [
        ("auto", tiny.VECTOR, 160_000, 1),
        ("auto", tiny.VECTOR, 700_000, 4),
        ("auto", tiny.IMAGE, 160_000, 2),
        ("auto", tiny.VECTOR, 10_000_000, 6),
        ("null", tiny.VECTOR, 160_000, 6),
        ("3", tiny.VECTOR, 160_000, 3),
        ("1", tiny.VECTOR, 160_000, 1),
    ],
)
def test_threads_follow_the_size_of_the_work_unless_they_are_typed(typed, observation, parameters, threads):
    config = tiny.config(*LARGE_BATCH, f"num_threads={typed}")
    with torch_settings(config, cores=6):
        spare_core = fit_threads(config, Codec.of(observation, tiny.ACTIONS["binary"], config), parameters)
        assert torch.get_num_threads() == threads and spare_core == (typed == "auto" and threads == 1)
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize(("cores", "taken"), [(1, "1 thread\n"), (8, "1 thread and a helper\n")])
def test_a_small_run_takes_one_thread_by_default_and_a_helper_if_there_is_a_core(cores, taken, command, monkeypatch):
    monkeypatch.setattr(launch, "usable_cores", lambda: cores)
    assert taken in command("exp=dreamer_v3_small", "dry_run=True", "algo.run_test=False").out


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch has another OpenMP")
@pytest.mark.parametrize(
    ("vendor", "own", "spins"),
    [
        ("GenuineIntel", {}, "300"),
        ("AuthenticAMD", {}, "1000"),
        ("AuthenticAMD", {"GOMP_SPINCOUNT": "7"}, "7"),
        ("GenuineIntel", {"OMP_WAIT_POLICY": "active"}, None),
    ],
)
def test_the_command_lets_waiting_threads_sleep_unless_the_user_has_chosen(vendor, own, spins, command, monkeypatch):
    Path("cpuinfo").write_text(f"processor\t: 0\nvendor_id\t: {vendor}\n")
    monkeypatch.setattr(processes, "_CPU_INFO", Path("cpuinfo"))
    monkeypatch.setattr(os, "environ", own.copy())
    command("--help")
    assert os.environ.get("GOMP_SPINCOUNT") == spins


def python(code):
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, capture_output=True)


@pytest.mark.slow
def test_a_run_imports_nothing_heavy_that_it_does_not_use():
    python(f"""
        import sys, sheeprl.cli
        assert "torch" not in sys.modules  # or it would have read how its threads wait
        for arguments in {[tiny.arguments("algo.capture_graph=True", recipe=name) for name in tiny.RECIPES]}:
            sheeprl.train([f"checkpoint.resume_from={{sheeprl.train(arguments)}}", "algo.total_steps=64"])
        assert not {{"av", "onnx", "minari", "wandb", "mlflow"}} & sys.modules.keys()
    """)


@pytest.mark.parametrize("callers", [None, "matmul", "conv"])
def test_highest_precision_holds_for_convolutions_too_and_a_callers_own_comes_back(callers, request):
    backends = {"matmul": torch.backends.cuda.matmul, "conv": torch.backends.cudnn.conv}
    if own := backends.get(callers):
        request.addfinalizer(partial(setattr, own, "fp32_precision", own.fp32_precision))
        own.fp32_precision = "tf32" if callers == "matmul" else "ieee"
    before = [backend.fp32_precision for backend in backends.values()]
    with torch_settings(tiny.config("float32_matmul_precision=highest"), cores=1):
        assert [backend.fp32_precision for backend in backends.values()] == ["ieee", "ieee"]
    with torch_settings(tiny.config(), cores=1):
        assert torch.get_float32_matmul_precision() == "high"
    assert [backend.fp32_precision for backend in backends.values()] == before


@pytest.mark.parametrize(
    ("overlap", "tick"), [(True, "act train_on train_on wait step"), (False, "train_on train_on act wait step")]
)
def test_a_tick_waits_once_and_with_overlap_never_for_its_own_updates(overlap, tick, monkeypatch):
    """A device works in order, so to wait for a copy is to wait for all that was started before it."""
    events, lags = [], []

    def noting(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: events.append(name) or function(*args))

    def fetch(tensor, name="wait"):
        started, copy = events.count("train_on"), tensor.clone()
        return lambda: (lags.append(events.count("train_on") - started), events.append(name), copy.numpy())[-1]

    noting(DreamerAgent, "act"), noting(DreamerAgent, "train_on"), noting(EnvPool, "step")
    monkeypatch.setattr(collector, "fetch", fetch)
    ahead = collector.Collector.choose_ahead  # as on a GPU, where the host does not set the envs going
    monkeypatch.setattr(collector.Collector, "choose_ahead", lambda own, will_tick: ahead(own, False))
    monkeypatch.setattr(skipped, "fetch", lambda tensor: fetch(tensor, "counts"))
    noting(torch.Tensor, "item"), noting(torch.Tensor, "tolist")
    tiny.train(
        f"algo.overlap_envs={overlap}", "algo.replay_ratio=1", "algo.total_steps=30", "checkpoint.save_last=False"
    )
    assert " ".join(event for event in events if event != "counts").count(tick) == 4
    assert lags[1:] == ([2, 2] if overlap else [2, 0]) * 4 + [2]


@pytest.mark.parametrize(
    ("cuda", "driver_works", "cause"),
    [(None, False, "built without CUDA"), ("13.0", False, "driver 470.82.01"), ("13.0", True, "sm_75, sm_120")],
)
def test_a_gpu_that_torch_cannot_use_is_named_with_the_cause(cuda, driver_works, cause, monkeypatch, tmp_path, caplog):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GeForce GTX 1080, 470.82.01'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_120"])
    with pytest.raises(ValueError, match=f"{cause}.* Use key=cpu"):
        gpu.choose_device("gpu", "key")
    assert gpu.choose_device("auto", "key") == tiny.CPU and cause in caplog.text and "GTX 1080" in caplog.text

    caplog.clear()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.choose_device("auto", "key") == tiny.CPU and not caplog.text
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (12, 1))
    assert gpu.gpu_is_usable() == driver_works


@pytest.mark.parametrize(
    ("card", "built", "usable"),
    [((8, 9), "sm_86", True), ((8, 0), "sm_86", False), ((12, 0), "sm_90", False), ((12, 0), "sm_90 compute_90", True)],
)
def test_a_card_needs_kernels_of_its_generation_or_ptx(card, built, usable, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    assert gpu.gpu_is_usable() == usable


def test_the_gpu_check_fails_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"Nothing was checked: .* needs a CUDA GPU"):
        gpu_check.main([])


@pytest.mark.slow
def test_the_gpu_check_gives_a_row_for_each_check_and_fails_if_one_does(capsys):
    options = ["--accelerator", "cpu", "--modes", "graph", "--precisions", "bf16-mixed", "--tests", "no_such_file.py"]
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main([*options, *tiny.NETWORKS, "env.screen_size=32", "algo.total_steps=85"])
    timed, resumed, tests = capsys.readouterr().out.splitlines()[-3:]
    assert timed.startswith("| graph, bf16-mixed | ok |") and "ms an update" in timed
    assert resumed.startswith("| exact resume | ok |") and tests.startswith("| tests | FAILED |")


@pytest.mark.parametrize(
    ("code", "seconds", "said"),
    [
        ("import sys; print('The update is not replayed as a graph', file=sys.stderr)", 60, "as a graph"),
        ("print('so far so good'); 1 / 0", 60, "ZeroDivisionError"),
        ("while True: pass", 0.1, "out of time"),
    ],
)
def test_a_fallback_a_crash_or_a_hang_fails_its_row_of_the_gpu_check(code, seconds, said):
    passed, words = gpu_check.outcome([sys.executable, "-c", code], seconds)
    assert not passed and said in words
