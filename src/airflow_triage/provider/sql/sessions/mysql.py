"""MySQL and MariaDB, restricted by their session's settings."""

from __future__ import annotations

from airflow_triage.provider.sql.guard import Statement, refuse_functions
from airflow_triage.provider.sql.sessions.base import EnforcingSession


class MySQL(EnforcingSession):
    def _restrict(self, statement: Statement) -> None:
        [(version,)] = self._ask("SELECT VERSION()")
        milliseconds = int(self.timeout * 1000) + 1
        self.cursor.execute(
            f"SET max_statement_time = {milliseconds / 1000}"
            if "mariadb" in version.lower()
            else f"SET max_execution_time = {milliseconds}"
        )
        if statement.fence:
            # A stored function may have a name that the parser takes for a built-in one.
            stored = self._ask(
                "SELECT LOWER(routine_name) FROM information_schema.routines "
                "WHERE routine_schema = DATABASE() AND routine_type = 'FUNCTION'"
            )
            calls = {name.lower() for name in statement.calls}
            refuse_functions((name for (name,) in stored if name in calls), statement.fence)
        if statement.is_query:
            self.cursor.execute(f"SET sql_select_limit = {self.limit}")
        self.cursor.execute("START TRANSACTION" if self.allow_writes else "START TRANSACTION READ ONLY")
