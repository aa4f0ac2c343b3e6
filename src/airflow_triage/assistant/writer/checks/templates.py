"""Read SQL or Bash that holds Jinja, without rendering it."""

from __future__ import annotations

import re
from dataclasses import dataclass

import jinja2

from airflow_triage.assistant.writer.checks import error, warning
from airflow_triage.assistant.writer.results import Issue

PLACEHOLDER = "TEMPLATED"

_TAG = re.compile(
    r"""\{%[-+]?\s*raw\s*[-+]?%\}(?P<raw>.*?)\{%[-+]?\s*endraw\s*[-+]?%\}
    | \{\#.*?\#\}
    | (?P<value>\{\{(?:'[^']*'|"[^"]*"|[^'"])*?\}\}(?!\}))
    | \{%[-+]?\s*(?P<word>\w+)(?P<rest>.*?)%\}""",
    re.DOTALL | re.VERBOSE,
)
_OPENERS = ("if", "for", "macro", "call")
_Branch = tuple[int, int]
"""The number of a block, and that of one of its branches."""


@dataclass(frozen=True)
class _Piece:
    text: str
    path: tuple[_Branch, ...]


def template_issues(code: str) -> list[Issue]:
    try:
        jinja2.Environment(extensions=["jinja2.ext.do"]).parse(code)
    except jinja2.TemplateSyntaxError as fault:
        # A script without any template, such as one with `${#items[@]}`, may not be meant for Jinja.
        issue = error if "{{" in code or "{%" in code else warning
        advice = "Put text that is not a template between {% raw %} and {% endraw %}."
        return [issue("jinja", f"Airflow cannot render this: {fault.message} {advice}", fault.lineno)]
    except RecursionError:
        return [error("jinja", "The template is nested too deeply.")]
    return []


def readings(code: str, value: str = PLACEHOLDER) -> list[str]:
    """Texts that the template may render to, with its line numbers. Every branch is in at least one.

    The first takes the first branch of each block. The others take as few as they can, which is what
    shows a clause to be optional.
    """
    if template_issues(code):
        return [code]
    pieces, last = _pieces(code, value)
    paths = dict.fromkeys(piece.path for piece in pieces)
    choices = [dict.fromkeys(last, 0), last, *(last | dict(path) for path in paths)]
    return [*dict.fromkeys(_reading(pieces, choice) for choice in choices)]


def _reading(pieces: list[_Piece], choice: dict[int, int]) -> str:
    return "".join(
        piece.text if all(choice[block] == branch for block, branch in piece.path) else _breaks(piece.text)
        for piece in pieces
    )


def _pieces(code: str, value: str) -> tuple[list[_Piece], dict[int, int]]:
    """Also, for each block, its `else` branch, or -1 if it has none."""
    pieces, at = [], 0
    path: list[_Branch] = []
    last: dict[int, int] = {}
    for tag in _TAG.finditer(code):
        shown = tag["raw"] or (value if tag["value"] else "")
        breaks = "\n" * (tag[0].count("\n") - shown.count("\n"))
        pieces.append(_Piece(code[at : tag.start()] + shown + breaks, tuple(path)))
        at, word = tag.end(), tag["word"] or ""
        if word in _OPENERS or (word == "set" and "=" not in tag["rest"]):
            path.append((len(last), 0))
            last[len(last)] = -1
        elif path and word in ("elif", "else"):
            block, branch = path[-1] = path[-1][0], path[-1][1] + 1
            last[block] = branch if word == "else" else -1
        elif path and word.removeprefix("end") in (*_OPENERS, "set") and word.startswith("end"):
            path.pop()
    return [*pieces, _Piece(code[at:], tuple(path))], last


def _breaks(text: str) -> str:
    return "\n" * text.count("\n")
