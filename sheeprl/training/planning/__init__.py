"""Stage 1, deciding what to run: from typed arguments to a `Job`. Nothing is written yet."""
