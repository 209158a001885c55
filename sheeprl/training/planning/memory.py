"""Refusing a config that cannot fit in memory, before anything is allocated.

The figures are lower bounds in float32, so what is refused could not have run.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.filesize import decimal

from sheeprl.config.tree import flatten, get
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.training.planning.job import Job

_BYTES_PER_WEIGHT = 12  # with its gradient and at least one moment
_BYTES_PER_LAYER = 5_000  # Python's objects
_BYTES_PER_STEP = 50_000  # of a scan or of imagination: autograd's nodes
_BYTES_PER_ENV = {True: 5_000, False: 20_000_000}  # by env.sync_env
_BYTES_PER_RANK = 150_000_000
_MLPS = ("world_model.reward_model", "world_model.discount_model", "actor", "critic")
# A large but usual value of each kind of key. The key that is farthest beyond its own is the one to name.
_USUAL = {"units": 1024, "layers": 5, "state_size": 8192, "hidden_size": 1024, "bins": 255, "multiplier": 96, ".n": 8}
_USUAL |= {"batch_size": 16, "length": 64, "context": 64, "horizon": 15, "stochastic_size": 32, "discrete_size": 64}


class Need(NamedTuple):
    bytes: float
    keys: tuple[str, ...]  # those that it grows with


def require_host_memory(job: Job, local_ranks: int, limit: int) -> None:
    env, episodes = job.config.env, job.config.eval.episodes
    needs = [
        Need(local_ranks * _BYTES_PER_RANK, ("fabric.devices",)),
        Need(local_ranks * env.num_envs * _BYTES_PER_ENV[env.sync_env], ("env.num_envs",)),
        Need(16 * episodes, ("eval.episodes",)),
    ]
    _require(job, needs, limit, "memory")


def require_model_memory(job: Job, codec: Codec | None, limit: int, name: str) -> None:
    """Without a codec, what depends on the observations is left out."""
    _require(job, [*_model_needs(job), *(_observation_needs(job, codec) if codec else [])], limit, name)


def _require(job: Job, needs: list[Need], limit: int, name: str) -> None:
    if (total := sum(need.bytes for need in needs)) <= limit:
        return
    values = flatten(job.config.to_tree())
    usual = {key: next((n for end, n in _USUAL.items() if key.endswith(end)), 1) for key in max(needs).keys}
    key = max(usual, key=lambda key: values[key] / usual[key] if len(usual) > 1 else 0)
    while origin := re.fullmatch(r"\$\{(algo\.[\w.]+)\}", str(get(job.source, key))):
        key = origin[1]
    raise UserError(
        f"The run needs at least {decimal(int(total))} of {name}, and can have {decimal(limit)}. "
        f"Lower {key}={values[key]}"
        + (", or take a smaller model such as algo=dreamer_v3_S." if "algo" in key else ".")
    )


def _model_needs(job: Job) -> Iterator[Need]:
    algo, model = job.config.algo, job.config.algo.world_model
    h, z = model.recurrent_model.recurrent_state_size, model.stochastic_size * model.discrete_size
    state = _keys("world_model", "recurrent_model.recurrent_state_size", "stochastic_size", "discrete_size")
    batch = ("algo.per_rank_batch_size", "algo.per_rank_sequence_length")
    rows, values = algo.per_rank_batch_size * algo.per_rank_sequence_length, flatten(job.config.to_tree())
    yield Need(_BYTES_PER_WEIGHT * 3 * h * h / getattr(model.recurrent_model, "blocks", 1), state[:1])
    yield Need(4 * rows * (4 * h + 4 * z + algo.horizon * h), (*batch, "algo.horizon", *state))
    yield Need(_BYTES_PER_STEP * algo.horizon, ("algo.horizon",))
    yield Need(algo.window * (_BYTES_PER_STEP + 4 * h * algo.per_rank_batch_size), (*batch, "algo.replay_context"))
    for key in (key for key in values if re.search(r"\.hidden_size$|recurrent_model\.dense_units", key)):
        yield Need(values[key] * (_BYTES_PER_WEIGHT * z + 8 * rows), (key, *state, *batch))
    if ensemble := algo.ensembles:
        weights = ensemble.n * ensemble.dense_units * (1 + (ensemble.mlp_layers - 1) * ensemble.dense_units)
        own = _keys("ensembles", "n", "dense_units", "mlp_layers")
        yield Need(_BYTES_PER_WEIGHT * weights + 8 * rows * ensemble.n * ensemble.dense_units, own)
    for name in _MLPS:
        units, layers, bins = (values.get(key, 1) for key in _keys(name, "dense_units", "mlp_layers", "bins"))
        own = tuple(key for key in _keys(name, "dense_units", "mlp_layers", "bins") if key in values)
        weights = units * (h + z + (layers - 1) * units + bins)
        yield Need(_BYTES_PER_WEIGHT * weights + _BYTES_PER_LAYER * layers, (*own, *state))
        steps = algo.horizon if name in ("actor", "critic") else 1
        yield Need(4 * rows * steps * (2 * layers * units + bins), (*own, *batch, "algo.horizon"))


def _observation_needs(job: Job, codec: Codec) -> Iterator[Need]:
    model = job.config.algo.world_model
    for name, shape, fields in (
        ("encoder", model.encoder, {field.key for field in codec.fields}),
        ("observation_model", model.observation_model, set(codec.decoded)),
    ):
        if inputs := sum(field.size for field in codec.vectors if field.key in fields):
            weights = shape.dense_units * (inputs + (shape.mlp_layers - 1) * shape.dense_units)
            keys = _keys(f"world_model.{name}", "dense_units", "mlp_layers")
            yield Need(_BYTES_PER_WEIGHT * weights + _BYTES_PER_LAYER * shape.mlp_layers, keys)
        if any(field.key in fields for field in codec.images):
            weights = 16 * 10 * shape.cnn_channels_multiplier**2  # of the three stages that any image has
            yield Need(_BYTES_PER_WEIGHT * weights, _keys(f"world_model.{name}", "cnn_channels_multiplier"))


def _keys(section: str, *names: str) -> tuple[str, ...]:
    return tuple(f"algo.{section}.{name}" for name in names)
