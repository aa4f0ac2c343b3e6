"""SQL and Bash that a task is given as a parameter."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from msgspec.structs import replace

from airflow_triage.assistant.writer.checks import Report
from airflow_triage.assistant.writer.checks.templates import jinja
from airflow_triage.assistant.writer.checks.where import unbounded_writes

Script = tuple[str, object, str, int | None]
"""A parameter's name and value, then how an issue's message begins, and its line."""


def embedded(scripts: Iterable[Script]) -> Report:
    report: Report = {}
    for name, value, prefix, line in scripts:
        for text in value if isinstance(value, list) else [value]:
            if name not in ("sql", "bash_command") or not isinstance(text, str):
                continue
            found = jinja(text) | ({"where": unbounded_writes(text, "")} if name == "sql" else {})
            for check, issues in found.items():
                placed = (replace(each, message=prefix + each.message, line=line) for each in issues)
                report.setdefault(check, []).extend(placed)
    return report


def literal_arguments(tree: ast.Module) -> list[Script]:
    return [
        (node.arg, each.value, "", each.lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.keyword) and node.arg
        for each in (node.value.elts if isinstance(node.value, ast.List | ast.Tuple) else [node.value])
        if isinstance(each, ast.Constant)
    ]
