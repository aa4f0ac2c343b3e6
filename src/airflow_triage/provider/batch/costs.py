"""What one batch used, at the batch price, as a record for the usage page."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from genai_prices import Usage, calc_price

from airflow_triage.provider.batch.base import BatchAdapter, RawResultItem
from airflow_triage.provider.batch.ledger import Job
from airflow_triage.records import FORMAT_VERSION, ModelUsage, TaskTry, UsageRecord, save_record

log = logging.getLogger(__name__)

# A record's counts must stay under 2**31.
_MOST_TOKENS = 2**30
Inputs = tuple[tuple[str, int], ...]


class Tally:
    """Requests are grouped by their input counts, which set the price of every token.

    A sum of inputs would reach the dearer rate for long prompts, and a price for each request is slow.
    """

    def __init__(self) -> None:
        self._groups: dict[str, dict[Inputs, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))

    def add(self, item: RawResultItem, default_model: str) -> None:
        if item.usage or item.provider_status == "success":
            inputs = dict(item.usage or {})
            output = inputs.pop("output_tokens", 0)
            group = self._groups[item.model or default_model][tuple(inputs.items())]
            group[0] += 1
            group[1] += output

    def usage(self, adapter: BatchAdapter, conn_id: str) -> Iterator[ModelUsage]:
        for model, groups in self._groups.items():
            # Under its own name, since `[triage] prices` would put a model's ordinary price in its place.
            names = (conn_id, f"{model} (batch)", adapter.name)
            if () in groups:
                yield ModelUsage(*names, requests=groups[()][0])
            if measured := {inputs: group for inputs, group in groups.items() if inputs}:
                yield from _records(names, measured, _cost(adapter, model, measured))


def _records(
    names: tuple[str, str, str], groups: dict[Inputs, list[int]], cost: float | None
) -> Iterator[ModelUsage]:
    total: Counter[str] = Counter()
    for inputs, (requests, output) in groups.items():
        total.update({name: tokens * requests for name, tokens in inputs}, requests=requests, output=output)
    parts = max(total.values()) // _MOST_TOKENS + 1
    for part in range(parts):
        fresh, cached, output, requests = (
            (total[name] + part) // parts
            for name in ("input_tokens", "cache_read_tokens", "output", "requests")
        )
        yield ModelUsage(*names, fresh, cached, output, None if cost is None else cost / parts, requests)


def _cost(adapter: BatchAdapter, model: str, groups: dict[Inputs, list[int]]) -> float | None:
    def price(inputs: Inputs, output: int, processing: str = "batch") -> float:
        usage, context = Usage(**dict(inputs), output_tokens=output), {"processing": processing}
        return float(calc_price(usage, model, provider_id=adapter.name, price_context=context).total_price)

    try:
        is_listed = price((), 1000) < price((), 1000, "standard")
        total = sum(
            price(inputs, output) + (price(inputs, 0) * (requests - 1) if requests > 1 else 0)
            for inputs, (requests, output) in groups.items()
        )
    except (LookupError, ValueError):
        return None
    return total if is_listed else total * adapter.price_factor


def save_usage(context: Any, job: Job, usage: tuple[ModelUsage, ...]) -> None:
    """Every try that reads a job's results writes the same key, which ingestion counts once."""
    ti = context["ti"]
    task = TaskTry(job.ti_id, ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)
    record = UsageRecord(version=FORMAT_VERSION, id=job.key, task=task, purpose="batch", usage=usage)
    try:
        save_record(record, context["task_state_store"])
    except Exception as error:
        log.warning("Could not store the usage of batch %s: %s", job.batch_id, error)
