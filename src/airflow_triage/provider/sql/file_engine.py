"""Runs a model's SQL on DataFusion, over the files that were registered and no others."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_triage.provider.extras import needs_extra
from airflow_triage.provider.files.samples import with_printable_types
from airflow_triage.provider.sql import SQLSafetyError
from airflow_triage.provider.sql.sessions import Rows
from airflow_triage.provider.sql.sources import register_files

with needs_extra("datafusion", "DataFusionToolset"):
    from airflow.providers.common.sql.datafusion.engine import DataFusionEngine
    from datafusion import SQLOptions
    from sqlglot import exp

from airflow_triage.provider.sql.lexing import plain_text
from airflow_triage.provider.sql.statements import QUERIES, parse_one

if TYPE_CHECKING:
    from airflow.providers.common.sql.config import DataSourceConfig

# The nearest to DataFusion's among those that sqlglot has.
_DIALECT = "duckdb"
_READS = (*QUERIES, exp.Values, exp.Describe)
_WRITES = (exp.Create, exp.Drop, exp.Insert)
# The engine counts CREATE EXTERNAL TABLE as DDL and COPY as DML, and both take any path. It tells them by
# their first words, so those decide which of its two switches is on.
_DEFINITION = re.compile(r"(CREATE( OR REPLACE)?|DROP) (TABLE|VIEW)\b", re.IGNORECASE)
_INSERTION = re.compile(r"INSERT INTO\b", re.IGNORECASE)


def open_session(sources: Sequence[DataSourceConfig], max_memory_bytes: int) -> Any:
    engine = DataFusionEngine()
    engine.session_context.sql(f"SET datafusion.runtime.memory_limit = '{max_memory_bytes / 1024:f}K'")
    for source in sources:
        register_files(engine, source)
    return engine.session_context


def table_names(session: Any) -> list[str]:
    return sorted(session.catalog().schema().table_names())


def columns_of(session: Any, table: str) -> list[dict[str, str]]:
    names = table_names(session)
    if (name := table if table in names else table.lower()) not in names:
        raise SQLSafetyError(f"There is no table {table!r}. list_tables shows which there are.")
    fields = session.table(exp.to_identifier(name, quoted=True).sql()).schema()
    return [{"name": field.name, "type": str(field.type)} for field in fields]


def start(session: Any, sql: str, max_rows: int, *, allow_writes: bool) -> tuple[list[str], Any]:
    """Return a statement's column names, and the stream of its first rows. Dropping the stream stops it."""
    tree = parse_one(sql, _DIALECT, (*_READS, *(_WRITES if allow_writes else ())), read_only=not allow_writes)
    text = plain_text(sql, _DIALECT)
    defines, inserts = (allow_writes and bool(kind.match(text)) for kind in (_DEFINITION, _INSERTION))
    if isinstance(tree, _WRITES) and not (defines or inserts):
        raise SQLSafetyError(
            "The only writes allowed are CREATE or DROP of a TABLE or VIEW, and INSERT INTO."
        )
    options = SQLOptions().with_allow_ddl(defines).with_allow_dml(inserts).with_allow_statements(False)
    frame = session.sql_with_options(text, options)
    # One row more than is shown tells whether there are more.
    return frame.schema().names, frame.limit(max_rows + 1).execute_stream()


async def collect(columns: list[str], stream: Any) -> Rows:
    rows: list[tuple[Any, ...]] = []
    async for batch in stream:
        # By position, since a join gives several columns one name.
        values = (column.to_pylist() for column in with_printable_types(batch.to_pyarrow()).columns)
        rows += zip(*values, strict=True)
    return Rows(columns, rows)
