"""Building, stepping and translating Gymnasium envs. Nothing here imports torch, so workers start quickly."""
