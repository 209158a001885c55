"""Training: from typed arguments to a finished run. Each stage is a folder, and `run` leads through them."""
