"""The error with which a tool's failure ends a run."""

import pytest

from airflow_triage.provider.tools import ToolCallError


def causes(error):
    return [error, *causes(error.__cause__)] if error else []


def failure_of(ask):
    # Strands wraps it in an exception of its own.
    with pytest.raises(Exception, match="count") as raised:
        ask()
    assert any(isinstance(each, ToolCallError) for each in causes(raised.value))
    return raised.value
