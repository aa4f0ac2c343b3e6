"""Stand-ins for exceptions that are known only by name and message, so that the same code reads them."""

from __future__ import annotations

import json
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Any


def stand_in(type_name: str, message: str, members: Sequence[Exception] = ()) -> Exception:
    if members:
        return ExceptionGroup(message, members)
    module, _, name = type_name.replace("\0", "").encode(errors="replace").decode().rpartition(".")
    exception: Exception = type(name or "Exception", (Exception,), {"__module__": module or "builtins"})(
        message
    )
    return exception


def chained(links: Sequence[Exception], in_passing: Container[int] = ()) -> Exception:
    """Make each link the cause of the one before it, or for positions ``in_passing`` only its context."""
    for position, (outer, inner) in enumerate(pairwise(links), start=1):
        setattr(outer, "__context__" if position in in_passing else "__cause__", inner)
    return links[0]


def from_log(detail: Any, depth: int = 0) -> Exception | None:
    """Airflow logs the cause chain as a list, the outermost first. Some log stores return it as JSON text."""
    try:
        links = json.loads(detail) if isinstance(detail, str) else detail
        in_passing = {position for position, link in enumerate(links) if not link.get("is_cause")}
        return chained([_link(link, depth) for link in links[:200]], in_passing)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None


def _link(link: dict[str, Any], depth: int) -> Exception:
    traces = (link.get("exceptions") or [])[:200] if depth < 10 else []
    members = [from_log(trace["stacks"] if isinstance(trace, dict) else trace, depth + 1) for trace in traces]
    message = "\n".join([link["exc_value"], *(link.get("exc_notes") or ())])
    return stand_in(link["exc_type"], message, [*filter(None, members)])


def as_logged(exception: BaseException) -> BaseException:
    """Keep only what Airflow writes to the log: no response body, and no captured output."""
    from structlog.tracebacks import ExceptionDictTransformer

    transform = ExceptionDictTransformer(show_locals=False, use_rich=False)
    return from_log(transform((type(exception), exception, None))) or exception
