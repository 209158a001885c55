"""Envs of which each is a `gymnasium.Env`, in this process or in one of its own."""
