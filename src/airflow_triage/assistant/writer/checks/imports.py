"""Every import must resolve in this environment."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from airflow_triage.assistant.writer.checks import error, warning
from airflow_triage.assistant.writer.installed import modules
from airflow_triage.assistant.writer.installed.outlines import Function, dotted
from airflow_triage.assistant.writer.results import Issue

_RUNS_ELSEWHERE = re.compile(r"task\.\w*(virtualenv|external_python|docker|kubernetes)\b")
_ELSEWHERE_OPERATORS = ("VirtualenvOperator", "ExternalPythonOperator")


def imports(tree: ast.Module) -> list[Issue]:
    nodes = [*ast.walk(tree)]
    elsewhere = {
        dotted(keyword.value)
        for node in nodes
        if isinstance(node, ast.Call) and dotted(node.func).endswith(_ELSEWHERE_OPERATORS)
        for keyword in node.keywords
        if keyword.arg == "python_callable"
    }
    skipped = {
        inner
        for node in nodes
        if isinstance(node, Function) and (node.name in elsewhere or _has_own_environment(node))
        for inner in ast.walk(node)
    }
    found: dict[str, Issue] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in skipped:
            for issue in _issues(node):
                found.setdefault(issue.message, issue)
    return [*found.values()]


def _has_own_environment(function: Function) -> bool:
    names = (dotted(each.func if isinstance(each, ast.Call) else each) for each in function.decorator_list)
    return any(map(_RUNS_ELSEWHERE.search, names))


def _issues(node: ast.Import | ast.ImportFrom) -> Iterator[Issue]:
    names, line = [alias.name for alias in node.names], node.lineno
    if isinstance(node, ast.Import):
        yield from (error("imports", problem, line) for problem in map(_unavailable, names) if problem)
    elif node.level or not node.module:
        yield error(
            "imports", f"The relative import from {'.' * node.level}{node.module or ''} has no package.", line
        )
    elif problem := _unavailable(node.module):
        yield error("imports", problem, line)
    else:
        for name in names:
            if name != "*" and not modules.has_name(node.module, name):
                yield error("imports", f"The installed {node.module} has no {name}.", line)
            elif moved := modules.new_path(node.module, name):
                yield warning("imports", f"{node.module}.{name} is deprecated. Use {moved}.", line)


def _unavailable(name: str) -> str | None:
    if not modules.has_module(name):
        return f"The module {name} is not installed."
    # A provider ships modules that work only with one of its extras.
    module = modules.read(name) if name.startswith("airflow.providers.") else None
    missing = [each for each in module.outline.needs if not modules.has_module(each)] if module else []
    return f"The module {name} needs {missing[0]}, which is not installed." if missing else None
