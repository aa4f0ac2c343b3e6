"""The body of one kind of request, with markers where each request's own texts go."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import msgspec

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from airflow_triage.provider.batch.output_schema import OutputSpec

# Encoding is slow, so it is done once for each kind of request, with these in place of the texts.
ID, SYSTEM, PROMPT = (uuid4().hex for _ in range(3))
OUTPUT_TOOL = "final_result"


def encoded(model_id: str, has_system: bool, max_tokens: int, spec: OutputSpec) -> Any:
    """Return pydantic-ai's body for the request: it knows how each model takes a schema."""
    schema = msgspec.json.encode(spec.json_schema) if spec.is_structured else None
    return msgspec.json.decode(_encoded(model_id, has_system, max_tokens, spec.schema_name, schema))


@cache
def _encoded(model_id: str, has_system: bool, max_tokens: int, name: str, schema_json: bytes | None) -> str:
    from pydantic_ai import ModelRequest, SystemPromptPart, ToolDefinition, UserPromptPart
    from pydantic_ai.models import ModelRequestParameters, batch
    from pydantic_ai.output import OutputObjectDefinition

    parameters = ModelRequestParameters()
    if schema_json:
        schema = msgspec.json.decode(schema_json)
        parameters = ModelRequestParameters(
            output_mode="auto",
            output_object=OutputObjectDefinition(schema, name=name),
            output_tools=[ToolDefinition(name=OUTPUT_TOOL, parameters_json_schema=schema, kind="output")],
            allow_text_output=False,
        )
    system = [SystemPromptPart(SYSTEM)] if has_system else []
    request = batch.BatchRequest(
        custom_id=ID,
        messages=[ModelRequest([*system, UserPromptPart(PROMPT)])],
        model_settings={"max_tokens": max_tokens},
        model_request_parameters=parameters,
    )
    return asyncio.run(_encoder(model_id).batch_encode(request)).body


@cache
def _encoder(model_id: str) -> Model:
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider_class

    # It sends nothing, and so needs no key.
    return infer_model(model_id, lambda name: infer_provider_class(name)(api_key="none"))  # type: ignore[call-arg]


def merged(params: Mapping[str, Any], managed: Mapping[str, Any]) -> dict[str, Any]:
    """Add the user's parameters to a body, at any depth, without changing what is there."""
    shared = (key for key in managed if isinstance(params.get(key), dict) and isinstance(managed[key], dict))
    return {**params, **managed} | {key: merged(params[key], managed[key]) for key in shared}
