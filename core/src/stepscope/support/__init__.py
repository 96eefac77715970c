"""Errors, wording, the process pool and the cache: nothing about traces."""

import time

# Code that changed after this instant may not be the code that runs, so nothing is cached for it.
IMPORTED_NS = time.time_ns()
