"""The checks. None of them runs the code, or imports a module that it names."""

from airflow_triage.assistant.writer.results import Issue

Report = dict[str, list[Issue]]
"""What each check found. A check that did not run is absent."""

UNFINISHED = "unfinished"
"""Holds the errors of linters that gave no verdict, which no repair can mend."""


def error(check: str, message: str, line: int | None = None) -> Issue:
    return Issue("error", check, line, message)


def warning(check: str, message: str, line: int | None = None) -> Issue:
    return Issue("warning", check, line, message)
