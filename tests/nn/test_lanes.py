"""A recording whose kernels are shared between two threads."""

import random
import threading
from graphlib import TopologicalSorter

import pytest
import torch
from gymnasium.spaces import Dict

from sheeprl.nn.shortcuts import lanes, recording
from sheeprl.nn.shortcuts.recording import record
from sheeprl.training import launch
from tests.support import tiny
from tests.training.test_graphs import assert_same_updates, graphed_and_plain


def any_plan(seed):
    """Far from the recorded order, so a need that was missed shows without the luck of a race."""

    def plan(needs):
        rng, order, ready, lane_of = random.Random(seed), TopologicalSorter(needs), [], {}
        order.prepare()
        while order.is_active():
            ready = sorted([*ready, *order.get_ready()])
            node = ready.pop(rng.choice([-1, rng.randrange(len(ready))]))
            lane_of[node] = rng.randrange(2)
            order.done(node)
        return lane_of

    return plan


@pytest.mark.parametrize("recipe", ["2023", "2025", "small exploring"])
@pytest.mark.slow
def test_any_plan_that_keeps_the_needs_gives_the_same_bits(recipe, monkeypatch, caplog):
    monkeypatch.setattr(lanes, "plan_lanes", any_plan(recipe))
    options = {"recipe": recipe, "observation": Dict(rgb=tiny.IMAGE, state=tiny.VECTOR), "action": "mixed"}
    assert_same_updates(*graphed_and_plain(lambda _, update: record(update, with_helper=True), 0, **options))
    assert not caplog.text


@pytest.mark.parametrize("seed", range(8))
def test_a_change_waits_for_earlier_readers_also_through_another_view(seed, monkeypatch):
    def function():
        made = x + 0
        before = [x * 2, made[1:] * 2]
        x[1:].add_(1)
        made.mul_(5)
        return torch.cat([*before, x * 3, made[1:] * 3])

    monkeypatch.setattr(lanes, "plan_lanes", any_plan(seed))
    x = torch.tensor([1.0, 1.0])
    assert record(function, with_helper=True)().tolist() == [2, 4, 4, 3, 9, 30]


def test_the_helper_takes_one_of_two_long_chains(monkeypatch):
    def chain(x):
        for _ in range(20):
            x = x @ x
        return x

    a, b, threads = torch.eye(128), torch.eye(128), []
    monkeypatch.setitem(recording._CALLS, "mm", lambda *args: threads.append(threading.get_ident()) or torch.mm(*args))
    record(lambda: chain(a) + chain(b), with_helper=True)()
    assert len(threads) == 40 and threads.count(threading.get_ident()) == 20


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_either_lane_reaches_the_caller_and_leaves_nothing_waiting(failing):
    def lane(number):
        def run(send, receive):
            send(1 / divisors.pop() if number == failing else 1)
            return receive()

        return run

    both, divisors = lanes.side_by_side(lane(0), lane(1)), [1, 0]
    with pytest.raises(ZeroDivisionError):
        both()
    assert both() == 1


@pytest.mark.slow
def test_a_run_with_a_helper_resumes_to_the_run_of_one_thread(interrupted, monkeypatch, capsys):
    alone = tiny.train()
    assert "1 thread\n" in capsys.readouterr().out
    monkeypatch.setattr(launch, "usable_cores", lambda: 2)
    monkeypatch.setattr(lanes, "plan_lanes", any_plan(0))
    tiny.assert_same_run(tiny.resume(interrupted(4, "algo.capture_graph=True", "num_threads=auto")), alone)
    assert capsys.readouterr().out.count("1 thread and a helper") == 2
