"""The guard's work stays in proportion to a statement, and whatever it cannot read is refused."""

import pytest

from airflow_triage.provider.sql import SQLSafetyError
from airflow_triage.provider.sql.guard import Fence, approve

FENCE = Fence(frozenset({("shop", "t")}), frozenset(), "shop", "shop")
REFUSED = {
    "types": ("SELECT " + "date(" * 25 + "1" + ")" * 25, "nested too deeply"),
    "arrays": ("SELECT " + "ARRAY[" * 25 + "1" + "]" * 25, "nested too deeply"),
    "structs": ("SELECT " + "struct(" * 40 + "1" + ")" * 40, "nested too deeply"),
    "joins": ("SELECT * FROM t" + " JOIN t" * 40, "give each JOIN its ON"),
    "pipes": ("FROM t" + " |> SELECT 1" * 5000, "pipe operators"),
    "subqueries": ("SELECT * FROM (" * 25 + "SELECT 1" + ",1" * 8000 + ") a" * 25, "nested too deeply"),
    "no name": ("WITH ? AS (SELECT 1) SELECT 1", "does not parse"),
}


@pytest.mark.parametrize(("sql", "reason"), REFUSED.values(), ids=REFUSED)
def test_what_would_hang_or_crash_the_parser_is_refused(sql, reason):
    with pytest.raises(SQLSafetyError, match=reason):
        approve(sql, "postgres", FENCE, allow_writes=False)


def test_a_long_report_passes():
    columns = ", ".join(f"date(date(coalesce(a{n}, b))) AS c{n}" for n in range(400))
    joins = "".join(f" JOIN t t{n} ON t{n}.id = t.id" for n in range(60))
    statement = approve(
        f"SELECT * FROM (SELECT {columns} FROM t{joins}) a", "postgres", FENCE, allow_writes=False
    )
    assert statement.tables == FENCE.tables
