"""When the package was imported. A source file that changed later may not be what runs."""

import time

IMPORTED_NS = time.time_ns()
