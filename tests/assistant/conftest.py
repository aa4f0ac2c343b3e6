import pytest


class Ledger:
    """Counts in memory what the plugin counts in its tables."""

    def __init__(self):
        self.used, self.refuses = [], None

    def refusal(self):
        return self.refuses

    def record(self, used):
        self.used.append(used)
        return used.cost_usd


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def new_run(model, ledger):
    from airflow_triage.assistant.budget import Budget
    from airflow_triage.assistant.runs import Run

    return lambda **budget: Run("llm", Budget(**budget), ledger)
