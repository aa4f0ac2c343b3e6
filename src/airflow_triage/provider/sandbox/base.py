"""What a backend is written against."""

from airflow_triage.provider.sandbox._attaching import (
    EXPIRES_AT_TAG,
    HOLDER_TAG,
    NETWORK_TAG,
    OWNER_TAG,
    WORKDIR_TAG,
    AttachableSandboxBackend,
    AttachedSandbox,
    dag_run_owner,
    decode_network_policy,
    encode_network_policy,
    is_sandbox_handle,
)
from airflow_triage.provider.sandbox._contract import (
    SandboxBackend,
    SandboxError,
    SandboxExecResult,
    SandboxFileTooLargeError,
    SandboxTerminalError,
)
from airflow_triage.provider.sandbox._spec import SandboxSpec

__all__ = [
    "EXPIRES_AT_TAG",
    "HOLDER_TAG",
    "NETWORK_TAG",
    "OWNER_TAG",
    "WORKDIR_TAG",
    "AttachableSandboxBackend",
    "AttachedSandbox",
    "SandboxBackend",
    "SandboxError",
    "SandboxExecResult",
    "SandboxFileTooLargeError",
    "SandboxSpec",
    "SandboxTerminalError",
    "dag_run_owner",
    "decode_network_policy",
    "encode_network_policy",
    "is_sandbox_handle",
]
