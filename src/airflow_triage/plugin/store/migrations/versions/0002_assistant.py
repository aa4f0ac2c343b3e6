"""Threads of the assistant, and copies of Dag sources."""

import sqlalchemy as sa
from airflow.models.base import StringID
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    long_text = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")
    op.create_table(
        "triage_turn",
        sa.Column("thread_id", sa.String(32), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("subject", sa.String(32), nullable=False, index=True),
        sa.Column("used_at", sa.Double(), nullable=False, index=True),
        sa.Column("body", long_text, nullable=False),
        sa.Column("sources", long_text, nullable=False),
        sa.Column("conversation", long_text),
        mysql_charset="utf8mb4",
    )
    op.create_table(
        "triage_source",
        sa.Column("dag_id", StringID(), primary_key=True),
        sa.Column("since", sa.Double(), primary_key=True),
        sa.Column("text", long_text, nullable=False),
        mysql_charset="utf8mb4",
    )


def downgrade() -> None:
    op.drop_table("triage_source")
    op.drop_table("triage_turn")
