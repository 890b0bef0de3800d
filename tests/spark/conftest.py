import pyarrow.parquet as pq
import pytest

import insitu
from tests.support.spark import blobs, kept_files


@pytest.fixture
def db(spark_server, spark):
    """Whatever a test does, it must leave nothing cached, on disk or running."""
    yield insitu.connect(spark)
    assert not kept_files(spark)
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


@pytest.fixture(scope="session")
def rows():
    return blobs(90_000)


@pytest.fixture(scope="session")
def path(rows, tmp_path_factory):
    """Two partitions, one of them longer than a block."""
    folder = tmp_path_factory.mktemp("blobs")
    pq.write_table(rows[:70_000], folder / "0.parquet")
    pq.write_table(rows[70_000:], folder / "1.parquet")
    return str(folder)
