import os

import pytest


@pytest.fixture(scope="session")
def big(cluster):
    """`big` in both databases: 150,000 x 20, which is enough pages for sessions to share."""
    columns = ", ".join(f"random() + {j} AS x{j}" for j in range(20))
    for database in ("plain", "routines"):
        cluster.run(
            f"CREATE TABLE big AS SELECT {columns} FROM generate_series(1, 150000); ANALYZE big",
            database,
            "ana",
        )
    return "big"


@pytest.fixture
def name():
    return f"t{os.urandom(5).hex()}"
