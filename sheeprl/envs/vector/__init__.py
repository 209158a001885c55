"""Envs that are one batched `gymnasium.vector.VectorEnv`. Nothing here loops over them."""
