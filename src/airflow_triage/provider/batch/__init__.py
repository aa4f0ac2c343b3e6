"""Vendors' batch APIs, and the contract for adding one."""

from airflow_triage.provider.batch.base import BatchAdapter, BatchRequest
from airflow_triage.provider.batch.dispatch import register_adapter

__all__ = ["BatchAdapter", "BatchRequest", "register_adapter"]
