"""Stage 4, saving and restoring: between the parts of a run and its folder."""
