"""The environment that the code is written for: the one this process runs in."""

from __future__ import annotations

import platform
import shutil
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from inspect import getmodulename
from pathlib import Path

from msgspec import Struct


class Profile(Struct, frozen=True):
    airflow: str
    python: str
    providers: dict[str, str]
    """Each distribution's version."""
    packages: list[str]
    """Importable top-level names, outside the standard library."""
    linters: list[str]


@cache
def profile() -> Profile:
    providers = {entry.dist.name: entry.dist.version for entry in provider_entries() if entry.dist}
    # `packages_distributions` reads every distribution's list of files, which is slow.
    folders = {Path(str(each.locate_file(""))) for each in metadata.distributions()}
    files = [file for folder in folders if folder.is_dir() for file in folder.iterdir()]
    names = {file.name if file.is_dir() else getmodulename(file) or "" for file in files}
    linters = {"ruff": ruff_program(), "shellcheck": shellcheck_program(), "sqlglot": has_sqlglot()}
    return Profile(
        airflow=metadata.version("apache-airflow-core"),
        python=platform.python_version(),
        providers=dict(sorted(providers.items())),
        packages=sorted(name for name in names if name.isidentifier() and not name.startswith("_")),
        linters=[name for name, found in linters.items() if found],
    )


def provider_entries() -> metadata.EntryPoints:
    return metadata.entry_points(group="apache_airflow_provider")


def ruff_program() -> str | None:
    if not find_spec("ruff"):
        return shutil.which("ruff")
    # A service's PATH often lacks the environment's own programs.
    from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

    return str(find_ruff_bin())


def shellcheck_program() -> str | None:
    return shutil.which("shellcheck")


def has_sqlglot() -> bool:
    return find_spec("sqlglot") is not None
