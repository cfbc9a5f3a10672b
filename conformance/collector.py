"""Cases and results hold no cycles, and looking for some among many of them takes longer than building them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """For the start of a process. Its modules last to the end, so no collection need ever visit them."""
    with collector_paused():
        yield
        gc.freeze()
