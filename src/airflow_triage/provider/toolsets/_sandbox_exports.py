"""Copy a run's files from its sandbox to object storage."""

import logging
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from airflow_triage.provider.sandbox import SandboxBackend, SandboxTerminalError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exports:
    urls: Mapping[str, str]
    conn_id: str | None
    max_bytes: int

    def check(self) -> None:
        for path, url in self.urls.items():
            # A template that rendered as nothing would land in the worker's own directory.
            if not str(url).partition("://")[2].strip("/") or str(url).endswith("/"):
                raise SandboxTerminalError(
                    f"exports[{path!r}] is {url!r}, which is not a file's URL such as 's3://bucket/key'."
                )

    def publish(self, backend: SandboxBackend, sandbox: str | None) -> None:
        """Replace no destination until every file has been copied beside it."""
        if not self.urls:
            return
        if not sandbox:
            raise SandboxTerminalError(f"The run left no sandbox to export {', '.join(self.urls)} from.")
        with ExitStack() as leftovers:
            staged = [self._stage(backend, sandbox, path, leftovers) for path in self.urls]
            for partial, target in staged:
                partial.move(target)
                log.info("Exported %s", target)
            leftovers.pop_all()

    def _stage(
        self, backend: SandboxBackend, sandbox: str, path: str, leftovers: ExitStack
    ) -> tuple[Any, Any]:
        from airflow.sdk import ObjectStoragePath

        url = str(self.urls[path])
        target = ObjectStoragePath(url, conn_id=self.conn_id) if self.conn_id else ObjectStoragePath(url)
        partial = target.with_name(f"{target.name}.{uuid.uuid4().hex[:12]}.partial")
        try:
            # Only on a disk: in a store, this could create a bucket.
            if target.protocol in ("file", "local"):
                target.parent.mkdir(parents=True, exist_ok=True)
            leftovers.callback(_remove, partial)
            with partial.open("wb") as file:
                backend.export_file(sandbox, path, file, max_bytes=self.max_bytes)
        except Exception as error:
            raise SandboxTerminalError(f"Could not export {path!r} to {target}: {error}") from error
        return partial, target


def _remove(partial: Any) -> None:
    try:
        partial.unlink(missing_ok=True)
    except Exception as error:
        log.warning("Could not remove %s: %s", partial, error)
