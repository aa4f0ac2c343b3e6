"""The Gemini API's batches."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any

import msgspec

from airflow_triage.provider.batch import jsonl
from airflow_triage.provider.batch.base import BatchState, BatchStatus, ExtractedOutput, RawResultItem

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from airflow_triage.provider.batch.output_schema import OutputSpec

_ENDED: dict[str, BatchStatus] = {
    "JOB_STATE_SUCCEEDED": "completed",
    "JOB_STATE_PARTIALLY_SUCCEEDED": "completed",
    "JOB_STATE_FAILED": "failed",
    "JOB_STATE_EXPIRED": "expired",
    "JOB_STATE_CANCELLED": "cancelled",
}
_CANCELLED = 1
# Any other key of request_params, such as temperature, belongs in generationConfig.
_TOP_LEVEL = {
    "cachedContent",
    "generationConfig",
    "safetySettings",
    "systemInstruction",
    "toolConfig",
    "tools",
}


class GoogleBatchAdapter(jsonl.JsonlAdapter):
    name = "google"
    max_requests = sys.maxsize
    max_payload_bytes = 2_000_000_000
    allows_per_request_model = False
    reserved_params = frozenset({"stream", "model", "contents"})
    _decoder: Model

    def _connect(self, api_key: str | None, base_url: str | None) -> Any:
        from google.genai import Client

        # Without retry_options the SDK sends each request once. Its timeout is in milliseconds.
        options: Any = {"base_url": base_url, "api_version": "v1beta", "timeout": 600_000}
        return Client(vertexai=False, api_key=api_key, http_options=options)

    def _line(self, model: str, has_system: bool, max_tokens: int, params: Any, spec: OutputSpec) -> Any:
        from pydantic.alias_generators import to_camel

        given = {to_camel(key): value for key, value in params.items()}
        top = {key: given.pop(key) for key in sorted(_TOP_LEVEL & given.keys())}
        body = self._encoded(model, has_system, max_tokens, spec)
        return {
            "key": jsonl.ID,
            "request": jsonl.merged(jsonl.merged({"generationConfig": given}, top), body),
        }

    def _create(self, lines: Iterator[bytes], file: IO[bytes], **options: Any) -> str:
        named = {"display_name": options["idempotency_key"]}
        uploaded = self._client.files.upload(
            file=jsonl.fill(file, lines), config=named | {"mime_type": "application/jsonl"}
        )
        return str(self._client.batches.create(model=options["model"], src=uploaded.name, config=named).name)

    def get_batch(self, batch_id: str) -> BatchState:
        job = self._client.batches.get(name=batch_id)
        return BatchState(
            _ENDED.get(job.state, "in_progress"),
            error_message=job.error and job.error.message,
            cancelling=job.state == "JOB_STATE_CANCELLING",
        )

    def cancel_batch(self, batch_id: str) -> None:
        self._client.batches.cancel(name=batch_id)

    def find_orphaned_batch(
        self, idempotency_key: str, input_fingerprint: str, not_before: str
    ) -> str | None:
        jobs = self._client.batches.list(config={"page_size": 100})
        return next((job.name for job in jobs if job.display_name == idempotency_key), None)

    def iter_results(self, batch_id: str) -> Iterator[RawResultItem]:
        job = self._client.batches.get(name=batch_id)
        if job.dest and job.dest.file_name:
            self._decoder = self._model(job.model.removeprefix("models/"))
            with TemporaryFile() as file:
                self._client.files.download(file=job.dest.file_name, destination=file)
                file.seek(0)
                yield from self._results(file)

    def _read(self, line: Any) -> RawResultItem:
        from pydantic_ai import AgentRunError
        from pydantic_ai.models import batch

        key = line["key"]
        if "response" not in line:
            error = line.get("error") or {}
            if error.get("code") == _CANCELLED:
                return jsonl.unanswered(key, "cancelled", "cancelled", error.get("message"), _CANCELLED)
            return jsonl.unanswered(key, "errored", "provider_error", error.get("message"), error.get("code"))
        body = msgspec.json.encode(line["response"]).decode()
        try:
            response = self._decoder.batch_decode(
                batch.BatchResult(custom_id=key, status="succeeded", body=body),
                batch.BatchRequest(custom_id=key, messages=[]),
            )
        except AgentRunError as error:
            return jsonl.unanswered(key, "errored", "provider_error", str(error), None)
        output = ExtractedOutput("text" if response.text else "absent", response.text)
        for call in response.tool_calls:
            if call.tool_name == jsonl.OUTPUT_TOOL:
                output = ExtractedOutput("json_value", value=call.args)
        names = ("input_tokens", "output_tokens", "cache_read_tokens")
        usage = (
            {name: getattr(response.usage, name) for name in names} if response.usage.total_tokens else None
        )
        reason = (response.provider_details or {}).get("finish_reason")
        return jsonl.answered(key, response.model_name, usage, reason, output)
