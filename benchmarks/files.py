"""Reading clean files, beside DuckDB's own reader with its types detected from every row."""

from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import insitu
from benchmarks.harness import Bench, Peer

MIXED = """i AS id, round(100 * random(), 4) AS a, round(100 * random(), 4) AS b, random() AS c, random() AS d,
    (1000 * random())::INT AS e, (1000 * random())::INT AS f, ['red', 'green', 'blue'][i % 3 + 1] AS colour,
    DATE '2020-01-01' + (i % 900)::INT AS day"""
WIDE = ", ".join(f"round(random(), 4) AS x{i}" for i in range(1000))


def csv(bench: Bench) -> None:
    for title, columns, rows, slower in (
        ("CSV, long", MIXED, bench.rows(11_700_000), 1.5),
        ("CSV, 1,000 columns", WIDE, bench.rows(5_000), None),
        ("CSV, small", MIXED, 344, None),
    ):
        if bench.wants(title):
            with TemporaryDirectory() as folder:
                file = Path(folder) / "table.csv"
                duckdb.sql(f"SELECT {columns} FROM range({rows}) t(i)").write_csv(str(file))
                _race(bench, f"{title}, {rows:,} rows, {file.stat().st_size / 1e6:,.1f} MB", file, slower)


def _race(bench: Bench, title: str, file: Path, slower: float | None) -> None:
    def own_read() -> int:
        with duckdb.connect() as connection:
            query = f"CREATE TEMP TABLE t AS FROM read_csv('{file}', sample_size = -1)"
            return connection.execute(query).fetchall()[0][0]

    peer = Peer(
        "DuckDB, sample_size = -1", own_read, at_most=slower, agrees=int.__eq__, once=slower is not None
    )
    bench.race(title, lambda: insitu.read(file).count(), peer)
