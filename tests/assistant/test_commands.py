import json

import pytest
from airflow.cli.cli_parser import get_parser

from scripts.scripted_model import answer


def triage(*words):
    args = get_parser().parse_args(["triage", *words])
    args.func(args)


@pytest.fixture(autouse=True)
def process_context(monkeypatch):
    """The commands set this for the rest of their process."""
    monkeypatch.setenv("_AIRFLOW_PROCESS_CONTEXT", "server")


@pytest.mark.parametrize("setting", ["assistant_max_steps", "writer_max_repairs", "send_log_lines"])
def test_doctor_names_a_setting_that_would_stop_the_assistant(setting, monkeypatch, capfd):
    monkeypatch.setenv(f"AIRFLOW__TRIAGE__{setting.upper()}", "many")
    with pytest.raises(SystemExit):
        triage("doctor", "-o", "json")
    finding = json.loads(capfd.readouterr().out.splitlines()[-1])[0]
    assert (finding["check"], finding["status"]) == ("settings", "fault")
    assert setting in finding["detail"]


def test_write_says_when_a_script_went_unchecked(model, monkeypatch, capfd):
    monkeypatch.setenv("PATH", "")
    model.play(answer(code="cd /data\n"))
    triage("write", "bash", "Go there", "--conn-id", "llm", "--no-research")
    out, err = capfd.readouterr()
    assert out.endswith("cd /data\n")
    assert "install ShellCheck" in err
