"""A session of any database, and the steps of one that the database itself restricts."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from airflow_triage.provider.sql.guard import Statement

if TYPE_CHECKING:
    from airflow.providers.common.sql.hooks.sql import DbApiHook

_HAVE_EXPLAIN = ("clickhouse", "duckdb", "presto", "redshift", "snowflake", "trino")


@dataclass(frozen=True)
class Rows:
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    total: int | None = None


@dataclass
class Session:
    """Any database, through its hook. It enforces nothing itself."""

    hook: DbApiHook
    dialect: str
    timeout: float
    limit: int
    allow_writes: bool
    stopped: bool = False

    @property
    def can_explain(self) -> bool:
        return self.dialect in _HAVE_EXPLAIN

    def run(self, statement: Statement, *, explain: bool = False) -> Rows:
        text = f"EXPLAIN {statement.text}" if explain else self.hook.strip_sql_string(statement.text)
        fetched = []
        self.hook.run(text, handler=lambda cursor: fetched.append(self._fetch(cursor)))
        return fetched[-1]

    def stop(self) -> None:
        """Called from another thread, once nobody waits for the result."""
        self.stopped = True

    def _fetch(self, cursor: Any) -> Rows:
        if self.stopped:
            raise TimeoutError  # Before the hook commits.
        if not hasattr(cursor, "description"):  # Exasol's statement is no DB-API cursor.
            rows = cursor.fetchall()
            return Rows(list(cursor.column_names()), [tuple(row) for row in rows[: self.limit]], len(rows))
        if not cursor.description:
            return Rows()
        columns = [column[0] for column in cursor.description]
        rows = [_values(row) for row in cursor.fetchmany(self.limit)]
        if rows and len(rows[0]) != len(columns):
            raise ValueError("This connection merges columns of the same name. Give each its own alias.")
        # Some drivers count only the rows that were fetched so far.
        count = getattr(cursor, "rowcount", None)
        return Rows(columns, rows, count if isinstance(count, int) and count > len(rows) else None)


class EnforcingSession(Session):
    connection: Any = None
    cursor: Any = None
    can_explain = True

    def run(self, statement: Statement, *, explain: bool = False) -> Rows:
        # Closing without a commit rolls back.
        with closing(self.hook.get_conn()) as self.connection:
            self.cursor = self.connection.cursor()
            self._restrict(statement)
            if explain:
                self._explain(statement.text)
                return Rows()
            self._execute(statement)
            rows = self._fetch(self.cursor)
            if self.allow_writes:
                self._commit()
            return rows

    def _restrict(self, statement: Statement) -> None:
        raise NotImplementedError

    def _execute(self, statement: Statement) -> None:
        self.cursor.execute(statement.text)

    def _explain(self, text: str) -> None:
        self.cursor.execute(f"EXPLAIN {text}")

    def _commit(self) -> None:
        self.cursor.close()
        self.connection.commit()

    def _ask(self, sql: str) -> list[tuple[Any, ...]]:
        self.cursor.execute(sql)
        return [_values(row) for row in self.cursor.fetchall()]

    def _quote(self, *names: str) -> str:
        return ".".join(exp.to_identifier(name, quoted=True).sql(self.dialect) for name in names)


def _values(row: Any) -> tuple[Any, ...]:
    return tuple(row.values() if isinstance(row, Mapping) else row)
