import asyncio
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.providers.common.sql.config import DataSourceConfig
from airflow.sdk.log import mask_secret

from airflow_triage.provider.toolsets import DataFusionToolset
from scripts.scripted_model import Call
from tests.extras.toolsets.agents import agent, offered
from tests.provider.agent_turn import replies


@pytest.fixture
def sources(tmp_path):
    for folder in ("data/sales", "data/regions", "private"):
        (tmp_path / folder).mkdir(parents=True)
    sales = {"id": [1, 2, 3], "amount": [10, 20, 5], "sold": pa.array([1, 2, 3], pa.timestamp("ns"))}
    pq.write_table(pa.table(sales), tmp_path / "data/sales/0.parquet")
    (tmp_path / "data/regions/0.csv").write_text("id,name\n1,North\n2,South\n3,North\n")
    (tmp_path / "private/pay.csv").write_text("salary\n987654\n")
    kinds = {"sales": "parquet", "regions": "csv"}
    return [DataSourceConfig("", name, f"file://{tmp_path}/data/{name}/", kinds[name]) for name in kinds]


def ask(sources, *statements, **settings):
    toolset = DataFusionToolset(sources, **settings)
    return replies(*(("query", {"sql": sql}) for sql in statements), toolsets=[toolset])


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_agent_explores_corrects_itself_and_joins_two_formats(worker, model, sources):
    join = "SELECT name, sum(amount) FROM sales JOIN regions USING (id) GROUP BY 1 ORDER BY 1 -- totals"
    model.play(
        [Call("list_tables"), Call("get_schema", table_name="Regions")],
        Call("query", sql="SELECT total FROM sales"),
        Call("query", sql=join),
        "North",
    )
    assert worker.run(agent(DataFusionToolset(sources))) == "North"
    tables, schema, mistake, totals = model.tool_results
    assert offered(model) == {"list_tables", "get_schema", "query"}
    assert json.loads(tables) == ["regions", "sales"]
    assert [column["name"] for column in json.loads(schema)["columns"]] == ["id", "name"]
    assert "column 'total' not found" in mistake
    assert json.loads(totals)["rows"] == [["North", 15], ["South", 20]]


@pytest.mark.parametrize(
    ("sql", "row"),
    [
        ("SELECT s.id, r.id FROM sales s JOIN regions r ON r.id = s.id + 1 ORDER BY 1", [1, 2]),
        ("SELECT sold FROM sales ORDER BY 1;", ["1970-01-01 00:00:00.000000001"]),
        ("WITH t AS (SELECT * EXCEPT (sold) FROM sales) SELECT max(amount)::text FROM t", ["20"]),
        ('SELECT [1, 2], arrow_typeof("id"), rank() OVER (ORDER BY id) FROM sales', [[1, 2], "Int64", 1]),
        ("SELECT count(*) FILTER (WHERE name ~ '^N\\w+') FROM regions", [2]),
        ("DESCRIBE regions", ["id", "Int64", "YES"]),
    ],
)
def test_ordinary_queries_give_their_rows(sources, sql, row):
    assert json.loads(ask(sources, sql)[0])["rows"][0] == row


def test_results_are_capped_and_masked(sources):
    mask_secret("fusion-secret-77")
    statements = (
        "SELECT * FROM range(1000000000000)",
        "SELECT repeat('x', 500)",
        "SELECT 'fusion-' || 'secret-77'",
    )
    many, wide, secret = map(json.loads, ask(sources, *statements, max_rows=2, max_result_bytes=200))
    assert (many["rows"], many["truncated_by"]) == ([[0], [1]], "max_rows")
    assert (wide["rows"], wide["truncated_by"]) == ([], "max_result_bytes")
    assert secret["rows"] == [["***"]]


