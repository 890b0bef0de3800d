"""The mining SQL: MATE BY beside GROUP BY CUBE, and classification rules."""

import operator
import os
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

import insitu
from benchmarks.data import in_duckdb, in_postgres
from benchmarks.harness import Bench, Peer, timed
from insitu.errors import EngineError

# On PostgreSQL, CUBE is stopped once it has taken this many times as long as MATE BY.
PATIENCE = 12


def categories(rows: int, conditions: int, seed: int = 0) -> pa.Table:
    """Conditions of 3 to 5 values, as text. The class `y` follows from four of them, with 10% flipped."""
    random = np.random.default_rng(seed)
    codes = [random.integers(3 + j % 3, size=rows) for j in range(conditions)]
    truth = np.where(codes[0] == 0, codes[1] < 2, (codes[2] > 2) | (codes[3] == 0))
    words = np.array(["red", "green", "blue", "black", "white"])
    label = np.where(truth ^ (random.random(rows) < 0.1), "yes", "no")
    return pa.table({f"x{j}": words[code] for j, code in enumerate(codes)} | {"y": label})


def mate(conditions: Sequence[str], label: str = "y", table: str = "t", depth: str = "") -> str:
    listed = ", ".join(conditions)
    return (
        f"SELECT {listed}, {label}, count(*), Entro(*), Gain(*) FROM {table} "
        f"MATE BY {listed} WITH {label} {depth} GROUP BY {listed}, {label}"
    )


def cube(conditions: Sequence[str], label: str = "y", table: str = "t") -> str:
    """The same rows and metrics as `mate` gives on a table without NULLs, as one would write them by hand."""
    listed = ", ".join(conditions)
    return f"""
    WITH cells AS (
      SELECT {listed}, {label}, GROUPING({listed}) AS s, CAST(count(*) AS float8) AS n
      FROM {table} GROUP BY CUBE ({listed}), {label}),
    shares AS (
      SELECT *, sum(n) OVER (PARTITION BY s, {listed}) AS part, sum(n) OVER (PARTITION BY s, {label}) AS class,
        sum(n) OVER (PARTITION BY s) AS whole
      FROM cells WHERE s < {2 ** len(conditions) - 1})
    SELECT {listed}, {label}, n AS count,
      sum(n / whole * ln(part / n)) OVER (PARTITION BY s) / ln(2) AS entro,
      sum(n / whole * (ln(whole / class) - ln(part / n))) OVER (PARTITION BY s) / ln(2) AS gain
    FROM shares"""


def digest(database: insitu.Database, query: str) -> Callable[[], Any]:
    """Compute every row, and fetch only their sums. Both sides run with the same settings."""

    def run() -> Any:
        with database.engine.transaction(read_only=True):
            sums = f'SELECT count(*), sum("count"), sum(entro), sum(gain) FROM ({query}) AS m'
            return [float(value) for value in database.sql(sums).rows()[0]]

    return run


def against_cube(bench: Bench) -> None:
    rows = categories(bench.rows(1_000_000), 8)
    x = rows.column_names[:-1]
    if bench.wants(title := f"MATE BY, DuckDB, {len(rows):,} x 8"):
        database = in_duckdb(rows).database
        peer = Peer("GROUP BY CUBE", digest(database, cube(x)), 1, agrees=np.allclose)
        bench.race(title, digest(database, mate(x)), peer)
    if bench.wants(title := f"MATE BY, PostgreSQL, {len(rows):,} x 8"):
        with in_postgres(rows) as (_, plain):
            ours = digest(plain.database, mate(x))
            limit = round(PATIENCE * timed(ours)[0])

            def theirs() -> Any:
                try:
                    with plain.database.engine.transaction(read_only=True):
                        plain.database.sql(f"SET LOCAL statement_timeout = '{limit}s'")
                        return digest(plain.database, cube(x))()
                except EngineError as error:
                    if "statement timeout" not in str(error):
                        raise
                print(f"GROUP BY CUBE was stopped after {limit} s, so its time below is a lower bound.")
                return None

            peer = Peer(
                "GROUP BY CUBE", theirs, 10, agrees=lambda a, b: not b or np.allclose(a, b), once=True
            )
            bench.race(title, ours, peer)


def rules(bench: Bench) -> None:
    rows = categories(bench.rows(20_000), 26)
    query = mate(rows.column_names[:-1])

    def measure(place: str, database: insitu.Database, may_write: bool = True) -> None:
        for form, names in (("rules only", ""), ("three tables", "INTO r FROM n USING m"))[: 1 + may_write]:
            if bench.wants(title := f"DESCRIBE ... DO, {len(rows):,} x 26, {place}, {form}"):
                runs = []
                for _ in range(1 + bench.repeats):
                    statement = f"DESCRIBE CLASSIFICATION RULES {names} DO {query}"
                    runs.append(timed(lambda statement=statement: database.sql(statement).count()))
                    for table in "rnm" if names else "":
                        database.sql(f"DROP TABLE {table}")
                seconds = median(seconds for seconds, _ in runs[1:])
                bench.verdict(f"{title}: {seconds:.2f} s for {runs[0][1]:,} rules (at most 2 s)", seconds < 2)

    measure("DuckDB", in_duckdb(rows).database)
    with in_postgres(rows) as (routines, plain):
        measure("PostgreSQL with routines", routines.database)
        measure("PostgreSQL, plain SQL", plain.database, may_write=False)


def zoo(bench: Bench) -> None:
    """Forsyth's zoo (UCI), repeated. ZOO_CSV names the file: `animal`, 16 conditions and `type`."""
    if "ZOO_CSV" not in os.environ:
        print("Zoo: skipped. Set ZOO_CSV to the file.")
        return
    animals = csv.read_csv(os.environ["ZOO_CSV"]).drop_columns("animal")
    rows = pa.concat_tables([animals] * bench.rows(400))
    embedded = in_duckdb(rows).database
    with in_postgres(rows) as (routines, plain):
        for width in (4, 8, 12, 16):
            x, title = rows.column_names[:width], f"Zoo, {len(rows):,} x {width}"
            for place, database in (("DuckDB", embedded), ("PostgreSQL", plain.database)):
                ours, theirs = (digest(database, query(x, "type")) for query in (mate, cube))
                peers = [Peer("GROUP BY CUBE", theirs, agrees=np.allclose, once=True)] if width <= 8 else []
                bench.race(f"{title}, MATE BY, {place}", ours, *peers)

            def tree(table: insitu.Table, mode: str, x: Sequence[str] = x) -> Callable[[], Any]:
                model = insitu.DecisionTree(method="mate")
                return lambda: model.fit(table, "type", x, categorical=x, mode=mode).rules_

            bench.race(
                f"{title}, Mate tree inside the backend",
                tree(routines.table, "local"),
                Peer("by plain SQL", tree(plain.table, "hybrid"), agrees=operator.eq),
            )
