"""A simulated training run, written in each vendor's dialect. Its times are invented."""
