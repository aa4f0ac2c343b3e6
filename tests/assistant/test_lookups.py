import pytest
from airflow import settings
from sqlalchemy import create_engine

from airflow_triage.assistant.budget import Budget
from airflow_triage.plugin.assistant.lookups import Lookups
from airflow_triage.plugin.assistant.rights import Asker
from airflow_triage.plugin.assistant.subjects import Subject
from airflow_triage.plugin.store import airflow_tables, tables


@pytest.mark.parametrize(("sends_logs", "cause"), [(True, "a line of output"), (False, "AirflowException")])
def test_a_history_quotes_output_only_if_logs_may_be_sent(sends_logs, cause, monkeypatch):
    engine = create_engine("sqlite://")
    rows = {
        tables.cause: {"id": 1, "title": "a line of output", "exception_type": "AirflowException"},
        tables.failure: {"ti_id": "t", "cause_id": 1, "dag_id": "shop"},
    }
    with engine.begin() as connection:
        for table, row in rows.items():
            table.create(connection)
            connection.execute(table.insert(), {each.name: 0 for each in table.c} | row)
    failed = airflow_tables.Try(
        "t", ("shop", "run", "load", -1), None, 1, 0, "failed", 1, 2, None, None, True
    )
    monkeypatch.setattr(settings, "get_engine", lambda: engine)
    monkeypatch.setattr(airflow_tables, "latest_tries", lambda *_: [failed])
    subject = Subject("key", "shop", "run", "load", -1, 1, "t", None)
    lookups = Lookups(subject, Asker("ann", lambda right: True), Budget(), sends_logs)
    assert lookups.task_history().numbered().endswith(f"failed after 1 s: {cause}")
