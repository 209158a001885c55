"""From typed arguments to a `Job`. Nothing is written yet, and torch is imported only to read a checkpoint."""
