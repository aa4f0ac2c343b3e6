import pytest

from tests.stored.test_formats import check_tables


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_releases_tables_open_through_every_migration(kind, database_of, monkeypatch):
    if kind == "mysql":
        # What Airflow chooses for ids when its own database is MySQL.
        monkeypatch.setattr("airflow.models.base.COLLATION_ARGS", {"collation": "utf8mb3_bin"})
    with database_of(kind) as url:
        check_tables(url)
