"""One way to ask an agent that runs at a vendor. Nothing here imports pydantic-ai."""

from airflow_triage.provider.managed_agents.base import (
    BaseManagedAgentHook,
    BoundManagedAgent,
    ManagedAgentCapabilities,
    ManagedAgentClient,
    ManagedAgentRef,
    ManagedAgentRequest,
    ManagedAgentResponse,
    ManagedAgentUsage,
)
from airflow_triage.provider.managed_agents.failover import FailoverManagedAgentClient

__all__ = [
    "BaseManagedAgentHook",
    "BoundManagedAgent",
    "FailoverManagedAgentClient",
    "ManagedAgentCapabilities",
    "ManagedAgentClient",
    "ManagedAgentRef",
    "ManagedAgentRequest",
    "ManagedAgentResponse",
    "ManagedAgentUsage",
]
