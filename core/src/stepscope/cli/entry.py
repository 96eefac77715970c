"""Where the process starts. It imports little, so that Ctrl-C is handled almost from the start."""

import gc
import os
import sys

from stepscope.cli import garbage
from stepscope.cli.interrupts import run_interruptibly


def main() -> None:
    garbage.pause_for_imports()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # they are slow to start, and unused
    status = run_interruptibly(_run)
    gc.freeze()  # or Python would search all objects for garbage as it exits
    sys.exit(status)


def _run() -> int:
    from stepscope.cli import app
    from stepscope.cli.streams import run_guarded

    return run_guarded(app.main)
