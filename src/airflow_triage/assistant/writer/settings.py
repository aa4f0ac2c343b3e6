"""The writer's settings."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from airflow_triage.assistant.budget import Whole


class Settings(Struct, frozen=True):
    """Each field is the setting ``[triage] writer_<field>``."""

    conventions: Annotated[str, Meta(max_length=50_000)] = ""
    max_repairs: Annotated[int, Meta(ge=0)] = 2
    lint_timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 15
    max_packages_in_prompt: Annotated[int, Meta(ge=0)] = 120
    max_operators_in_prompt: Whole = 25
