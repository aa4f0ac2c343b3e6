"""Paths in object storage, which are reached through their connection or not at all."""

from __future__ import annotations

from typing import Any


def connected_path(uri: str, conn_id: str | None) -> Any:
    from airflow.sdk import ObjectStoragePath

    # A path whose connection fails goes on with the worker's own credentials in most methods. `fs` raises
    # instead, and once it has succeeded every later path shares it.
    _ = ObjectStoragePath(uri, conn_id=conn_id).fs
    return ObjectStoragePath(uri, conn_id=conn_id)


def is_hidden(path: Any, root: Any) -> bool:
    """Whether it, or a folder between it and `root`, has a name that starts with a dot."""
    return "/." in path.path.removeprefix(root.path.rstrip("/"))
