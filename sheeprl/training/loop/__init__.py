"""Stage 3, the loop: collect, update, report and save, until the schedule says that the run is over."""
