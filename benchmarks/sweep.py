"""Every feature, through every interface, on each engine and shape, beside an export and scikit-learn.

Python and SQL are compared with the peer in a warm process. The command line and REST are compared with a
script, whose time is taken to be that and its imports. `--only` matches titles such as
`DuckDB, flights, tree predict, CLI`.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from benchmarks import peers
from benchmarks.data import Stored, in_duckdb, in_postgres
from benchmarks.harness import Bench, timed
from benchmarks.interfaces import Calls, Fitted, Site
from benchmarks.shapes import categories, shapes
from insitu import connect
from tests.service.running import connection, serving

INTERFACES = ("Python", "SQL", "CLI", "REST")
VERBS = ("fit", "predict", "evaluate", "report")
# A run that takes longer than this is timed once, with no warm-up of its own.
LONG_SECONDS = 1.5
SERVICE_FLAGS = ("--workers", 1, "--upload-mb", 4_000, "--job-memory-mb", 12_000)
Opener = Callable[[pa.Table, Any, Path], AbstractContextManager[Site]]


def on_duckdb(bench: Bench) -> None:
    @contextmanager
    def opened(rows: pa.Table, service: Any, folder: Path) -> Iterator[Site]:
        """The command line reads a database file, and the service an upload."""
        stored, file, upload = in_duckdb(rows), folder / "rows.duckdb", folder / "rows.parquet"
        stored.database.sql(f"ATTACH '{file}' AS kept; CREATE TABLE kept.t AS FROM t; DETACH kept")
        parquet.write_table(rows, upload, use_dictionary=False)
        del rows
        with upload.open("rb") as content, stored.database:
            source = service.admin.upload(content, upload.name)
            yield Site(stored, str(file), service.admin, {"source": source}, folder)
        service.admin.ok("DELETE", f"/sources/{source}")

    _sweep(bench, "DuckDB", 5_000_000, opened)


def on_postgres(bench: Bench, has_routines: bool = True) -> None:
    @contextmanager
    def opened(rows: pa.Table, service: Any, folder: Path) -> Iterator[Site]:
        with in_postgres(rows) as both:
            stored = both[not has_routines]
            place = stored.database.engine.connection.info
            sent = connection(place) | {"user": place.user}
            with service.listing(place.port, rows_may_leave=True):
                source = service.admin.ok("POST", "/connections", json=sent)["id"]
                yield Site(stored, stored.url, service.admin, {"source": source, "table": "t"}, folder)

    _sweep(bench, "PostgreSQL" if has_routines else "Plain PostgreSQL", 1_000_000, opened, has_routines)


on_plain_postgres = partial(on_postgres, has_routines=False)


def on_spark(bench: Bench) -> None:
    """Python and SQL use a classic session; the command line and the service, Spark Connect."""
    from tests.support.spark import connect_settings, connect_url, session, settings

    room = {"spark.driver.memory": "8g", "spark.driver.maxResultSize": "0"}
    with (
        tempfile.TemporaryDirectory() as home,
        session("local[2]", settings(home) | connect_settings() | room) as spark,
    ):
        url = connect_url(spark)
        port = int(url.rpartition(":")[2])

        @contextmanager
        def opened(rows: pa.Table, service: Any, folder: Path) -> Iterator[Site]:
            parquet.write_table(rows, file := folder / "rows.parquet", row_group_size=len(rows) // 8 + 1)
            spark.sql(f"CREATE TABLE t USING parquet LOCATION '{file}'")
            with service.listing(port, kind="spark", rows_may_leave=True), connect(spark) as database:
                sent = {"name": "spark", "host": "127.0.0.1", "port": port}
                source = service.admin.ok("POST", "/connections", json=sent)["id"]
                yield Site(
                    Stored(database, url), url, service.admin, {"source": source, "table": "t"}, folder
                )
            spark.sql("DROP TABLE t")

        _sweep(bench, "Spark", 5_000_000, opened)


def _sweep(bench: Bench, engine: str, usual: int, opened: Opener, must_win: bool = True) -> None:
    features = ["describe", "MATE BY", *(f"{name} {verb}" for name in peers.jobs() for verb in VERBS)]
    with tempfile.TemporaryDirectory() as home, serving(Path(home), *SERVICE_FLAGS) as service:
        with (
            tempfile.TemporaryDirectory() as folder,
            opened(categories(100_000, (3,), 30), service, Path(folder)) as site,
        ):
            _compile_kernels(site)
        for shape, make in shapes(bench, usual).items():
            race = _Race(bench, f"{engine}, {shape}", must_win)
            if any(map(race.wanted, features)):
                with tempfile.TemporaryDirectory() as folder, opened(make(), service, Path(folder)) as site:
                    _race_all(race, site)


def _fitted(site: Site, name: str, job: peers.Job) -> Fitted:
    used = (*job.columns(site.stored), job.target)
    unused = [column for column in site.stored.table.columns if column not in used]
    return Fitted(
        site, name, job.options | {"exclude": unused} | ({"target": job.target} if job.target else {})
    )


def _compile_kernels(site: Site) -> None:
    for name, job in peers.jobs().items():
        _fitted(site, name, job).fit()["Python"]()


def _race_all(race: "_Race", site: Site) -> None:
    stored, schema = site.stored, site.stored.table.schema
    for name, job in peers.jobs().items():
        ours, columns = _fitted(site, name, job), job.columns(stored)
        needed = {interface for verb in VERBS for interface in race.wanted(f"{name} {verb}")}
        race.run(f"{name} fit", ours.fit(), partial(job.fit, stored, columns), needed)
        race.run(f"{name} predict", ours.predict(), partial(job.predict, stored, columns))
        race.run(f"{name} evaluate", ours.evaluate(), partial(job.evaluate, stored, columns))
        race.run(f"{name} report", ours.report(), None)
    race.run("describe", site.describe(), partial(peers.describe, stored))
    conditions = sorted(schema, key=lambda name: schema[name] != "text")[:3]
    race.run("MATE BY", site.mate(conditions), partial(peers.combination_counts, stored, conditions))


class _Race:
    def __init__(self, bench: Bench, place: str, must_win: bool) -> None:
        self.bench, self.place, self.must_win = bench, place, must_win

    def wanted(self, feature: str) -> set[str]:
        return {one for one in INTERFACES if re.search(self.bench.only, f"{self.place}, {feature}, {one}")}

    def run(self, feature: str, calls: Calls, peer: Callable[[], Any] | None, also: Any = ()) -> None:
        chosen = [interface for interface in calls if interface in {*self.wanted(feature), *also}]
        theirs = self._seconds(peer) if chosen and peer else None
        pa.default_memory_pool().release_unused()  # the longest exports barely fit beside Spark's heap
        for interface in chosen:
            is_process = interface in ("CLI", "REST")
            title, call = f"{self.place}, {feature}, {interface}", calls[interface]
            try:
                ours = timed(call)[0] if interface == "CLI" else self._seconds(call)
            except Exception as error:  # one failure must not cost the rest of an hour's run
                self.bench.verdict(f"{title}: failed: {getattr(error, 'stderr', error)!r}", False)
                continue
            line = f"{title}: insitu {ours:.3f} s"
            if theirs is None:
                print(line, flush=True)
            else:
                whole = theirs + is_process * _import_seconds()
                line += f", peer {whole:.3f} s, {whole / ours:.2f}x"
                self.bench.verdict(line, whole >= ours or not self.must_win)

    def _seconds(self, run: Callable[[], Any]) -> float:
        first = timed(run, pause=False)[0]
        if first > LONG_SECONDS:
            return first
        return statistics.median(timed(run, pause=False)[0] for _ in range(self.bench.repeats))


@cache
def _import_seconds() -> float:
    command = [sys.executable, "-c", "import duckdb, polars, sklearn.linear_model"]
    return min(timed(partial(subprocess.run, command, check=True))[0] for _ in range(3))
