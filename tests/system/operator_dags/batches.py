"""Deferrable batches, one for each vendor."""

import json
import os
from datetime import timedelta

from airflow.sdk import DAG, ObjectStoragePath, task
from pydantic import BaseModel

from airflow_triage.provider.operators.llm_batch import LLMBatchOperator

SETTINGS = {"result_path": f"file://{os.environ['AIRFLOW_HOME']}/batches", "deferrable": True}


class Rating(BaseModel):
    stars: int


with DAG("batches", default_args={"retries": 1, "retry_delay": timedelta(0)}):

    @task
    def stars():
        return [3, 4]

    @task.llm_batch(llm_conn_id="openai", output_type=Rating, **SETTINGS)
    def rate(numbers):
        for number in numbers:
            yield f"say {json.dumps({'stars': number})}"

    @task
    def total(manifest):
        with ObjectStoragePath(manifest["result_uri"]).open() as rows:
            return sum(json.loads(row)["output"]["stars"] for row in rows)

    total(rate(stars()))
    LLMBatchOperator(task_id="lost", requests=["a"], llm_conn_id="anthropic", **SETTINGS)
    LLMBatchOperator(task_id="dropped", requests=["b"], llm_conn_id="google", **SETTINGS)
