"""Records leave a worker through Airflow's task state store, which every executor can reach."""

from __future__ import annotations

from typing import Any

import msgspec

from airflow_triage.records.decision import DecisionRecord, UsageRecord

KEY_PREFIX = "triage.decision."
USAGE_KEY_PREFIX = "triage.usage."
PAUSE_KEY = "triage.paused_run"


def save_record(record: DecisionRecord | UsageRecord, store: Any) -> None:
    prefix = KEY_PREFIX if isinstance(record, DecisionRecord) else USAGE_KEY_PREFIX
    # Loop passes repeat the map index and try number, and a reschedule repeats the task instance id.
    key = f"{prefix}{record.task.ti_id if record.task else ''}.{record.id}"
    # Through JSON, because the store refuses tuples.
    store.set(key, msgspec.json.decode(msgspec.json.encode(record)))
