import pytest

from tests.extras.frameworks.depot import SECRET, Depot
from tests.extras.sandbox.machines import require_bubblewrap


@pytest.fixture(autouse=True)
def quiet_vendors(monkeypatch):
    """No SDK may report to its maker."""
    from agents import set_trace_processors
    from airflow.sdk.log import mask_secret

    set_trace_processors([])
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    mask_secret(SECRET)


@pytest.fixture
def bubblewrap():
    require_bubblewrap()


@pytest.fixture
def depot():
    return Depot()


@pytest.fixture
def attempt(worker):
    """Run a function as the next try of one task instance."""
    from airflow.sdk import BaseOperator

    class Body(BaseOperator):
        def execute(self, context):
            return context["body"]()

    return lambda body: worker.run(Body(task_id="ask"), body=body)
