import csv
import itertools
import json
import random
from functools import cache
from types import SimpleNamespace

import pytest

from airflow_triage.classifiers import corpus

TEAM_ERRORS = {
    "late_feed": [
        "The {} feed has not landed yet",
        "Still waiting for the {} drop",
        "No {} delivery so far today",
    ],
    "ledger": [
        "The {} ledger is off balance",
        "Debits and credits of {} disagree",
        "Books for {} do not reconcile",
    ],
}
NAMES = ["alpine", "birch", "cedar", "dune", "ember", "fjord", "grove", "heath", "inlet", "juniper"]


@pytest.fixture(scope="session")
def team_rows():
    return [
        {"exception_type": "RuntimeError", "message": template.format(name), "category": category}
        for category, templates in TEAM_ERRORS.items()
        for template, name in itertools.product(templates, NAMES)
    ]


@pytest.fixture
def write(tmp_path):
    def write(rows, name="rows.jsonl", shuffle_labels=False):
        if shuffle_labels:
            rng = random.Random(0)
            rows = [row | {"category": rng.choice(rows)["category"]} for row in rows]
        with (tmp_path / name).open("w", newline="") as file:
            if name.endswith(".csv"):
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            else:
                file.writelines(f"{json.dumps(row)}\n" for row in rows)
        return tmp_path / name

    return write


def run_triage(*arguments):
    """Run a command through Airflow's own parser."""
    from airflow.cli.cli_parser import get_parser

    args = get_parser().parse_args(["triage", *map(str, arguments)])
    args.func(args)


@pytest.fixture
def triage(capsys):
    def triage(*arguments):
        capsys.readouterr()
        run_triage(*arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "json" in arguments else None)

    return triage


@pytest.fixture(scope="module", autouse=True)
def corpus_read_once():
    """Reading it takes most of the time of a small training run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "rows_by_system", cache(corpus.rows_by_system))
        yield


@pytest.fixture(scope="module")
def trained_once(team_rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, team_rows)))
    run_triage("train", folder / "rows.jsonl", "--model", folder / "model", "--alone", "--stop", "Ledger")
    return (folder / "model").read_bytes()


@pytest.fixture
def team_model(trained_once, tmp_path):
    """A copy, which a test may change."""
    (tmp_path / "team.model").write_bytes(trained_once)
    return tmp_path / "team.model"
