"""Tiny configs, agents and runs."""

import csv
import shlex
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces

import sheeprl
from sheeprl.algos.dreamer_v3.agent import DreamerAgent
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.config.presets import Presets
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.nn.ranks import Ranks
from sheeprl.policy import Player
from sheeprl.runs.folder import RunFolder
from sheeprl.training.setup.prepare import prepare

ROOT = Path(__file__).parents[2]
CPU = torch.device("cpu")
NETWORKS = shlex.split(
    "algo.dense_units=8 algo.mlp_layers=1 algo.cnn_channels_multiplier=2 algo.world_model.stochastic_size=3 "
    "algo.world_model.discrete_size=4 algo.world_model.recurrent_model.recurrent_state_size=16 algo.horizon=3 "
    "algo.world_model.reward_model.bins=15 algo.critic.bins=15 algo.per_rank_batch_size=3 "
    "algo.per_rank_sequence_length=5 num_threads=1 fabric.accelerator=cpu"
)
SHORT_RUN = shlex.split(
    "env=gym env.num_envs=2 env.sync_env=True env.screen_size=32 algo.learning_starts=20 algo.total_steps=60 "
    "algo.replay_ratio=0.25 algo.run_test=False buffer.size=1000 metric.log_every=20 eval.episodes=2 "
    "algo.capture_graph=False"
)
RECIPES = {
    "2023": ["exp=dreamer_v3"],
    "2025": ["exp=dreamer_v3_5", "algo.replay_context=2", "algo.optimizer.warmup=0"],
}
PRESETS = RECIPES | {"small": ["exp=dreamer_v3_small"]}
EXPLORING = {f"{name} exploring": [*own, "exploration=p2e", "algo.ensembles.n=3"] for name, own in RECIPES.items()}
EXPLORING["small exploring"] = ["exp=dreamer_v3_small_explore", "algo.ensembles.dense_units=8"]
PIXELS = {"pixels": ["exp=dreamer_v3_pixels", "algo.coarse_side=8", "algo.imagine_from=3"]}
PIXELS["pixels"] += [f"algo.world_model.{name}.dense_units=16" for name in ("encoder", "observation_model")]
OFFLINE = {"offline": ["exp=dreamer_v3_offline", "algo.ensembles.dense_units=8", "data.source=data"]}

VECTOR = spaces.Box(-np.inf, np.inf, (4,), np.float32)
IMAGE = spaces.Box(0, 255, (32, 32, 3), np.uint8)
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "binary": spaces.Discrete(2),
    "continuous": spaces.Box(-1, 1, (2,), np.float32),
    "mixed": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (1,), np.float32)]),
}
MASKED = spaces.Dict(state=VECTOR, action_mask=spaces.MultiBinary(5))


def arguments(*overrides, recipe="2023"):
    return [*(PRESETS | EXPLORING | OFFLINE | PIXELS)[recipe], *NETWORKS, *SHORT_RUN, *map(str, overrides)]


def config(*overrides, recipe="2023"):
    return prepare(arguments(*overrides, recipe=recipe), Presets()).config


def own_env(name, module="envs", **settings):
    """The overrides for an env of `tests.support`."""
    return [
        f"env.id={name}",
        f"env.wrapper._target_=tests.support.{module}.{name}",
        *(f"env.wrapper.{k}={v}" for k, v in settings.items()),
    ]


def train(*overrides, recipe="2023"):
    return sheeprl.train(arguments(*overrides, recipe=recipe))


def resume(path, *overrides):
    return sheeprl.train([f"checkpoint.resume_from={path}", *overrides])


def last_checkpoint(run):
    return torch.load(RunFolder(run).checkpoints()[-1], weights_only=True)


def same_weights(a, b):
    return a["agent"].keys() == b["agent"].keys() and all(torch.equal(a["agent"][k], b["agent"][k]) for k in a["agent"])


def assert_same_run(a, b):
    assert same_weights(last_checkpoint(a), last_checkpoint(b))
    assert (a / "episodes.csv").read_bytes() == (b / "episodes.csv").read_bytes()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def episodes(run):
    with (run / "episodes.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def agent_and_batch(
    *overrides, recipe="2023", observation=VECTOR, action="discrete", device=None, ranks=None, recorded=0
):
    """An agent whose weights are all shaken away from their zeros and ones, and a random batch for it."""
    settings = config(*overrides, recipe=recipe)
    codec = Codec.of(observation, ACTIONS[action], settings)
    agent = DreamerAgent(settings.algo, codec, device or Device(CPU), ranks or Ranks(), 0, recorded)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in agent.networks.named_parameters():
            if parameter.requires_grad or "slow_critic" in name:
                parameter += 0.1 * torch.randn(parameter.shape, generator=generator).to(parameter.device)
    return agent, random_batch(codec, settings.algo.window, settings.algo.per_rank_batch_size)


def player_of(spaces, *overrides, recipe="2023"):
    """With shaken weights and statistics."""
    settings = config(*overrides, recipe=recipe)
    codec = Codec.of(*spaces, settings)
    networks = DreamerNetworks(settings.algo, codec)
    torch.manual_seed(0)
    for weight in networks.state_dict().values():
        weight += 0.2 * (torch.rand if weight.dtype == torch.float64 else torch.randn)(weight.shape)
    return Player(networks, codec, CPU)


def random_batch(codec, *shape):
    rng = np.random.default_rng(0)
    draw = {
        "bool": lambda size: rng.random(size) < 0.25,
        "uint8": lambda size: rng.integers(0, 256, size, np.uint8),
        "float64": lambda size: rng.normal(0, 2, size).astype(np.float32).astype(float),
        "float32": lambda size: rng.normal(0, 2, size).astype(np.float32),
    }
    batch = {key: draw[dtype](shape + rest) for key, (dtype, rest) in codec.row_layout().items()}
    batch["action"] = np.array([codec.actions.random(rng, None) for _ in batch["reward"].flat]).reshape(*shape, -1)
    return batch


def weights(agent):
    return {"agent": {name: value.clone() for name, value in agent.networks.weights().items()}}
