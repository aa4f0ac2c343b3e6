"""How long a server asked us to wait."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "hr": 3600}
_UNITS |= {"hrs": 3600, "d": 86400, "day": 86400}
_AMOUNT = r"(\d{1,13}(?:\.\d+)?) ?([a-z]*)(?:,? (?:and )?)?"
_TIMESTAMP = r"\d{4}-\d\d-\d\d[t ][\d:.]{5,15}(?:z|[+-]\d\d:?\d\d)?|\w{3}, \d\d \w{3} \d{4} [\d:]{8} gmt"
_TRIGGERS = ("retry", "again", "reset", "wait", "available in")
_LEAD_IN = (
    r"(?:retry[-_ ]?after(?:_seconds)?|(?:retry|again)(?: (?:your|the) request)? (?:in|after|at)"
    r"|retrydelay|retry_delay \{\s+seconds"
    r"|(?:limit|quota|window)[^.\n]{0,60}?(?:\. [a-z ]{0,12})?resets? (?:in|at|after)"
    r"|reset_at|expected available in|please wait(?: for)?|a wait of)"
    r"[\s\"':=]{1,5}(?:about |approximately |at least )?(?=\w)"
)
# Larger numbers are moments, not lengths: Unix time in seconds, then in milliseconds.
_EPOCH_SECONDS = 1.5e9
_EPOCH_MILLISECONDS = 1.5e12


def wait_in_headers(headers: Mapping[str, str], status: int | None) -> float | None:
    """Read ``Retry-After``, or else the latest reset time of a limit that has run out."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if wait := as_wait(f"{headers.get(name)}ms"):
            return wait
    if (wait := as_wait(headers.get("retry-after"))) is not None:
        return wait
    waits = [as_wait(value) for name, value in headers.items() if _is_spent(name, headers, status)]
    return max(filter(None, waits), default=None)


def _is_spent(name: str, headers: Mapping[str, str], status: int | None) -> bool:
    # Many APIs send reset times with every response, a 404 included.
    if "limit" not in name or "reset" not in name:
        return False
    remaining = headers.get(name.replace("reset", "remaining"))
    return status == 429 if remaining is None else remaining in ("0", "0.0") and status in (403, 429)


def wait_in_text(text: str) -> float | None:
    """Return the last wait that lower-case ``text`` asks for."""
    if not any(trigger in text for trigger in _TRIGGERS):
        return None
    waits = [as_wait(text[match.end() : match.end() + 60]) for match in re.finditer(_LEAD_IN, text)]
    return next((wait for wait in reversed(waits) if wait is not None), None)


def as_wait(value: object) -> float | None:
    """Turn a length of time or a moment, as an object or at the start of a text, into seconds from now."""
    if isinstance(value, str):
        text = value.strip()[:200].lower()
        value = _moment(text) or _length(text)
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, datetime):
        return max(0.0, value.replace(tzinfo=value.tzinfo or UTC).timestamp() - time.time())
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        return None
    if value < _EPOCH_SECONDS:
        return float(value)
    return max(0.0, (value / 1000 if value >= _EPOCH_MILLISECONDS else value) - time.time())


def _moment(text: str) -> datetime | None:
    match = (text[4:5] == "-" or text[3:4] == ",") and re.match(_TIMESTAMP, text)
    if not match:
        return None
    from email.utils import parsedate_to_datetime

    try:
        parse = datetime.fromisoformat if text[0].isdigit() else parsedate_to_datetime
        return parse(match[0].upper().rstrip("."))
    except ValueError:
        return None


def _length(text: str) -> float | None:
    """Add up ``1m30s`` or ``2 hours and 5 minutes``. A bare number is seconds; ``3 attempts`` is nothing."""
    total = None
    while match := re.match(_AMOUNT, text):
        number, unit, text = float(match[1]), match[2][:3], text[match.end() :]
        if not unit and total is None:
            return None if text[:1] in (":", "-", "/") else number
        if unit not in _UNITS:
            break
        total = (total or 0) + number * _UNITS[unit]
    return total
