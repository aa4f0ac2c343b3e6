"""These tests need every optional library: `make extras-test`."""

from tests.provider.conftest import model, worker

__all__ = ["model", "worker"]
