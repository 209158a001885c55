"""Looking into the ranks of a distributed run."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist

from sheeprl.nn.optim import OptimizerStep
from sheeprl.nn.ranks import Ranks
from tests.support import tiny


class Witness(torch.optim.Adam):
    def step(self):
        super().step()
        torch.save(self.param_groups[0]["params"], f"witness_{dist.get_rank()}.pt")


def statistics_of_rank(rank, ranks, rendezvous):
    """After one update, in which this rank takes its share of the same six windows."""
    _, batch = tiny.agent_and_batch("algo.per_rank_batch_size=6", recipe="small")
    batch["is_first"][:] = False
    agent, _ = tiny.agent_and_batch(f"algo.per_rank_batch_size={6 // ranks}", recipe="small", ranks=Ranks(rank, ranks))
    with _joined(rank, ranks, rendezvous):
        agent.train_on({key: np.split(value, ranks, 1)[rank] for key, value in batch.items()})
    return [value for name, value in agent.networks.statistics().items() if name.startswith("world_model")]


@contextmanager
def _joined(rank, ranks, rendezvous):
    if rendezvous:
        dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=ranks)
    yield
    if rendezvous:
        dist.destroy_process_group()


def gradients_of_rank(rank, ranks, rendezvous):
    """Of one update, in which this rank takes its share of the same six windows and their noise."""
    settings = ["algo.actor.moments.decay=0", "algo.actor.moments.max=1000"]
    whole, batch = tiny.agent_and_batch(*settings, "algo.per_rank_batch_size=6", action="continuous")
    noise = whole.update_noise(torch.Generator().manual_seed(0))
    agent, _ = tiny.agent_and_batch(*settings, action="continuous", ranks=Ranks(rank, ranks))
    batch = {key: value.chunk(ranks, 1)[rank] for key, value in agent.device.send(batch).items()}
    noise = {"posterior": noise["posterior"].chunk(ranks, 1)[rank]} | {
        name: noise[name].unflatten(1, (-1, 6)).chunk(ranks, 2)[rank].flatten(1, 2) for name in ("prior", "action")
    }
    gradients = []
    with (
        _joined(rank, ranks, rendezvous),
        mock.patch.object(
            OptimizerStep, "_step_if", lambda self, _: gradients.extend(p.grad.clone() for p in self.parameters)
        ),
    ):
        agent.update(batch, noise)
    return gradients
