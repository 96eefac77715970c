"""Errors, wording, the process pool and the cache: nothing about traces."""

import time

IMPORTED_NS = time.time_ns()
