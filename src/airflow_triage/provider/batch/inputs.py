"""A task's requests, checked, and the fingerprint that tells a retry whether they have changed."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from airflow_triage.provider.batch.base import BatchRequest
from airflow_triage.provider.exceptions import LLMBatchInputError, LLMBatchLimitExceededError

MAX_REQUESTS = 1_000_000
_canonical = msgspec.json.Encoder(order="deterministic").encode


def checked_requests(given: Any) -> list[BatchRequest]:
    # A string would be one request for each character, and a set has another order on each try.
    if isinstance(given, str | bytes) or not isinstance(given, Sequence | Iterator):
        raise LLMBatchInputError(
            f"requests must be a list of prompts, or of dicts with a 'prompt', got {type(given).__name__}."
        )
    requests = [_checked(index, each) for index, each in enumerate(islice(given, MAX_REQUESTS + 1))]
    if not requests:
        raise LLMBatchInputError("requests is empty. A batch needs at least one.")
    if len(requests) > MAX_REQUESTS:
        raise LLMBatchLimitExceededError(
            f"A task takes at most {MAX_REQUESTS:,} requests. Share them between tasks with .expand()."
        )
    return requests


def _checked(index: int, given: Any) -> BatchRequest:
    if isinstance(given, str):
        return {"prompt": given}
    try:
        request = msgspec.convert(given, BatchRequest)
    except msgspec.ValidationError as error:
        raise LLMBatchInputError(
            f"Request {index} must be text, or a dict with a 'prompt'. {error}"
        ) from None
    if (tokens := request.get("max_tokens")) is not None and tokens < 1:
        raise LLMBatchInputError(f"max_tokens of request {index} must be at least 1, got {tokens}.")
    return request


def fingerprint(settings: Any, requests: list[BatchRequest]) -> str:
    """Stored ledgers hold this value. Calculated another way, their batches would be paid for again."""
    digest = hashlib.sha256()
    for index, part in enumerate([settings, *requests], -1):
        try:
            digest.update(_canonical(part))
        except (TypeError, ValueError) as error:
            name = f"Request {index}" if index >= 0 else "request_params or system_prompt"
            raise LLMBatchInputError(f"{name} cannot be sent as JSON: {error}") from None
    return digest.hexdigest()
