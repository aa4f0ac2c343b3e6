"""Names that a module exports, but imports only when they are first asked for."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(module: str, package: str | None, /, **homes: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for `module`. Each keyword names the module of `package` that defines it."""

    def export(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(f".{homes[name]}", package), name)

    return export
