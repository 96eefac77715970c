"""Where the process starts. It imports little, so that Ctrl-C is handled almost from the start."""

import sys

from stepscope.cli.interrupts import run_interruptibly


def main() -> None:
    sys.exit(run_interruptibly(_run))


def _run() -> int:
    from stepscope.cli import app
    from stepscope.cli.streams import run_guarded

    return run_guarded(app.main)
