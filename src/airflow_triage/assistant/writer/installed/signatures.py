"""What an operator takes, gathered along its parents."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_triage.assistant.writer.installed.modules import find_class
from airflow_triage.assistant.writer.installed.outlines import Class, Outline, Parameter

BASE_OPERATOR = "airflow.sdk.bases.operator.BaseOperator"
BASE_SENSOR = "airflow.sdk.bases.sensor.BaseSensorOperator"

_PLAIN_BASES = ("ABC", "Generic", "Protocol", "object")
_MAX_DEPTH = 20


@dataclass(frozen=True)
class Signature:
    name: str
    doc: str
    lineage: tuple[str, ...]
    """The paths of the class and its parents."""
    parameters: dict[str, Parameter]
    own: tuple[str, ...]
    """Those that not every operator has."""
    required: tuple[str, ...]
    is_open: bool
    """It may take names that could not be read."""


def signature(path: str, within: Outline | None = None) -> Signature | None:
    """``None`` unless the name leads to an operator or a sensor."""
    found = find_class(path, within)
    lineage = _lineage(*found) if found else {}
    if not found or BASE_OPERATOR not in lineage:
        return None
    parameters: dict[str, Parameter] = {}
    own, required = [], []
    supplied: frozenset[str] | None = frozenset()
    is_open = False
    for home, each in lineage.items():
        if each is None:
            is_open, supplied = True, None
        if each is None or not (constructor := each.constructor):
            continue
        taken = [*constructor.parameters, *(Parameter(name, "", "...") for name in sorted(constructor.reads))]
        for parameter in [one for one in taken if one.name not in parameters]:
            parameters.setdefault(parameter.name, parameter)
            if home != BASE_OPERATOR:
                own.append(parameter.name)
            if parameter.default is None and supplied is not None and parameter.name not in supplied:
                required.append(parameter.name)
        if home == BASE_OPERATOR or not constructor.takes_more:
            break
        is_open = is_open or not constructor.passes_on
        is_known = supplied is not None and constructor.supplies is not None
        supplied = (supplied or frozenset()) | (constructor.supplies or frozenset()) if is_known else None
    name, doc = found[1].name, found[1].doc
    return Signature(name, doc, tuple(lineage), parameters, tuple(own), tuple(required), is_open)


def _lineage(module: Outline, found: Class, depth: int = 0) -> dict[str, Class | None]:
    """In the order of method resolution, with ``None`` for a parent that cannot be found."""
    path = f"{module.name}.{found.name}"
    lineage: dict[str, Class | None] = {path: found}
    for base in () if path == BASE_OPERATOR else found.bases:
        if base.rpartition(".")[2] in _PLAIN_BASES:
            continue
        parent = find_class(base, module) if depth < _MAX_DEPTH and base != found.name else None
        for name, each in (_lineage(*parent, depth + 1) if parent else {base: None}).items():
            # A shared parent comes after all its children.
            lineage.pop(name, None)
            lineage[name] = each
    return lineage
