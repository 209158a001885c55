import math

import pytest
import torch

from sheeprl.nn.distributions import RawTwoHot, TwoHot, draw, mixed_softmax, symexp, symlog
from sheeprl.nn.factory import cut_normal, uniform


def test_draws_follow_the_probabilities_and_never_hit_a_zero():
    probs = torch.tensor([0.0, 0.25, 0.0, 0.75, 0.0])
    noise = torch.cat([torch.arange(1000) / 1000, torch.tensor([1 - 2**-24])])
    assert draw(probs.expand(1001, -1), noise).bincount(minlength=5).tolist() == [0, 250, 0, 751, 0]


def test_unimix_bounds_the_least_probability():
    assert mixed_softmax(torch.tensor([1e4, 0, 0, 0]), 0.01).tolist() == pytest.approx([0.9925, 0.0025, 0.0025, 0.0025])


def test_symexp_undoes_symlog_and_has_a_slope_at_zero():
    x = torch.tensor([-1e6, -2.0, 0.0, 0.5, 300.0])
    torch.testing.assert_close(symexp(symlog(x)), x)
    assert torch.func.grad(symexp)(torch.tensor(0.0)) == 1


@pytest.mark.parametrize("kind", [TwoHot, RawTwoHot])
@pytest.mark.parametrize("bins", [64, 255])
def test_the_two_hot_target_has_the_value_as_its_mean(kind, bins):
    two_hot, values = kind(bins), torch.tensor([[-1234.5], [-0.01], [0.7], [42.0]])
    logits = torch.zeros(4, bins, requires_grad=True)
    two_hot.loss(logits, values).sum().backward()
    target = (1 / bins - logits.grad).clamp(min=0)
    target = target * (target > 1e-6)
    assert (target > 0).sum(-1).tolist() == [2] * 4
    torch.testing.assert_close(two_hot.mean(target.log()), values[:, 0], rtol=1e-4, atol=1e-6)


def test_a_value_beyond_the_bins_goes_to_the_last_one():
    logits = torch.arange(5.0).unsqueeze(0)
    assert TwoHot(5).loss(logits, torch.tensor([[1e30]])) == -logits.log_softmax(-1)[0, -1]


@pytest.mark.parametrize(("initial", "widest"), [(cut_normal, 2 / 0.8796), (uniform, math.sqrt(3))])
def test_initial_weights_have_the_asked_variance_and_a_cut_that_scales_with_it(initial, widest):
    torch.manual_seed(0)
    weight = initial((400, 500), 1e-4)
    assert weight.std() == pytest.approx(0.01, rel=0.01)
    assert weight.abs().max() == pytest.approx(0.01 * widest, rel=0.01)


def test_softmax_over_a_few_classes_is_the_stock_one():
    logits = torch.arange(120.0).sin().view(3, 10, 4)
    torch.testing.assert_close(mixed_softmax(logits, 0), logits.softmax(-1))
