import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import places

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Maps a name to the path of a public table. They are kept outside the repository."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"The public tables are not in {SHARED}")
    return lambda name: SHARED / name


@pytest.fixture(scope="session")
def cluster():
    from tests.support.postgres import cluster

    with cluster() as running:
        yield running


@pytest.fixture(scope="session")
def duckdb_server():
    return places.duckdb_server()


@pytest.fixture(scope="session")
def duckdb_sql_server():
    return places.duckdb_server(kernels=False)


@pytest.fixture(scope="session")
def plain_server(cluster):
    return places.postgres_server(cluster, "plain")


@pytest.fixture(scope="session")
def routines_server(cluster):
    return places.postgres_server(cluster, "routines")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from tests.support.spark import local_session

    with local_session(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture(scope="session")
def spark_server(spark, tmp_path_factory):
    from tests.support.spark import spark_server

    return spark_server(spark, tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="session", params=list(places.PLACES))
def place(request):
    """Each engine, in each of its modes."""
    server, mode = places.PLACES[request.param]
    return places.Place(request.param, request.getfixturevalue(server), mode)


@pytest.fixture(scope="session")
def duck(duckdb_server):
    return places.Place("duckdb", duckdb_server, "auto")


# Each query is a Spark job, so by default Spark takes only these of the tests that all engines share.
ON_SPARK = ("tests/contract/", "tests/spark/", "test_hard_numbers.py", "worked_example", "test_a_split_holds")


def pytest_addoption(parser):
    parser.addoption("--all-on-spark", action="store_true", help="run every shared test on Spark too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker runs all that needs Spark, and the other tests are dealt out by file."""

    def needs_spark(item):
        return "spark" in item.nodeid.replace("spark.md", "")

    if not config.getoption("all_on_spark"):
        left = [
            item for item in items if needs_spark(item) and not any(part in item.nodeid for part in ON_SPARK)
        ]
        config.hook.pytest_deselected(items=left)
        items[:] = [item for item in items if item not in left]
    for item in items:
        item.add_marker(pytest.mark.xdist_group("spark" if needs_spark(item) else item.path.stem))
