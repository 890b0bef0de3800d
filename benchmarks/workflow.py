"""Groups and cross-validation beside a single fit, and scoring beside a round trip through Python."""

from functools import partial
from io import BytesIO

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn import linear_model

import insitu
from benchmarks.data import Stored, in_duckdb, in_postgres, inputs, standard
from benchmarks.harness import Bench, Peer


def groups_and_folds(bench: Bench) -> None:
    count, x, model = bench.rows(5_000_000), inputs(20), insitu.LinearRegression()
    groups = np.random.default_rng(1).integers(1_000, size=count, dtype=np.int32)
    stored = in_duckdb(standard(count, 20).append_column("shop", pa.array(groups)))
    single = Peer("a single fit", lambda: model.fit(stored.table, "y", x), at_most=3)
    title = f"DuckDB {count:,} x 20"
    bench.race(f"{title}, 1,000 regressions", lambda: model.fit(stored.table, "y", x, by="shop"), single)
    bench.race(
        f"{title}, 10-fold cross-validation",
        lambda: model.cross_validate(stored.table, "y", x, cv=10),
        single,
    )


def scoring(bench: Bench) -> None:
    x, sample = inputs(20), standard(10_000, 20)
    ours = insitu.LinearRegression().fit(sample, "y", x)
    theirs = linear_model.LinearRegression().fit(np.column_stack(sample.select(x).columns), sample["y"])

    def race(title: str, stored: Stored, faster: float) -> None:
        bench.race(
            f"{title}, scoring into a table",
            lambda: ours.predict(stored.table, keep=["id"]).save("ours", replace=True),
            Peer("export, predict and write back", partial(_round_trip, stored, theirs), faster),
        )

    def table(rows: int) -> pa.Table:
        return standard(rows, 20).append_column("id", pa.array(np.arange(rows)))

    race(f"DuckDB {bench.rows(5_000_000):,} x 20", in_duckdb(table(bench.rows(5_000_000))), 1)
    with in_postgres(table(bench.rows(1_000_000))) as (stored, _):
        race(f"PostgreSQL {bench.rows(1_000_000):,} x 20", stored, 2)


def _round_trip(stored: Stored, model: linear_model.LinearRegression) -> None:
    x, ids = stored.export(inputs(20), "id")
    scored, connection = (
        pl.DataFrame({"id": ids, "prediction": model.predict(x)}),
        stored.database.engine.connection,
    )
    connection.execute("DROP TABLE IF EXISTS theirs")
    if stored.url is None:
        connection.from_arrow(scored.to_arrow()).create("theirs")
        return
    scored.write_csv(text := BytesIO(), include_header=False)
    connection.execute("CREATE TABLE theirs (id int8, prediction float8)")
    with connection.cursor().copy("COPY theirs FROM STDIN (FORMAT csv)") as copy:
        copy.write(text.getvalue())
