"""Products through oneDNN, taken here on any CPU that has it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sheeprl.nn.shortcuts import products, switch
from tests.algos import test_oracle
from tests.training import test_graphs

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


class Products(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.through_onednn = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.through_onednn += operator.namespace == "mkldnn"
        return operator(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def suitable_cpu(monkeypatch):
    monkeypatch.setattr(products, "SUITS_CPU", True)
    torch.manual_seed(0)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_WORK", 1)
    monkeypatch.setattr(products, "_LEAST_SIDE", 1)


@pytest.mark.parametrize(
    ("x", "weight", "plus"),
    [
        ((130, 129), (129, 128), None),
        ((2500, 40), (40, 63), (63,)),  # the weight's gradient is summed over slices
        ((1100, 200), (200, 10), (1100, 10)),  # and made transposed
        ((3, 128, 128), (3, 128, 130), (3, 1, 130)),
        ((3, 1100, 200), (3, 200, 10), None),
    ],
)
def test_a_product_and_its_gradients_are_the_stock_ones(x, weight, plus):
    inputs = [torch.randn(shape, requires_grad=True) for shape in (x, weight, plus) if shape]
    stock = sum(inputs[2:], inputs[0] @ inputs[1])
    grad = torch.randn_like(stock)
    with Products() as counted:
        ours = products.multiply(*inputs)
    assert counted.through_onednn
    for got, wanted in zip(*((y, *torch.autograd.grad(y, inputs, grad)) for y in (ours, stock)), strict=True):
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-3)
    with torch.no_grad():
        assert torch.equal(products.multiply(*inputs), ours)


@pytest.mark.parametrize("wanted", [0, 1])
def test_a_backward_pass_makes_only_the_gradient_that_it_wants(wanted):
    factors = [torch.randn(128, 128, requires_grad=True) for _ in range(2)]
    total = products.multiply(*factors).sum()
    with Products() as counted:
        total.backward(inputs=[factors[wanted]])
    assert counted.through_onednn == 1


def test_small_products_other_precisions_and_other_cpus_stay_with_torch(monkeypatch):
    x = torch.randn(128, 128)
    with Products() as counted:
        products.multiply(x[:64], x)
        products.multiply(x.bfloat16(), x.bfloat16())
        with torch.autocast("cpu"):
            assert products.multiply(x, x).dtype == torch.bfloat16
        with switch.turned_off():
            products.multiply(x, x)
        monkeypatch.setattr(products, "SUITS_CPU", False)
        products.multiply(x, x)
    assert not counted.through_onednn


@pytest.mark.parametrize("case", ["continuous", "small, everything", "2025 discrete"])
def test_an_update_equals_the_oracles(case, at_any_size, monkeypatch):
    test_oracle.test_losses_and_every_gradient_equal_the_oracles(case, None, monkeypatch)


def test_exploring_equals_the_oracles(at_any_size, monkeypatch):
    test_oracle.test_the_ensemble_the_explorer_and_cloning_equal_the_oracles("2023", monkeypatch)


@pytest.mark.slow
def test_a_recorded_run_resumes_to_the_bits_of_a_plain_one(at_any_size, interrupted, monkeypatch):
    test_graphs.test_a_run_with_a_graph_resumes_to_the_run_without_one(interrupted, monkeypatch)
