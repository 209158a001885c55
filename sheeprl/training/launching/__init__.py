"""Stage 2, launching: starting the ranks of a job, and building the parts of each."""
