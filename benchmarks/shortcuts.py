"""Time an update with each shortcut turned off alone, on the rows that it is for.

    python -m benchmarks.shortcuts

The variants of a row take turns in one process. A figure is the median of the time without over the time with.
"""

import argparse
import time
from contextlib import nullcontext
from statistics import median

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.config.presets import Presets
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.nn.shortcuts import switch
from sheeprl.training.graphs import use_graph
from sheeprl.training.machine import fit_threads, torch_settings, usable_cores
from sheeprl.training.setup.prepare import prepare

VECTOR, SMALL_IMAGE, IMAGE = Box(-1, 1, (4,)), *(Box(0, 255, (side, side, 3), np.uint8) for side in (32, 64))
XS, ONE_M = "exp=dreamer_v3 algo=dreamer_v3_XS", "exp=dreamer_v3_5 algo=dreamer_v3_5_1M"
UNITS_64 = (
    f"{XS} algo.per_rank_sequence_length=16 algo.dense_units=64 algo.mlp_layers=2 algo.continue_as_probability=True "
    "algo.loss_scales.replay_value=0.3 algo.world_model.stochastic_size=8 algo.world_model.discrete_size=8 "
    "algo.world_model.recurrent_model.recurrent_state_size=64 algo.world_model.reward_model.bins=63 algo.critic.bins=63"
)
# The arguments, the observation, the rounds, and the shortcuts to time.
ROWS = {
    "64 units": (UNITS_64, VECTOR, 150, "helper recording buffers kernels tape slices"),
    "small, pixels": ("exp=dreamer_v3_small", SMALL_IMAGE, 20, "packed_norm thin_conv"),
    "XS": (XS, VECTOR, 5, "lookup tape onednn slices"),
    "1M": (ONE_M, VECTOR, 9, "kernels slices rms_norm buffers tape"),
    "12M": ("exp=dreamer_v3_5 algo=dreamer_v3_5_12M", VECTOR, 3, "tape onednn"),
    "1M, pixels": (ONE_M, IMAGE, 2, "upsampling slices"),
}


def timer(config, observation, without):
    """A function that makes one update, and returns its seconds."""
    codec, device, rng = (
        Codec.of(observation, Discrete(2), config),
        Device(torch.device("cpu")),
        np.random.default_rng(0),
    )
    shape = (config.algo.window, config.algo.per_rank_batch_size)
    batch = {
        key: (1.1 * rng.random(shape + rest) // 1).astype(kind) for key, (kind, rest) in codec.row_layout().items()
    }
    agent = DreamerAgent(config.algo, codec, device, Ranks(), seed=0)
    torch.set_num_threads(usable_cores())
    spare_core = fit_threads(config, codec, agent.parameter_count) and without != "helper"
    with switch.turned_off(without) if without else nullcontext():
        use_graph(agent, config.algo, device, Ranks(), spare_core)

    def update():
        with switch.turned_off(without) if without else nullcontext():
            started = time.perf_counter()
            agent.train_on(batch)
            return time.perf_counter() - started

    for _ in range(1 if agent.update_step == agent.update else 4):  # until it is recorded
        update()
    return update


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS)
    for name in parser.parse_args().rows:
        arguments, observation, rounds, shortcuts = ROWS[name]
        config = prepare([*arguments.split(), "fabric.accelerator=cpu"], Presets()).config
        with torch_settings(config, usable_cores()):
            timers = {without: timer(config, observation, without) for without in ["", *shortcuts.split()]}
            times = [{without: update() for without, update in timers.items()} for _ in range(rounds)]
        ratios = (f"{own} {median(each[own] / each[''] for each in times):.2f}" for own in shortcuts.split())
        print(f"{name}, {median(each[''] for each in times):.3g} s: {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