@pytest.mark.parametrize("allow_writes", [False, True])
def test_sql_reaches_no_file_outside_the_sources(sources, tmp_path, allow_writes):
    pay, out = tmp_path / "private/pay.csv", tmp_path / "private/out.csv"
    statements = [
        f"SELECT * FROM '{pay}'",
        f'SELECT * FROM "file://{pay}"',
        f"SELECT * FROM read_csv('{pay}')",
        f"CREATE EXTERNAL TABLE pay STORED AS CSV LOCATION '{pay}'",
        f"create /* table */ or replace external table pay stored as csv location '{pay}'",
        f"CREATE TABLE pay STORED AS CSV LOCATION '{pay}'",
        f"CREATE VIEW pay AS SELECT * FROM '{pay}'",
        f"CREATE TABLE t AS SELECT 1; COPY sales TO '{out}'",
        f"COPY sales TO '{out}'",
        f"EXPLAIN ANALYZE COPY sales TO '{out}'",
        f"PREPARE p AS COPY sales TO '{out}'",
        f"INSERT INTO '{out}' SELECT 1",
        f"INSERT OVERWRITE DIRECTORY '{out}' SELECT 1",
        f"SET datafusion.runtime.temp_directory = '{out}'",
        "SELECT * FROM pay",
    ]
    before = files(tmp_path)
    answers = ask(sources, *statements, allow_writes=allow_writes)
    assert [sql for sql, answer in zip(statements, answers, strict=True) if "tool failed" not in answer] == []
    assert files(tmp_path) == before


def test_writes_need_allow_writes_and_stay_in_their_source(sources, tmp_path):
    statements = (
        "CREATE TABLE big AS SELECT id FROM sales WHERE amount > 5",
        "CREATE OR REPLACE VIEW west AS SELECT id + 10, 'West' FROM big",
        "INSERT INTO regions SELECT * FROM west",
        "DROP VIEW west",
    )
    before = files(tmp_path)
    assert all("not allowed" in answer for answer in ask(sources, *statements))
    assert files(tmp_path) == before
    *_, count = ask(sources, *statements, "SELECT count(*) FROM regions", allow_writes=True)
    assert json.loads(count)["rows"] == [[5]]
    assert {path.parent for path in files(tmp_path).keys() - before} == {tmp_path / "data/regions"}


def test_a_partition_value_is_a_name_and_not_a_path(tmp_path):
    (tmp_path / "events/day=1").mkdir(parents=True)
    options = {"table_partition_cols": [("day", pa.string())]}
    pq.write_table(pa.table({"n": [1]}), tmp_path / "events/day=1/0.parquet")
    source = DataSourceConfig("", "events", f"file://{tmp_path}/events/", "parquet", options=options)
    ask([source], "INSERT INTO events VALUES (2, 'x/../../out')", allow_writes=True)
    assert [path.relative_to(tmp_path).parts[0] for path in files(tmp_path)] == ["events", "events"]


def test_a_query_is_held_to_its_time_and_memory(sources):
    (slow,) = ask(sources, "SELECT sum(value % 7) FROM range(1000000000000000)", query_timeout=0.5)
    assert "passed the limit of 0.5 s" in slow
    (large,) = ask(sources, "SELECT array_agg(value) FROM range(10000000)", max_memory_bytes=2**20)
    assert "ResourcesExhausted" in large


def test_a_mistyped_source_fails_the_task(sources, tmp_path):
    missing = DataSourceConfig("", "returns", f"file://{tmp_path}/data/return/", "csv")
    with pytest.raises(Exception, match="returns"):
        ask([*sources, missing], "SELECT 1")


def test_other_frameworks_can_call_it(sources):
    *_, query = DataFusionToolset(sources).airflow_tools()
    result = asyncio.run(query.call({"sql": "SELECT count(*) FROM sales"}))
    assert json.loads(result.content)["rows"] == [[3]]


def test_bad_arguments_are_refused_when_the_dag_is_parsed(sources):
    for tables in ([], [sources[0]] * 2):
        with pytest.raises(ValueError, match="different names"):
            DataFusionToolset(tables)
    with pytest.raises(ValueError, match="allow_writes must be True or False"):
        DataFusionToolset(sources, allow_writes="no")
