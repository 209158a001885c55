"""Each CPU shortcut against the stock operator that it stands in for, on inputs large enough to take it."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from sheeprl.algos.dreamer_v3.recipes import Recipe2023
from sheeprl.nn import distributions as categorical
from sheeprl.nn import layers as nn_layers
from sheeprl.nn.conv import StridedConv, TransposedConv
from sheeprl.nn.layers import LayerNorm, RMSNorm
from sheeprl.nn.shortcuts import kernels, slices, switch
from tests.support import tiny


def assert_same(ours, stock, shape, atol=None):
    """The value with and without a graph, and the gradients of the input and of every weight."""
    torch.manual_seed(0)
    x = torch.randn(shape, requires_grad=True)
    assert switch.pays_for("kernels", x)
    weights = [torch.nn.init.normal_(w) for w in ours.parameters()] if isinstance(ours, torch.nn.Module) else []
    grad = torch.randn_like(stock(x))
    results = [(y, *torch.autograd.grad(y, [x, *weights], grad)) for y in (ours(x), stock(x))]
    for got, wanted in zip(*results, strict=True):
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=atol or 1e-5 * wanted.abs().max().item())
    with torch.no_grad():
        torch.testing.assert_close(ours(x), results[0][0])


def test_rms_norm():
    norm = RMSNorm(64, eps=0.1)
    assert_same(norm, lambda x: F.rms_norm(x, (64,), norm.weight, 0.1), (8, 40, 64), atol=1e-4)
    with torch.no_grad():
        x = torch.randn(8, 40, 64)
        torch.testing.assert_close(norm(x), F.rms_norm(x, (64,), norm.weight, 0.1))


@pytest.mark.parametrize("kind", [LayerNorm, RMSNorm])
def test_a_norm_keeps_a_lower_precision_and_sums_in_float32(kind):
    norm, x = kind(4096, eps=0.1), (torch.randn(8, 4096, generator=torch.Generator().manual_seed(0)) + 9).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(norm(x), norm(x.float()).bfloat16(), atol=0.01, rtol=0.01)


@pytest.mark.parametrize("units", [2, 4, 8])
@pytest.mark.parametrize("rows", [2**13, 2**13 + 1])
def test_layer_norm_over_a_few_units(units, rows):
    norm = LayerNorm(units, eps=0.1)
    assert_same(norm, lambda x: F.layer_norm(x, (units,), norm.weight, norm.bias, 0.1), (rows, units))


def test_softmax_over_a_few_classes():
    assert_same(kernels.softmax, lambda x: x.softmax(-1), (512, 8, 4))


def test_the_gates_and_the_restart_of_a_gru():
    keep = (torch.arange(128) % 3 > 0).float().view(-1, 1, 1)

    def stock(x):
        h, initial, reset, candidate, update = x.chunk(5, -1)
        update = (update - 1).sigmoid()
        return update * (reset.sigmoid() * candidate).tanh() + (1 - update) * (h * keep + initial)

    def ours(x):
        return nn_layers.gate(nn_layers.restarted(x[..., :8], keep, x[..., 8:16]), x[..., 16:])

    assert_same(ours, stock, (128, 4, 40))


def test_log_probabilities_of_a_few_classes_one_of_them_twice():
    classes = torch.tensor([[3, 4, 3]]).expand(512, -1)
    assert_same(
        lambda x: categorical.log_probabilities(x, classes), lambda x: x.log_softmax(-1)[:, [3, 4, 3]], (512, 41)
    )


@pytest.mark.parametrize(("floats", "sizes"), [(2**13, [128, 2]), (2**16, [64, 64, 2]), (2**18, [32] * 4 + [2])])
def test_a_slice_of_a_wide_conv_stack_has_enough_images_while_memory_allows(floats, sizes):
    lengths = slices.in_slices(lambda rows: torch.tensor([len(rows)]), torch.zeros(130), floats)
    assert lengths.tolist() == sizes


def test_tanh():
    assert_same(kernels.tanh, torch.tanh, (256, 128))


@pytest.mark.parametrize(("channels", "last"), [(1, True), (3, True), (4, False)])
def test_convolutions_of_a_few_channels(channels, last):
    layers = Recipe2023.base_layers
    halve, double = StridedConv(layers, channels, 5, last), TransposedConv(layers, 5, channels, last)

    def stock(function, weight, bias):
        return lambda x: function(x.permute(0, 3, 1, 2), weight, bias, stride=2, padding=1).permute(0, 2, 3, 1)

    assert_same(halve, stock(F.conv2d, halve.weight, halve.bias), (32, 24, 32, channels))
    assert_same(double, stock(F.conv_transpose2d, double.weight.transpose(0, 1), double.bias), (8, 24, 32, 5))


@pytest.mark.parametrize("on", [True, False])
def test_the_switch_turns_every_shortcut_off(on, recipe, monkeypatch):
    """Each shortcut with a backward pass of its own is an autograd function."""
    taken = set()
    for kind in torch.autograd.Function.__subclasses__():
        if kind.__module__.startswith("sheeprl."):
            monkeypatch.setattr(kind, "apply", lambda *x, kind=kind, apply=kind.apply: taken.add(kind) or apply(*x))
    agent, batch = tiny.agent_and_batch("algo.world_model.discrete_size=16", observation=tiny.IMAGE, recipe=recipe)
    with nullcontext() if on else switch.turned_off():
        agent.train_on(batch)
    assert len(taken) >= 4 if on else not taken
