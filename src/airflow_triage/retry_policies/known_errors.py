"""The layer for errors whose class says exactly what happened: those of pydantic-ai and of our operators."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import structs

from airflow_triage.records import LayerRecord
from airflow_triage.retry_policies.categories import ErrorCategory
from airflow_triage.retry_policies.layers import Answer, Case, Layer, category_verdict

NAME = "error class"

# By name, since importing pydantic-ai would cost every other failure half a second.
_PACKAGES = ("pydantic_ai.", "airflow_triage.provider.", "airflow.providers.standard.exceptions")
_CATEGORIES = {
    "ModelRateLimitError": "rate_limit",
    "ModelConnectionError": "network",
    "ModelRequestTimeout": "network",
    "ModelUnavailableError": "transient",
    "ModelServerError": "transient",
    # A model that answered badly may well answer better next time.
    "UnexpectedModelBehavior": "transient",
    "ModelAuthenticationError": "auth",
    "ModelNotFoundError": "resource",
    "ModelQuotaExceededError": "permanent",
    "ModelContextWindowExceededError": "permanent",
    "ContentFilterError": "permanent",
    "UserError": "permanent",
    "ToolApprovalError": "transient",
    "LLMFileAnalysisError": "data",
}
# pydantic-ai files these of Bedrock's under hopeless classes. AWS says to resubmit after the first,
# and a new try fetches new credentials.
_PASSING_CODES = {
    "servicequotaexceededexception": "rate_limit",
    "expiredtokenexception": "transient",
    "expiredtoken": "transient",
}
_STOPS = {
    "UsageLimitExceeded": "Model budget spent",
    "HITLRejectException": "Rejected in review",
    "HITLTimeoutError": "Nobody reviewed it in time",
    "HITLMaxIterationsError": "Out of review rounds",
}
_CATEGORIES |= dict.fromkeys(_STOPS, "permanent")


def known_error_layer(categories: Mapping[str, ErrorCategory]) -> Layer:
    def ask(case: Case, seconds: float) -> Answer | None:
        # A group is what fallback connections raise. One that may recover is reason enough to retry.
        errors = (
            case.exception.exceptions if isinstance(case.exception, BaseExceptionGroup) else [case.exception]
        )
        found = [_known(error, categories) for error in errors]
        if None in found:
            return None
        kind, name = max(filter(None, found), key=lambda pair: categories[pair[1]].retry)
        verdict = structs.replace(category_verdict(name, categories[name]), headline=_STOPS.get(kind, ""))
        return Answer(LayerRecord(NAME, "decided", kind, name), verdict)

    return Layer(NAME, ask, guesses=True)


def _known(error: BaseException, categories: Mapping[str, ErrorCategory]) -> tuple[str, str] | None:
    kinds = (kind.__name__ for kind in type(error).__mro__ if kind.__module__.startswith(_PACKAGES))
    kind = next((kind for kind in kinds if kind in _CATEGORIES), "")
    if not kind:
        return None
    name = _PASSING_CODES.get(str(getattr(error, "provider_error_code", "")).lower(), _CATEGORIES[kind])
    return (kind, name) if name in categories else None
