"""Runs one approved statement on a connection of its own, within what that database can enforce."""

from airflow_triage.provider.sql.sessions.base import Rows, Session
from airflow_triage.provider.sql.sessions.mysql import MySQL
from airflow_triage.provider.sql.sessions.postgres import PostgreSQL
from airflow_triage.provider.sql.sessions.sqlite import SQLite

__all__ = ["SESSIONS", "Rows", "Session"]

SESSIONS: dict[str, type[Session]] = {"sqlite": SQLite, "postgres": PostgreSQL, "mysql": MySQL}
