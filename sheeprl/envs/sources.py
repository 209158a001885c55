"""Choosing where a run's envs come from."""

from sheeprl.config.schema import Config
from sheeprl.envs.batched import Envs
from sheeprl.envs.pool.patience import Patience
from sheeprl.envs.pool.pool import EnvPool
from sheeprl.envs.vector.envs import VectorEnvs


def open_envs(config: Config, rank: int, patience: Patience) -> Envs:
    return (VectorEnvs if config.env.vectorized else EnvPool)(config, rank, patience)
