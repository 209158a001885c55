"""The append-only replay buffer. NumPy only."""
