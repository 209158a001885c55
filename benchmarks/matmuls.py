"""How much matrix arithmetic an update does, and how fast the machine can do it."""

import time

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.presets import Presets
from sheeprl.envs.stepper import Stepper
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts import products
from sheeprl.training.setup.prepare import prepare


def peak_gflops(device):
    """The best of many float32 products of a few sizes."""
    torch.set_float32_matmul_precision("high")
    best = 0.0
    for size in (512, 1024, 2048) if device == "cpu" else (8192,):
        x = torch.randn(size, size, device=device)
        for _ in range(10):
            started = time.perf_counter()
            products.multiply(x, x)[0, 0].item()
            best = max(best, 2 * size**3 / (time.perf_counter() - started) / 1e9)
    return best


def gflop_per_update(arguments, device):
    """Products and convolutions, as torch counts them. The lookups that replace one-hot products are not counted."""
    config = prepare(arguments, Presets()).config
    stepper = Stepper(config)
    stepper.close()
    rows = (config.algo.window, config.algo.per_rank_batch_size)
    batch = {key: np.zeros(rows + shape, dtype) for key, (dtype, shape) in stepper.codec.row_layout().items()}
    agent = DreamerAgent(config.algo, stepper.codec, Device(torch.device(device)), Ranks(), seed=0)
    onednn = {torch.ops.mkldnn._linear_pointwise: lambda x, weight, *_, **__: 2 * x[0] * x[1] * weight[0]}
    counter = FlopCounterMode(display=False, custom_mapping=onednn if products.SUITS_CPU else None)
    counter.mod_tracker = NoTracker()
    with counter:
        agent.train_on(batch)
    return counter.get_total_flops() / 1e9


class NoTracker:
    """Torch's count by module hooks into autograd in a way that `backward(inputs=...)` does not allow."""

    parents = {"Global"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass
