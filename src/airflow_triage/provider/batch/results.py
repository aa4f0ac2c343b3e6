"""From the vendor's results to one JSONL row for each request, and the manifest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from tempfile import TemporaryFile
from typing import Any

import msgspec

from airflow_triage.provider.batch.base import BatchAdapter, BatchState, RawResultItem
from airflow_triage.provider.batch.costs import Tally, save_usage
from airflow_triage.provider.batch.dispatch import split_model_id
from airflow_triage.provider.batch.ledger import Job, Ledger, LedgerStore, publish
from airflow_triage.provider.batch.output_schema import OutputSpec, text_of

# A row's status, and its name in the manifest's counts.
_COUNTED_AS = {
    "success": "succeeded",
    "error": "errored",
    "invalid_output": "invalid_output",
    "expired": "expired",
    "cancelled": "cancelled",
    "missing": "missing",
}


class Row(msgspec.Struct):
    custom_id: str
    index: int
    status: str
    output: Any = None
    raw_output: str | None = None
    error: Mapping[str, Any] | None = None
    model: str | None = None
    usage: Mapping[str, int] | None = None
    finish_reason: str | None = None


@dataclass(frozen=True)
class Reader:
    """Whatever it reads to the end goes to the usage page."""

    context: Any
    adapter: BatchAdapter
    ledger: Ledger
    dropped: Counter[str] = field(default_factory=Counter)

    def read(self, job: Job) -> Iterator[tuple[int, RawResultItem]]:
        """Yield each result once, with the index of its request among the task's."""
        indexes, tally, (_, model) = job.indexes, Tally(), split_model_id(self.ledger.model_id)
        seen = bytearray(len(indexes))
        for item in self.adapter.iter_results(job.batch_id):
            if not 0 <= item.index < len(indexes):
                self.dropped["out_of_range"] += 1
            elif seen[item.index]:
                self.dropped["duplicate"] += 1
            else:
                seen[item.index] = 1
                tally.add(item, model)
                yield indexes[item.index], item
        if usage := tuple(tally.usage(self.adapter, self.ledger.llm_conn_id)):
            save_usage(self.context, job, usage)

    def settled(self, job: Job) -> list[int]:
        """Return the requests of a job that a retry does not send again."""
        return [index for index, item in self.read(job) if item.provider_status != "cancelled"]


def land(
    reader: Reader, states: Mapping[str, BatchState], spec: OutputSpec, store: LedgerStore
) -> tuple[dict[str, Any], Counter[str]]:
    """Write the results. Return the manifest, and how many requests each batch left for a retry."""
    counts: Counter[str] = Counter()
    left: Counter[str] = Counter()
    written, encode = bytearray(reader.ledger.request_count), msgspec.json.Encoder().encode
    with TemporaryFile() as file:
        for job in reversed(reader.ledger.jobs):
            status = states[job.batch_id].status
            for row in _rows(reader, job, status, spec, store.prefix, written):
                file.write(encode(row) + b"\n")
                written[row.index] = 1
                counts[row.status] += 1
                if status in ("cancelled", "failed") and row.status in ("cancelled", "missing"):
                    left[job.batch_id] += 1
        file.seek(0)
        publish(file, store.results)
    return _manifest(reader, spec, store, counts), left


def _rows(
    reader: Reader, job: Job, status: str, spec: OutputSpec, prefix: str, written: bytearray
) -> Iterator[Row]:
    for index, item in reader.read(job):
        if not written[index]:
            yield _row(f"{prefix}-{index}", index, item, reader.adapter, spec)
    unlisted = status if status in ("expired", "cancelled") else "missing"
    yield from (Row(f"{prefix}-{index}", index, unlisted) for index in job.indexes if not written[index])


def _row(custom_id: str, index: int, item: RawResultItem, adapter: BatchAdapter, spec: OutputSpec) -> Row:
    status = "error" if item.provider_status == "errored" else item.provider_status
    row = Row(custom_id, index, status, None, None, item.error, item.model, item.usage, item.finish_reason)
    if status == "success":
        output = adapter.extract_output(item, spec)
        try:
            row.output = spec.read(output)
        except Exception as error:  # A user's validator may raise anything, and the other rows are paid for.
            row.status, row.raw_output = "invalid_output", text_of(output)
            row.error = {
                "type": "output_validation_error",
                "message": str(error)[:2000],
                "provider_code": None,
                "stage": "output_validation",
            }
    return row


def _manifest(reader: Reader, spec: OutputSpec, store: LedgerStore, counts: Counter[str]) -> dict[str, Any]:
    ledger = reader.ledger
    whole = "succeeded" if counts["success"] == ledger.request_count else "partial"
    return {
        "schema_version": 1,
        "batch_id": ledger.jobs[0].batch_id,
        "batch_ids": [job.batch_id for job in ledger.jobs],
        "adapter": ledger.adapter,
        "llm_conn_id": ledger.llm_conn_id,
        "model_id": ledger.model_id,
        "output_type_ref": spec.reference,
        "structured": spec.is_structured,
        "result_uri": str(store.results),
        "request_count": ledger.request_count,
        "counts": {name: counts[status] for status, name in _COUNTED_AS.items()},
        "duplicate_result_count": reader.dropped["duplicate"],
        "out_of_range_result_count": reader.dropped["out_of_range"],
        "ordered": False,
        "rejoin_key": "index",
        "custom_id_prefix": store.prefix,
        "terminal_reason": next((each for each in ("expired", "cancelled") if counts[each]), whole),
        "submitted_at": ledger.jobs[0].sent_at.isoformat(),
        "completed_at": datetime.now(UTC).isoformat(),
    }
