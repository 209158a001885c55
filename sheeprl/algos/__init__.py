"""The algorithms. DreamerV3 is the only one."""
