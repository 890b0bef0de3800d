"""The standard table, in DuckDB or PostgreSQL, with the fastest export of it that a peer could ask for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

import insitu
from benchmarks.harness import Peer


def standard(rows: int, columns: int, seed: int = 0) -> pa.Table:
    """Eight Gaussian blobs; `y` is linear in five columns, and `label` is not linear at all."""
    random = np.random.default_rng(seed)
    centres, blob = random.normal(size=(columns, 8)), random.integers(8, size=rows)
    x = [random.standard_normal(rows) + centre[blob] for centre in centres]
    y = sum(weight * column for weight, column in zip((3, -2, 1.5, 1, -0.5), x, strict=False))
    label = x[0] * x[1] + np.sin(x[2]) + x[3] + random.standard_normal(rows) > 0
    return pa.table(
        {f"x{j}": column for j, column in enumerate(x)}
        | {"y": y + random.standard_normal(rows), "label": label.astype(np.int32)}
    )


def inputs(columns: int) -> list[str]:
    return [f"x{j}" for j in range(columns)]


@dataclass
class Stored:
    """A table `t` in some engine."""

    database: insitu.Database
    url: str | None = None
    name: str = "t"

    @property
    def table(self) -> insitu.Table:
        return self.database.table(self.name)

    def frame(self, columns: Sequence[str]) -> Any:
        """Those columns as a Polars frame."""
        query = f"SELECT {', '.join(columns)} FROM {self.name}"
        if self.url is None:
            return self.database.engine.connection.sql(query).pl()
        if self.url.startswith("sc://"):
            return pl.from_arrow(self.database.engine.spark.sql(query).toArrow())
        import connectorx

        pages = self.database.engine.fetch(f"SELECT pg_relation_size('{self.name}') / 8192")[0][0]
        halves = [f"{query} WHERE ctid {side} '({pages // 2},0)'" for side in ("<", ">=")] if pages else query
        return connectorx.read_sql(self.url, halves, return_type="polars")

    def export(
        self, columns: Sequence[str], target: str | None = None, order: Literal["c", "fortran"] = "fortran"
    ) -> Any:
        """X, or with a target, X and y."""
        frame = self.frame([*columns, *([target] if target else [])])
        x = frame.select(columns).to_numpy(order=order)
        return (x, frame[target].to_numpy()) if target else x

    def floor(self, columns: Sequence[str], at_most: float | None = None) -> Peer:
        query = f"SELECT {', '.join(f'sum({name})' for name in columns)} FROM {self.name}"

        def run() -> Any:
            with self.database.engine.transaction(read_only=True):
                return self.database.engine.fetch(query)

        return Peer("one bare scan", run, at_most=at_most)


def in_duckdb(rows: pa.Table) -> Stored:
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    connection.from_arrow(rows).create("t")
    return Stored(insitu.connect(connection))


@contextmanager
def in_postgres(rows: pa.Table) -> Iterator[tuple[Stored, Stored]]:
    """The same table as a role sees it with the routines, and as one sees it without."""
    from tests.support.postgres import PASSWORD, cluster

    with cluster(shared_buffers="2GB") as server:
        server.load("routines", "t", rows)
        server.run("VACUUM (FREEZE, ANALYZE) t", "routines")
        server.run(
            f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data; "
            "GRANT CREATE ON SCHEMA public TO reader; CHECKPOINT",
            "routines",
        )
        urls = server.url("routines"), server.url("routines", "reader")
        with insitu.connect(urls[0]) as with_routines, insitu.connect(urls[1]) as without:
            yield Stored(with_routines, urls[0]), Stored(without, urls[1])
