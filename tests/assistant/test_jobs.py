import pytest

from airflow_triage.assistant.writer.requests import WriteRequest
from airflow_triage.plugin.assistant import jobs


@pytest.mark.parametrize(
    ("conn_id", "setting", "words"),
    [
        (None, "", "The assistant is off"),
        ("absent", "", "absent"),
        ("llm", "WRITER_MAX_REPAIRS", "writer_max_repairs = many is invalid"),
        ("llm", "ASSISTANT_MAX_STEPS", "assistant_max_steps = many is invalid"),
    ],
)
def test_a_wrong_setup_is_named_before_the_job_starts(model, ledger, monkeypatch, conn_id, setting, words):
    if setting:
        monkeypatch.setenv(f"AIRFLOW__TRIAGE__{setting}", "many")
    with pytest.raises(jobs.Unavailable, match=words):
        jobs.writer(WriteRequest(kind="sql", description="One"), conn_id, ledger)
