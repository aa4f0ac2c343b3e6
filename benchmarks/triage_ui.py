"""Ingestion rate, and the latency of every page's requests, with a million records on PostgreSQL.

Records take the real path: from the task state store, through a running API server, into the triage tables.
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, count, product
from pathlib import Path
from statistics import quantiles
from timeit import repeat

from sqlalchemy import create_engine
from sqlalchemy.pool import NullPool
from tabulate import tabulate

from airflow_triage.plugin.queries import groups
from airflow_triage.plugin.queries.windows import Selection, Window
from airflow_triage.plugin.store.database import batches
from airflow_triage.retry_policies import DEFAULT_CATEGORIES
from scripts.databases import scratch_database
from scripts.local_airflow import LocalAirflow, wait_for
from scripts.seeding import Seeder, Story

DAYS, DAGS, CAUSES = 30, 500, 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--keep", action="store_true", help="wait for Ctrl-C before dropping the database")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        scratch_database("postgresql") as url,
        LocalAirflow(Path(home), Path(home), database=url, components=[["api-server"]]) as airflow,
    ):
        seeder, idle = Seeder(create_engine(url, poolclass=NullPool)), timings(airflow, "/api/v2/pools", 100)
        airflow.kill("api-server")
        for some in batches(stories(args.records), 5000):
            seeder.add(some)
        airflow.query("DELETE FROM triage_state")
        airflow.query("ANALYZE")
        measure_ingestion(airflow, idle)
        airflow.query("ANALYZE")
        measure_pages(airflow)
        measure_partial_rights(url)
        measure_freshness(airflow, seeder)
        while args.keep:
            time.sleep(60)


def stories(records: int) -> Iterator[Story]:
    """A few causes are common and most are rare, and each strikes a few Dags much more than the rest."""
    rng, start = random.Random(0), time.time() - DAYS * 86_400
    by_rank = [*accumulate(1 / rank for rank in range(1, CAUSES + 1))]
    made, task_numbers = 0, defaultdict(count)
    while made < records:
        [cause] = rng.choices(range(CAUSES), cum_weights=by_rank)
        dag = (cause * 7 + int(rng.paretovariate(0.7))) % DAGS
        name = [*DEFAULT_CATEGORIES][cause % 7]
        retried = DEFAULT_CATEGORIES[name].retry
        actions = ["retry"] * rng.choice([1, 1, 2, 3]) if retried else ["fail"]
        at = start + DAYS * 86_400 * made / records
        used = {
            "conn_id": "llm",
            "model": f"model-{dag % 4}",
            "input_tokens": 900,
            "output_tokens": 40,
            "cost_usd": 0.001,
        }
        yield Story(
            f"dag_{dag:03}",
            f"run_{int(at // 21_600)}",
            f"task_{next(task_numbers[dag, int(at // 21_600)])}",
            f"Failure number {cause} while loading the orders table of the warehouse from the vendor's API",
            name,
            actions,
            passes=retried and rng.random() < 0.9,
            at=at,
            unsure=cause % 10 == 9,
            usage=[used] * (rng.random() < 0.1),
        )
        made += len(actions)


def measure_ingestion(airflow: LocalAirflow, idle: list[float]) -> None:
    def stored() -> int:
        return int(
            airflow.query("SELECT coalesce(sum(failures), 0) FROM triage_count WHERE span = 86400")[0][0]
        )

    [(total,)] = airflow.query("SELECT count(*) FROM task_state_store")
    airflow.start("api-server", "api-server")
    first, started, busy = wait_for(stored, "ingestion to begin"), time.perf_counter(), []
    wait_for(lambda: airflow.api("/api/v2/pools"), "the API server")
    while stored() < total:
        busy += timings(airflow, "/api/v2/pools", 5)
        time.sleep(1)
    print(f"Ingested {total:,} records at {(total - first) / (time.perf_counter() - started):,.0f} a second.")
    print(f"Airflow's own API: p95 {p95(idle):.0f} ms when idle, {p95(busy):.0f} ms meanwhile.\n", flush=True)
    wait_for(lambda: airflow.api("/triage/api/status")["ingested_at"], "ingestion to catch up", 900)


def measure_pages(airflow: LocalAirflow) -> None:
    top = wait_for(lambda: airflow.api("/triage/api/groups")["groups"], "groups")[0]
    cause = f"groups/{top['fingerprint']}"
    one = airflow.api(f"/triage/api/{cause}/occurrences")["occurrences"][0]
    run = f"dag_id={one['dag_id']}&run_id={one['run_id']}"
    windowed = ["groups?", "groups?q=number 17&", "groups?category=auth&sort=first_seen&", "summary?"]
    windowed += [f"{path}?dag_id={one['dag_id']}&" for path in ("groups", "summary")]
    windowed += [f"{cause}{part}?" for part in ("", "/occurrences", "/rerun")]
    paths = [f"{path}hours={hours}" for hours in (24, 24 * DAYS) for path in windowed]
    paths += [f"usage?by={by}" for by in ("day", "dag", "task", "model", "purpose")]
    paths += ["status", "review", "models", f"run?{run}", f"tries?{run}&task_id={one['task_id']}"]
    rows = [
        [path.replace(top["fingerprint"], "TOP"), p95(timings(airflow, f"/triage/api/{path}", 100))]
        for path in paths
    ]
    print(tabulate(rows, ["request", "p95, ms"], "github", floatfmt=".0f"), flush=True)


def measure_partial_rights(url: str) -> None:
    """The queries alone, for users who may read only some Dags and so cannot use the overall sums."""
    rows = []
    with create_engine(url, poolclass=NullPool).connect() as connection:
        for dags, hours in product((DAGS // 10, DAGS - 1), (24, 24 * DAYS)):
            selection = Selection({f"dag_{number:03}" for number in range(dags)}, Window.of(hours))
            queries = (
                partial(groups.list_groups, connection, selection, "", "count", 50, 0),
                partial(groups.summary, connection, selection),
            )
            rows.append([dags, hours, *(1000 * p95(repeat(each, number=1, repeat=20)) for each in queries)])
    print(f"\n{tabulate(rows, ['Dags', 'hours', 'groups, p95 ms', 'summary'], 'github', floatfmt='.0f')}")


def measure_freshness(airflow: LocalAirflow, seeder: Seeder) -> None:
    seeder.add([Story("dag_008", "fresh", cause="Brand new")])
    started = time.perf_counter()
    wait_for(lambda: airflow.api("/triage/api/groups", q="Brand new")["groups"], "the new failure")
    print(f"\nA new failure showed after {time.perf_counter() - started:.1f} s.", flush=True)


def timings(airflow: LocalAirflow, path: str, times: int) -> list[float]:
    return [airflow.client.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(times)]


def p95(values: list[float]) -> float:
    return quantiles(values, n=20, method="inclusive")[-1]


if __name__ == "__main__":
    main()
