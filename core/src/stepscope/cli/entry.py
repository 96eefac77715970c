"""Where the process starts. It imports little, so that Ctrl-C is handled almost from the start."""

import gc
import os
import sys

from stepscope.cli.process import (
    end_if_tidy,
    on_a_roomy_stack,
    pause_for_imports,
    run_guarded,
    run_interruptibly,
    set_for_us_alone,
)


def main() -> None:
    pause_for_imports()
    set_for_us_alone("OPENBLAS_NUM_THREADS", "1")  # its threads are slow to start, and unused
    status = run_interruptibly(lambda: on_a_roomy_stack(_run))
    if _owns_the_process():
        end_if_tidy(status)
    gc.freeze()  # or Python would search all objects for garbage as it exits
    sys.exit(status)


def _run() -> int:
    from stepscope.cli import app
    from stepscope.support import processes

    processes.run_as_the_command(owns_the_process=_owns_the_process())
    return run_guarded(app.main)


def _owns_the_process() -> bool:
    """Whether Python was started with our script or `-m stepscope`, and not with another program.

    `sys.argv` and `__main__` do not tell, as a program that runs the command sets them.
    """
    program = next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")
    return os.path.basename(program) == "stepscope"  # noqa: PTH119
