"""Seconds for a checked write, with a model that answers at once. Upstream has no writer to compare with."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import median
from types import SimpleNamespace

from tabulate import tabulate

from scripts.scripted_model import answer, scripted_model

PROCESSES = 3
DESCRIPTION = "Every night, copy the orders from S3 to Redshift, run a Glue job and send an email"
TASK = {"task_id": "load", "operator": "BashOperator", "parameters": {"bash_command": "load {{ ds }}"}}
DAG = "from airflow.providers.standard.operators.bash import BashOperator\n" + "".join(
    f'\nBashOperator(\n    task_id="t{n}",\n    bash_command="load {n};",\n    email="a{n}@example.com",\n)\n'
    for n in range(200)
)
OPERATOR = "from airflow.sdk import BaseOperator\nclass A(BaseOperator):\n  def execute(self, context): ..."
CASES = {
    "task_body": ({}, {"code": "from airflow.sdk import Variable\nreturn Variable.get('a')"}),
    "inline_function": ({"function_name": "f"}, {"code": "import json\ndef f():\n    return json.dumps(1)"}),
    "bash": ({}, {"code": 'load "{{ ds }}"\n'}),
    "sql": ({"dialect": "snowflake"}, {"code": "DELETE FROM t WHERE day = '{{ ds }}'"}),
    "operator_config": ({}, TASK),
    "custom_operator": ({}, {"code": OPERATOR}),
    "dag_spec": ({}, {"dag_id": "orders", "schedule": "0 1 * * *", "tasks": [TASK]}),
    "dag_file": ({"existing": DAG}, {"edits": [{"old": "load 7;", "new": "load 7 --safe;"}]}),
}


def main() -> None:
    rows = []
    for kind, (_, given) in CASES.items():
        with (
            scripted_model(*[answer(**given)] * 2 * PROCESSES) as model,
            tempfile.TemporaryDirectory() as home,
        ):
            env = os.environ | {"AIRFLOW_HOME": home, "AIRFLOW_CONN_LLM": model.connection()}
            command = [sys.executable, "-m", "benchmarks.writer", kind]
            outputs = [subprocess.check_output(command, env=env) for _ in range(PROCESSES)]
        times = [json.loads(output.splitlines()[-1]) for output in outputs]
        rows.append([kind, *map(median, zip(*times, strict=True))])
    print(tabulate(rows, ["kind", "loading Airflow and the SDK", "first write", "second"], floatfmt=".2f"))


def probe(kind: str) -> None:
    marks = [time.perf_counter()]
    from airflow_triage.assistant.budget import Budget
    from airflow_triage.assistant.runs import Run

    ledger = SimpleNamespace(refusal=lambda: None, record=lambda used: 0.0)
    runs = [Run("llm", Budget(), ledger) for _ in range(2)]
    marks.append(time.perf_counter())
    from airflow_triage.assistant.writer.requests import WriteRequest
    from airflow_triage.assistant.writer.writing import write

    for run in runs:
        request = WriteRequest(kind=kind, description=DESCRIPTION, **CASES[kind][0])
        result = asyncio.run(write(request, run, lambda stage, text: None))
        assert result.ok, result
        marks.append(time.perf_counter())
    print(json.dumps([end - start for start, end in pairwise(marks)]))


if __name__ == "__main__":
    probe(sys.argv[1]) if sys.argv[1:] else main()
