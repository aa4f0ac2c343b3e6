"""The shapes in which the model answers."""

from __future__ import annotations

from datetime import date
from typing import Any

from pydantic import BaseModel, Field

from airflow_triage.assistant.writer.requests import MAX_CODE_CHARACTERS


class Answer(BaseModel):
    explanation: str = Field(default="", description="What it does and what it assumes, in a few sentences.")
    requirements: list[str] = Field(
        default=[], description="The distributions that it needs besides Airflow."
    )
    connections: list[str] = Field(default=[], description="The ids of the Airflow connections that it uses.")


class Code(Answer):
    """The code."""

    code: str = Field(max_length=MAX_CODE_CHARACTERS, description="All of it, with no Markdown fence.")


class Edit(BaseModel):
    old: str = Field(description="Text that occurs exactly once in the file, with its indentation.")
    new: str = Field(max_length=MAX_CODE_CHARACTERS, description="What replaces it.")


class Edits(Answer):
    """The change to the file."""

    edits: list[Edit] = Field(max_length=100, description="Applied in order.")


class Task(BaseModel):
    task_id: str
    operator: str = Field(max_length=300, description="The import path of the class.")
    parameters: dict[str, Any] = Field(
        {}, description="Its arguments besides task_id. Give a timedelta in seconds, a datetime in ISO 8601."
    )


class OperatorConfig(Task, Answer):
    """The task."""


class DagTask(Task):
    upstream: list[str] = Field([], description="The ids of the tasks that it waits for.")


class DagSpec(Answer):
    """The Dag."""

    dag_id: str
    description: str = ""
    schedule: str | None = Field(None, description="Cron, a preset such as @daily, or null for manual runs.")
    start_date: date | None = None
    timezone: str = Field("UTC", description="An IANA name, for the schedule and the start date.")
    catchup: bool = False
    max_active_runs: int | None = Field(None, ge=1)
    tags: list[str] = []
    default_args: dict[str, Any] = Field({}, description="Arguments for every task, such as retries.")
    tasks: list[DagTask] = Field(max_length=200)
