"""Credentials written into code. Redaction's rules are made for logs, so here only literal text counts."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal

from airflow_triage.assistant.writer.checks import error, warning
from airflow_triage.assistant.writer.results import Issue
from airflow_triage.redaction import _find
from airflow_triage.redaction._assignments import assigned_secrets
from airflow_triage.redaction._encodings import Span, layers, registered_secrets
from airflow_triage.redaction._rules import CREDENTIALS
from airflow_triage.redaction._words import is_generated, sensitivity

Language = Literal["python", "bash", "sql"]

_QUOTED = r"""'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+\""""
_LITERALS = {
    "python": (
        r"""(?P<prose>\#[^\n]*|(?m:^)[ \t]*(?P<doc>'{3}|"{3}).*?(?P=doc))"""
        rf"""|(?P<q>'{{3}}|"{{3}}).*?(?P=q)|{_QUOTED}"""
    ),
    "sql": r"""(?P<prose>--[^\n]*|/\*.*?\*/)|'[^']*+'|"[^"]*+\"""",
    # In a shell, every word is literal.
    "bash": r"(?P<prose>(?m:^)[ \t]*\#[^\n]*)|[^\n]+",
}
# A variable, a command's output, a template or a format field.
_COMPUTED = re.compile(
    r"""^[\s\\'"]*(?:\$[\w{(@]|`|\{|<|%[s(]|:\w+$|\?$|$)|\$[{(]|\{[{%]|\{[A-Za-z_][^{}]*\}|^['"]\s*[+%,)]"""
)
_NAME = re.compile(r"[A-Za-z]+(?:[_./-][A-Za-z]+)*")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token)\s*")
_ADVICE = "Read it from an Airflow connection or variable."


def leaks(code: str, language: Language, existing: str) -> list[Issue]:
    found: dict[int, Issue] = {}
    for start, end in sorted(_credentials(code, language)):
        line = code.count("\n", 0, start) + 1
        if code[start:end] not in existing:
            found[line] = error("leaks", f"A credential is written into the code. {_ADVICE}", line)
        else:
            found.setdefault(
                line, warning("leaks", f"The code already held this credential. {_ADVICE}", line)
            )
    return [*found.values()]


def _credentials(code: str, language: Language) -> Iterator[Span]:
    literals = [*re.finditer(_LITERALS[language], code, re.DOTALL)]
    starts, views = [literal.start() for literal in literals], layers(code)
    # A password such as `postgres` is registered too, and is also an ordinary word.
    yield from (span for span in registered_secrets(code) if not code[slice(*span)].isalpha())
    for is_named, finder in ((False, CREDENTIALS.find), (True, assigned_secrets)):
        for start, end in _find(views, finder):
            literal = literals[at - 1] if (at := bisect_right(starts, start)) else None
            if not literal or start >= literal.end():
                continue
            # A value that starts at a closing quote is joined on by the code.
            value = code[start : min(end, literal.end() - (language != "bash" and not literal["prose"]))]
            if not value.strip("*") or _COMPUTED.search(value) or _is_in_template(code, start):
                continue
            if not is_named or _is_value(value, bool(literal["prose"])):
                yield start, end


def _is_in_template(code: str, at: int) -> bool:
    before = code[max(0, at - 200) : at]
    return (
        before.rfind("{{") > before.rfind("}}")
        and code[at - 1] not in "'\""
        and "\n" not in before[before.rfind("{{") :]
    )


def _is_value(value: str, is_prose: bool) -> bool:
    """Tell a credential from the name of one, and from a sentence about one."""
    if is_prose:
        return any(map(str.isdigit, value)) and not any(map(str.isspace, value))
    is_name = _NAME.fullmatch(value) and not value.isalpha() and not is_generated(value)
    return not (
        _SCHEME.fullmatch(value)
        or (is_name and (sensitivity(value) or re.search(r"(?i)conn|default|/", value)))
    )
