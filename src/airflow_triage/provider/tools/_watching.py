"""Learn of the tool calls below a point, even those of an agent that is another's tool."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass


@dataclass(eq=False)
class Watch:
    failure: Exception | None = None
    """The first, which an SDK may since have turned into text for a model."""
    replayable: bool = True

    def check(self) -> None:
        if self.failure:
            raise self.failure


WATCHES: ContextVar[frozenset[Watch]] = ContextVar("airflow_triage_watches", default=frozenset())


def begin(watch: Watch) -> Token[frozenset[Watch]]:
    return WATCHES.set(WATCHES.get() | {watch})


@contextmanager
def watching(watch: Watch) -> Iterator[Watch]:
    token = begin(watch)
    try:
        yield watch
    finally:
        WATCHES.reset(token)
