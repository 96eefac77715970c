"""Where the process starts. It imports little, so that Ctrl-C is handled almost from the start."""

import gc
import os
import sys

from stepscope.cli.interrupts import run_interruptibly


def main() -> None:
    # Imports make many objects and no garbage, and starting threads for BLAS, unused here, is slow.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = run_interruptibly(_run)
    gc.freeze()  # or Python would search them all for garbage as it exits
    sys.exit(status)


def _run() -> int:
    from stepscope.cli import app
    from stepscope.cli.streams import run_guarded

    return run_guarded(app.main)
