"""One question to a model through pydantic-ai. Importing this takes a second, so it is done on demand."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field
from pydantic_ai import Agent, Choices, ModelResponse, ModelSettings, capture_run_messages
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import ModelMessage, ModelRequestAttempt
from pydantic_ai.models import Model

from airflow_triage.provider.hooks.pydantic_ai import PydanticAIHook
from airflow_triage.provider.policies.decision import BARE_OUTPUT_FIELD, ModelConfidence
from airflow_triage.provider.usage import model_usage
from airflow_triage.records import ModelUsage
from airflow_triage.retry_policies.fleet.verdicts import Reply


class ErrorClassification(BaseModel):
    """What caused the failure, and what to do about it."""

    category: str = Field(description="One of the categories in the instructions.")
    should_retry: bool
    suggested_delay_seconds: int = Field(default=0, description="The wait before a retry, or 0.")
    reasoning: str


def build_agent(
    conn_id: str, model_id: str | None, instructions: str, options: Mapping[str, str] | None
) -> Agent[Any, Any]:
    """Build an agent that picks one of ``options``, or without them fills in an ``ErrorClassification``."""
    output_type = ErrorClassification if options is None else Choices(options, name="ErrorCategory")
    hook = PydanticAIHook.for_connection(conn_id, model_id)
    if options is None and _is_decision_model(hook.get_conn()):
        raise ValueError(
            "a decision model cannot write its reasoning. "
            "Use it as decision_conn_id, or with ClassifierRetryPolicy"
        )
    return hook.create_agent(output_type, instructions=instructions, name="triage")


def ask(agent: Agent[Any, Any], conn_id: str, prompt: str, deadline: float, usage: list[ModelUsage]) -> Reply:
    """Run the agent, keeping ``usage`` current: the caller may stop waiting and still needs it."""
    assert isinstance(agent.model, Model)
    models = getattr(agent.model, "models", [agent.model])
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError("no time was left for a request")
    # A hung model must leave time for its fallbacks, and a retrying SDK would outlast the chain.
    settings = ModelSettings(request_timeout=seconds / len(models))
    if "max_retries" not in models[0].unsupported_settings:
        settings["max_retries"] = 0
    usage.append(ModelUsage(conn_id, models[0].model_name, models[0].system))
    failed: Sequence[ModelRequestAttempt] = ()
    with capture_run_messages() as messages:
        try:
            result = asyncio.run(_run(agent, prompt, settings, seconds))
        except FallbackExceptionGroup as error:
            failed = error.attempts
            raise
        finally:
            usage[:] = [*_requests(conn_id, messages, failed)] or usage
    if not isinstance(output := result.output, ErrorClassification):
        return Reply(output, ModelConfidence.from_result(result).confidence.get(BARE_OUTPUT_FIELD))
    category = output.category.strip()
    return Reply(category, None, output.should_retry, output.suggested_delay_seconds, output.reasoning)


def _requests(
    conn_id: str, messages: Sequence[ModelMessage], failed: Sequence[ModelRequestAttempt]
) -> Iterator[ModelUsage]:
    """A model that was failed over from counts too: a request that timed out may be billed."""
    for response in messages:
        if isinstance(response, ModelResponse):
            yield from _requests(conn_id, (), response.failed_attempts or ())
            yield model_usage(conn_id, response)
    yield from (ModelUsage(conn_id, each.model_name, each.provider_name) for each in failed)


async def _run(agent: Agent[Any, Any], prompt: str, settings: ModelSettings, seconds: float) -> Any:
    async with asyncio.timeout(seconds), agent:
        return await agent.run(prompt, model_settings=settings)


def _is_decision_model(model: Model) -> bool:
    return hasattr(model, "decide")
