"""Turn one answer of the model into code, and check that code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from airflow_triage.assistant.writer import rendering
from airflow_triage.assistant.writer.answers import Answer, Code, DagSpec, Edits, OperatorConfig
from airflow_triage.assistant.writer.checks import UNFINISHED, Report, error, specs
from airflow_triage.assistant.writer.checks.leaks import leaks
from airflow_triage.assistant.writer.edits import edited
from airflow_triage.assistant.writer.kinds import RECIPES
from airflow_triage.assistant.writer.masks import UNKNOWN, Masked
from airflow_triage.assistant.writer.prompts import Shown
from airflow_triage.assistant.writer.requests import WriteRequest
from airflow_triage.assistant.writer.results import Issue

_FENCED = re.compile(r"\s*```\w*\n(.*?)```\s*", re.DOTALL)
_UNKNOWN_MASK = (
    "*** is a mask, and it is not clear here for which value. Leave masked lines as they were, "
    "or read the value from an Airflow connection or variable."
)


@dataclass(frozen=True)
class Draft:
    answer: Answer = field(default_factory=Answer)
    code: str = ""
    checks: list[str] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    """Free of hidden values, so the model may see them."""

    @property
    def errors(self) -> list[Issue]:
        return [issue for issue in self.issues if issue.severity == "error"]

    @property
    def repairable(self) -> list[Issue]:
        return [issue for issue in self.errors if issue.check in self.checks]


def checked(answer: Answer, request: WriteRequest, shown: Shown, seconds: float) -> Draft:
    written, report = _written(answer, shown.existing)
    code = shown.with_addresses(written.restored(UNKNOWN if shown.has_masks else "***"))
    if code.strip():
        recipe = RECIPES[request.kind]
        found = recipe.check(code, request, seconds)
        if request.kind == "dag_file":
            found = _excusing_old(
                found, code, shown.existing.restored(), lambda old: recipe.check(old, request, seconds)
            )
        report |= found | {"leaks": leaks(code, recipe.language, shown.existing.restored())}
        if shown.has_masks:
            lines = enumerate(code.split("\n"), 1)
            report["masks"] = [
                error("masks", _UNKNOWN_MASK, number) for number, line in lines if UNKNOWN in line
            ]
    elif not any(report.values()):
        report["syntax"] = [error("syntax", "The answer holds no code.")]
    issues = [
        # Those two quote nothing of the code.
        issue
        if check in ("leaks", "masks")
        else replace(issue, message=written.scrubbed(issue.message, issue.line))
        for check, listed in report.items()
        for issue in listed
    ]
    issues.sort(key=lambda issue: (issue.severity, issue.line or 0))
    code = code.replace("\n", shown.line_end) if code.strip() else ""
    return Draft(answer, code, [check for check in report if check != UNFINISHED], issues)


def _written(answer: Answer, existing: Masked) -> tuple[Masked, Report]:
    """The code with its masks, and what checking the answer's structure found."""
    if isinstance(answer, Edits):
        return edited([(each.old, each.new) for each in answer.edits], existing)
    if isinstance(answer, DagSpec):
        operators = [rendering.operator_named(task.operator) for task in answer.tasks]
        report = specs.dag_report(answer) | specs.tasks_report(answer.tasks, operators, answer.default_args)
        text = rendering.dag_file(answer, [*filter(None, operators)]) if all(operators) else ""
    elif isinstance(answer, OperatorConfig):
        operator = rendering.operator_named(answer.operator)
        report = specs.tasks_report([answer], [operator], {})
        text = rendering.task_file(answer, operator) if operator else ""
    else:
        assert isinstance(answer, Code)
        fenced = _FENCED.fullmatch(answer.code)
        report, text = {}, (fenced[1] if fenced else answer.code).replace("\r\n", "\n")
    return existing.rewritten(text), report


def _excusing_old(report: Report, code: str, old: str, check: Callable[[str], Report]) -> Report:
    """Make warnings of the errors that the file had before, unless of syntax, which stops other checks."""
    errors = [
        issue for name, issues in report.items() if name not in ("syntax", UNFINISHED) for issue in issues
    ]
    if not (errors := [issue for issue in errors if issue.severity == "error"]):
        return report
    before, lines, old_lines = check(old), code.split("\n"), {*old.split("\n")}
    untouched = {
        issue for issue in errors if issue.line and "".join(lines[issue.line - 1 : issue.line]) in old_lines
    }
    # Of a file that did not parse nothing is known, and an edit elsewhere can leave a name undefined.
    plausible = {issue for issue in untouched if not issue.message.startswith("F821")}
    excused = plausible if before["syntax"] else _repeated(errors, untouched, before)
    return {
        name: [
            replace(issue, severity="warning", message=f"Already in the file: {issue.message}")
            if issue in excused
            else issue
            for issue in issues
        ]
        for name, issues in report.items()
    }


def _repeated(errors: list[Issue], untouched: set[Issue], before: Mapping[str, list[Issue]]) -> set[Issue]:
    def gist(issue: Issue) -> str:
        return re.sub(r"line \d+", "", issue.message)

    left, repeated = Counter(gist(issue) for issues in before.values() for issue in issues), set()
    for issue in sorted(errors, key=lambda issue: issue not in untouched):
        left[gist(issue)] -= 1
        if left[gist(issue)] >= 0:
            repeated.add(issue)
    return repeated
