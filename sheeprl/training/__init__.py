"""Training: from typed arguments to a finished run. `run` leads through `setup`, `launch`, `rank` and `trainer`."""
