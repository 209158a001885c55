"""The update as a GPU needs it, checked without one; and on one, where there is one."""

import gc
import re
import sys
from collections import Counter
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sheeprl
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.presets import Presets
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts import switch
from sheeprl.training.graphs import capture_on_cuda, compile_agent
from sheeprl.training.setup.prepare import prepare
from tests.support import tiny

EVERYTHING = Dict(rgb=tiny.IMAGE, state=tiny.VECTOR, action_mask=MultiBinary(5))


@pytest.fixture(autouse=True)
def fused_adam_on_meta(monkeypatch):
    """Torch has the kernel, but lists no such device for it."""
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.on_the_host = Counter(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.calls[operator] += 1
        if any(isinstance(x, torch.Tensor) and not x.is_meta for x in tree_leaves((args, kwargs, result))):
            self.on_the_host.add(operator)
        return result


@pytest.mark.parametrize(
    ("recipe", "observation", "action", "most_calls"),
    [
        ("2023", EVERYTHING, "mixed", 2100),
        pytest.param("2023", tiny.VECTOR, "continuous", 2100, marks=pytest.mark.slow),
        pytest.param("2025", EVERYTHING, "mixed", 4200, marks=pytest.mark.slow),
        pytest.param("small", Dict(tile=Discrete(3), state=tiny.VECTOR), "continuous", 3600, marks=pytest.mark.slow),
        pytest.param("pixels", EVERYTHING, "mixed", 4500, marks=pytest.mark.slow),
        pytest.param("2023 exploring", EVERYTHING, "mixed", 4000, marks=pytest.mark.slow),
        pytest.param("small exploring", tiny.VECTOR, "continuous", 6000, marks=pytest.mark.slow),
        pytest.param("offline", tiny.MASKED, "mixed", 4000, marks=pytest.mark.slow),
    ],
)
def test_the_update_never_reads_a_value_back_or_makes_a_cpu_tensor(recipe, observation, action, most_calls):
    """Meta tensors have no values, so reading one raises."""
    device = Device(torch.device("meta"))
    agent, arrays = tiny.agent_and_batch(
        recipe=recipe, observation=observation, action=action, device=device, recorded=2
    )
    for step in agent.optimizers.steps.values():
        step.scales_loss = True
    batch, noise = device.send(arrays), agent.update_noise(None)
    with Operators() as operators:
        agent.update(batch, noise)
    assert operators.on_the_host == set()
    assert most_calls // 2 < operators.calls.total() <= most_calls


def size_s_on_pixels(device):
    config = prepare(["exp=dreamer_v3"], Presets()).config
    codec = Codec.of(Box(0, 255, (64, 64, 3), "uint8"), Discrete(6), config)
    return DreamerAgent(config.algo, codec, device, Ranks(), seed=0), device.send(tiny.random_batch(codec, 64, 16))


@pytest.mark.slow
def test_size_s_on_pixels_takes_at_most_5000_operators():
    """Views launch nothing, and are left out."""
    agent, batch = size_s_on_pixels(Device(torch.device("meta")))
    with Operators() as operators:
        agent.update(batch, agent.update_noise(None))
    assert 4000 < sum(count for operator, count in operators.calls.items() if not operator.is_view) <= 5000


@pytest.mark.parametrize("shortcuts", [nullcontext, switch.turned_off])
def test_mixed_precision_keeps_less_for_the_backward_pass_than_float32(shortcuts, recipe):
    """A wide core and a long scan, where a cast of the weights at each step would outweigh all else."""
    sizes = ["algo.world_model.recurrent_model.recurrent_state_size=128", "algo.per_rank_sequence_length=16"]

    def saved_bytes(dtype):
        agent, arrays = tiny.agent_and_batch(
            *sizes, "algo.per_rank_batch_size=16", device=Device(tiny.CPU, dtype), recipe=recipe, action="continuous"
        )
        batch, noise, saved = agent.device.send(arrays), agent.update_noise(None), set()
        keep = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.add(x.untyped_storage()) or x, lambda x: x)
        with keep, shortcuts():
            agent.update(batch, noise)
        return sum(storage.nbytes() for storage in saved)

    assert saved_bytes(torch.bfloat16) <= 0.95 * saved_bytes(torch.float32)


def peak_bytes(dtype, graph):
    """Allocated and reserved, by size S on pixels."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    agent, batch = size_s_on_pixels(Device(torch.device("cuda", 0), dtype))
    update = partial(agent.update, batch, agent.update_noise(agent.generator))
    update()
    (capture_on_cuda(update) if graph else update)()
    return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


@pytest.mark.gpu
def test_a_graph_reserves_little_more_than_an_eager_update_and_bf16_allocates_less():
    allocated, reserved = peak_bytes(torch.float32, graph=False)
    assert peak_bytes(torch.float32, graph=True)[1] <= 1.2 * reserved
    assert peak_bytes(torch.bfloat16, graph=False)[0] <= 0.8 * allocated


@pytest.mark.gpu
@pytest.mark.parametrize("plugin", [[], ["algo.plugins.core._target_=examples.plugins.my_nets.MinimalGRU"]])
def test_the_pixel_preset_and_a_recordable_plugin_are_captured(plugin, capsys):
    game = ["env.id=examples.orchard:Orchard-v0", "algo.capture_graph=True", "fabric.accelerator=gpu"]
    assert tiny.last_checkpoint(tiny.train(*game, *plugin, recipe="pixels"))["updates"] == 10
    assert "as a graph" not in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_an_update_on_cuda_agrees_with_the_cpus(compiled, recipe, caplog):
    metrics = []
    for device in (Device(tiny.CPU), Device(torch.device("cuda"))):
        agent, arrays = tiny.agent_and_batch(recipe=recipe, observation=EVERYTHING, action="mixed", device=device)
        if device.torch_device.type == "cpu":
            noise = {name: x.numpy() for name, x in agent.update_noise(torch.Generator().manual_seed(0)).items()}
        with compile_agent(agent, agent.config.compile) if compiled and device.is_cuda else nullcontext():
            metrics.append({tag: x.item() for tag, x in agent.update(device.send(arrays), device.send(noise)).items()})
    assert metrics[1] == pytest.approx(metrics[0], rel=0.02, abs=1e-3)
    assert "goes on eagerly" not in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_cuda_graph_trains_and_the_cpu_takes_over(precision, compiled, recipe, capsys):
    graph = [f"algo.compile.enabled={compiled}", "algo.capture_graph=True", "algo.replay_ratio=2"]
    run = tiny.train("fabric.accelerator=gpu", f"fabric.precision={precision}", *graph, recipe=recipe)
    assert not re.search("as a graph|goes on eagerly", capsys.readouterr().err)
    assert tiny.last_checkpoint(run)["ranks"][0]["health"]["skipped"] < 40  # of 80
    assert sheeprl.load(run, device="cuda")([0, 0, 0, 0]) in (0, 1)
    tiny.resume(
        run, "fabric.accelerator=cpu", "fabric.precision=32", "algo.compile.enabled=False", "algo.total_steps=70"
    )
    assert tiny.last_checkpoint(run)["updates"] == 100


@pytest.mark.gpu
def test_a_deterministic_run_on_cuda_resumes_exactly(interrupted, recipe):
    settings = ["fabric.accelerator=gpu", "torch_use_deterministic_algorithms=True", "algo.capture_graph=True"]
    tiny.assert_same_run(tiny.resume(interrupted(5, *settings, recipe=recipe)), tiny.train(*settings, recipe=recipe))
