import subprocess
import sys

import pytest
import torch
from gymnasium.spaces import Dict, Discrete

from sheeprl.nn.device import Device
from sheeprl.nn.distributions import RawTwoHot
from sheeprl.reporting.display import Status
from sheeprl.training.graphs import compile_agent
from tests.support import tiny

slow = pytest.mark.slow
LOOKUP = "algo.world_model.discrete_size=16"
CARTPOLE = {"observation": tiny.VECTOR, "action": "binary"}


@slow
@pytest.mark.parametrize(
    ("recipe", "observation", "action", "dtype", "overrides"),
    [
        ("2023", tiny.IMAGE, "continuous", torch.float32, [LOOKUP]),
        ("2023", tiny.MASKED, "mixed", torch.bfloat16, ["algo.world_model.decoupled_rssm=True"]),
        ("2025", Dict(rgb=tiny.IMAGE, state=tiny.VECTOR), "mixed", torch.float16, []),
        ("small", Dict(tile=Discrete(3), state=tiny.VECTOR), "continuous", torch.float32, []),
        ("small exploring", tiny.MASKED, "mixed", torch.float32, ["algo.ensembles.penalty=1"]),
    ],
)
def test_the_steps_trace_without_a_break_and_never_again_after_warm_up(recipe, observation, action, dtype, overrides):
    options = {"recipe": recipe, "observation": observation, "action": action, "device": Device(tiny.CPU, dtype)}
    (agent, batch), graphs, state = tiny.agent_and_batch(*overrides, **options), [], None
    torch.compiler.reset()
    agent.compile(
        lambda step: torch.compile(
            step, fullgraph=True, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph
        )
    )
    _, state = agent.act(state, {key: value[0] for key, value in batch.items()})
    counts = []
    for t in range(3):
        _, state = agent.act(state, {key: value[t] for key, value in batch.items()})
        agent.train_on(batch)
        counts.append(len(graphs))
    assert counts[0] >= 3 and counts == [counts[0]] * 3


@pytest.fixture
def scalar_cpp():
    """Vectorized C++ takes far longer to build."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False}):
        yield


@slow
@pytest.mark.usefixtures("scalar_cpp")
def test_compiled_and_eager_agree_and_their_checkpoints_pass_between_them(recipe, command, monkeypatch):
    if recipe != "2023":  # generating C++ takes minutes, so the others are traced and differentiated without that
        compile = torch.compile
        monkeypatch.setattr(
            torch, "compile", lambda step, mode, **options: compile(step, backend="aot_eager", **options)
        )
    (eager, batch), (compiled, _) = (tiny.agent_and_batch(LOOKUP, recipe=recipe, **CARTPOLE) for _ in range(2))
    with compile_agent(compiled, compiled.config.compile):
        for _ in range(2):
            torch.testing.assert_close(compiled.train_on(batch), eager.train_on(batch), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(tiny.weights(compiled), tiny.weights(eager), rtol=1e-3, atol=1e-4)

    phases, advance = set(), Status.advance
    monkeypatch.setattr(Status, "advance", lambda status, *args: phases.add(status.phase) or advance(status, *args))
    run = tiny.train(LOOKUP, "algo.total_steps=30", recipe=recipe)
    for total, enabled in ((40, True), (50, False)):
        ended = command(f"checkpoint.resume_from={run}", f"algo.total_steps={total}", f"algo.compile.enabled={enabled}")
        assert (ended.code, ended.err) == (0, "")
        assert command(f"checkpoint_path={run}", "episodes=1", entry="evaluate").code == 0
    assert phases == {"starting", "prefill", "compiling", "training"}
    assert tiny.last_checkpoint(run)["updates"] == 7


@slow
def test_an_untrained_two_hot_head_predicts_exactly_zero_when_compiled():
    assert not torch.compile(RawTwoHot(255).mean, fullgraph=True)(torch.zeros(8, 255)).any()


@slow
def test_without_a_compiler_the_run_warns_and_goes_on_eagerly(monkeypatch, tmp_path):
    """In a fresh interpreter, as torch reads CXX when it is imported."""
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    arguments = tiny.arguments("algo.compile.enabled=True", "algo.compile.mode=reduce-overhead")
    ended = subprocess.run([sys.executable, "-m", "sheeprl", *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("goes on eagerly") == ended.stderr.count("not replayed as a graph") == 1
    assert "eagerly: No working C++ compiler" in ended.stderr
