"""Keeps the garbage collector from searching our modules, of which none is garbage."""

import gc

_is_paused = False


def pause_for_imports() -> None:
    global _is_paused
    _is_paused = True
    gc.disable()


def resume() -> None:
    """Call this before the work, which does leave garbage."""
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.freeze()
        gc.set_threshold(20_000)  # decoding makes many objects, and no cycles
        gc.enable()
