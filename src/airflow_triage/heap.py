"""Keep Python's garbage collector from walking Airflow's large heap again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_gc(*, lasting: bool = False) -> Iterator[None]:
    """With ``lasting``, as for libraries that load, no later collection looks at what exists by the end."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if lasting:
            gc.freeze()
        if was_enabled:
            gc.enable()
