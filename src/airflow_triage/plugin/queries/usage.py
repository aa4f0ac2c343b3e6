"""Model requests, tokens and cost. A team's own prices apply on reading, so they cover the past too."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Table, case, func, select

from airflow_triage.plugin.queries.windows import moment, sums
from airflow_triage.plugin.settings import DAY, Price, prices
from airflow_triage.plugin.store.tables import usage_day
from airflow_triage.records import ModelUsage
from airflow_triage.retry_policies.fleet.guards import Spend

POLICY_PURPOSE, DIAGNOSIS_PURPOSE, WRITER_PURPOSE = _CAPPED = "retry policy", "diagnosis", "code writer"

COLUMNS = ("requests", "input_tokens", "cached_tokens", "output_tokens", "cost_usd", "unpriced_requests")
_KEYS = {
    "day": ["day"],
    "dag": ["dag_id"],
    "task": ["task_id", "dag_id"],
    "model": ["model"],
    "purpose": ["purpose"],
}


def priced(price: Price, fresh: Any, cached: Any, output: Any) -> Any:
    """Work on numbers or on columns."""
    cached_price = price.input if price.cached is None else price.cached
    return (fresh * price.input + cached * cached_price + output * price.output) / 1e6


def cost_of(used: ModelUsage) -> float | None:
    price = prices().get(used.model or "")
    if price is None or used.input_tokens is None:
        return used.cost_usd
    cached = used.cached_tokens or 0
    return float(priced(price, max(0, used.input_tokens - cached), cached, used.output_tokens or 0))


def spend_today(connection: Connection) -> Spend:
    """What counts toward the daily cap."""
    today = Spend().today()
    query = select(*summed(usage_day)).where(usage_day.c.day == today.day, usage_day.c.purpose.in_(_CAPPED))
    totals = totals_of(connection.execute(query).all())
    return Spend(today.day, totals["requests"], totals["cost_usd"] or 0.0)


def summed(table: Table) -> list[Any]:
    c, own = table.c, prices()
    columns = {name: c[name] for name in COLUMNS}
    if own:
        costs = {
            model: priced(price, c.input_tokens, c.cached_tokens, c.output_tokens)
            for model, price in own.items()
        }
        columns["cost_usd"] = case(costs, value=c.model, else_=c.cost_usd)  # type: ignore[assignment]
        columns["unpriced_requests"] = case(
            (c.model.in_(own), c.unmeasured_requests), else_=c.unpriced_requests
        )  # type: ignore[assignment]
    return [func.sum(column).label(name) for name, column in columns.items()]


def totals_of(rows: Sequence[Any]) -> dict[str, Any]:
    values = [sums(row, COLUMNS) for row in rows]
    totals: dict[str, Any] = {name: sum(each[name] for each in values) for name in COLUMNS}
    if totals["unpriced_requests"] == totals["requests"]:
        totals["cost_usd"] = None
    return totals


def report(
    connection: Connection, dag_ids: Collection[str], days: int, by: str, limit: int, offset: int
) -> dict[str, Any]:
    c, first = usage_day.c, int(time.time() // DAY) - days + 1
    base = select(*summed(usage_day)).where(c.day >= first, c.dag_id.in_(dag_ids))
    models = connection.execute(base.add_columns(c.model).group_by(c.model)).all()
    keys = [c[name] for name in _KEYS[by]]
    order = (
        [] if by == "day" else [base.selected_columns.cost_usd.desc(), base.selected_columns.requests.desc()]
    )
    query = (
        base.add_columns(*keys, func.count().over().label("total")).group_by(*keys).order_by(*order, *keys)
    )
    rows = connection.execute(query.limit(limit).offset(offset)).all()
    return {
        "since": moment(first * DAY),
        "totals": totals_of(models),
        "rows": [
            {"key": _key(row, by), "dag_id": row.dag_id if by == "task" else None, **totals_of([row])}
            for row in rows
        ],
        "total_entries": rows[0].total if rows else 0,
        "unpriced_models": sorted(row.model for row in models if row.unpriced_requests),
    }


def _key(row: Any, by: str) -> str:
    value = row._mapping[_KEYS[by][0]]
    return str(datetime.fromtimestamp(value * DAY, UTC).date() if by == "day" else value)
