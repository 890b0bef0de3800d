"""What each mode would take in time, bytes and money, from a workload and the probes."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from insitu.placement import probes
from insitu.placement.workload import Shape, Workload
from insitu.records import Record
from insitu.reports.blocks import Grid
from insitu.tables.spec import Spec
from insitu.tables.table import Table
from insitu.threads import cores

Place: TypeAlias = Literal["local", "hybrid", "cloud"]
Price: TypeAlias = Annotated[float, Meta(ge=0)]

# Seconds on one core of the reference machine.
AGGREGATE = 14e-9
"""One `SUM(a * b)` on one row."""
TERM = 2.5e-5
"""Writing, planning and reading back one aggregate."""
FLOP = 1.1e-10
PACK, CURSOR_ROW = 1.6e-8, 4e-7
"""Handing one value, and one row of a view, to the kernels inside the server."""
SEND, RECEIVE_ROW, RECEIVE = 4.5e-8, 1e-7, 7e-8
"""Copying one value out of the server; and taking one row, and one value, into the caller's DuckDB."""
ARROW = 4e-9
"""Handing one value from DuckDB to the kernels."""
COUNT = 3.5e-7
"""Finding the level of one value."""
PASS, CELL, OPEN_DUCKDB = 1.5e-3, 2e-7, 0.025
# What a PostgreSQL session pays the first time that it loads the kernels, the algorithms, and Numba.
LOAD = {"kernels": 0.33, "algorithms": 0.2, "numba": 0.6}
BYTES_PER_CELL, BYTES_PER_TERM, BYTES_PER_VALUE, STATEMENTS = 14, 25, 12, 6
SPARK_READ, SPARK_JOB, SPARK_BANDWIDTH = 5e-8, 0.12, 1e8
"""One value from Parquet to the kernels; a job that does nothing; and an assumed link, in bytes a second."""
# The estimates are rough, and `hybrid` is seldom far from the best, so another mode must win by this much.
TIE = 1.15


class Prices(Record, frozen=True):
    database_per_hour: Price = 0
    caller_per_hour: Price = 0
    per_gb: Price = 0


class Option(Record, frozen=True):
    mode: Place
    seconds: float
    bytes_out: int
    cost: float
    obstacle: str | None = None
    """Why the mode is unavailable, if it is."""


class Suggestion(Record, frozen=True):
    best: Place
    """The fastest mode that is permitted."""
    rows: int
    options: tuple[Option, ...]

    def table(self) -> Grid:
        rows = [
            (o.mode, o.seconds, o.bytes_out, o.cost, "best" if o.mode == self.best else o.obstacle or "")
            for o in self.options
        ]
        return Grid(
            f"Estimates for about {self.rows:,} rows",
            ("mode", "seconds", "bytes_out", "cost", ""),
            rows,
            digits=3,
        )

    def __str__(self) -> str:
        from insitu.reports.text import to_text

        return to_text("", [self.table()])


@dataclass
class _Use:
    """What a mode takes of each machine and of the link."""

    database: float = 0
    caller: float = 0
    bytes_out: float = 0
    statements: float = STATEMENTS


def suggest(
    table: Table, spec: Spec, shape: Shape, work: Workload, prices: Prices, allow_rows_out: bool
) -> Suggestion:
    engine = table.engine
    if engine.embedded:
        seconds = probes.caller_slowness() * (_in_duckdb(shape, work) + shape.rows * shape.texts * COUNT / 20)
        cost = seconds * prices.caller_per_hour / 3600
        same = "The table is already in this process, so the modes coincide."
        options = [
            Option(mode, seconds, 0, cost, None if mode == "local" else same)
            for mode in ("local", "hybrid", "cloud")
        ]
        return Suggestion("local", shape.rows, tuple(options))
    obstacles: dict[Place, str | None] = {
        "local": engine.why_not_inside(),
        "hybrid": None,
        "cloud": None if allow_rows_out else "Rows may not leave this database.",
    }
    with engine.transaction(read_only=True):
        if engine.dialect.name == "spark":
            # A probe would time only the start of a job, so the reference machine's rates stand in.
            server, bandwidth = probes.Server(latency=SPARK_JOB, slowness=1), SPARK_BANDWIDTH
            uses = _uses_of_spark(engine.sharing(table.relation).by_kernels, shape, work, server)
        else:
            server = probes.measured(engine)
            uses = _uses(table, spec, shape, work, server)
            bandwidth = server.bandwidth(
                engine, max(use.bytes_out for mode, use in uses.items() if not obstacles[mode])
            )
    options = []
    for mode, use in uses.items():
        # Rows are sent, carried and received all at once, so the slowest of the three sets the pace.
        carrying = use.bytes_out / bandwidth
        overlap = min(carrying, _copying(shape, server)) if mode == "cloud" else 0
        seconds = use.database + use.caller + carrying - overlap + use.statements * server.latency
        hours = use.database * prices.database_per_hour + use.caller * prices.caller_per_hour
        options.append(
            Option(
                mode,
                seconds,
                round(use.bytes_out),
                hours / 3600 + use.bytes_out / 1e9 * prices.per_gb,
                obstacles[mode],
            )
        )
    handicaps = {"hybrid": 1, "local": TIE, "cloud": TIE}
    best = min(
        (option for option in options if not option.obstacle), key=lambda o: o.seconds * handicaps[o.mode]
    )
    return Suggestion(best.mode, shape.rows, tuple(options))


def _uses(table: Table, spec: Spec, shape: Shape, work: Workload, server: probes.Server) -> dict[Place, _Use]:
    engine, there, here = table.engine, server.slowness, probes.caller_slowness()
    scan = server.scan_seconds(
        engine, table.relation, spec.candidates(table.schema)[: shape.inputs] or table.columns[:1]
    )
    sharing, lacking = engine.sharing(table.relation), engine.lacks()
    # A class is usually a small integer, which is a third of the work of a text.
    counted = shape.texts + bool(shape.classes) / 3
    census = (scan * bool(counted) + there * shape.rows * counted * COUNT) / sharing.by_sql
    overhead = work.passes * PASS + shape.inputs * 1.5e-4

    def kernels(sessions: int, loads: set[str]) -> float:
        packing = shape.inputs * PACK + CURSOR_ROW * (not sharing.by_pages)
        per_row = work.scans * packing + work.flops * FLOP
        loading = sum(LOAD[name] for name in (loads | ({"numba"} if work.compiled else set())) & lacking)
        return census + (work.scans * scan + there * shape.rows * per_row) / sessions + there * loading

    local = _Use(
        kernels(1, {"kernels", "algorithms"})
        + there * (2 * PASS + overhead + work.solving + CELL * (work.cells + work.model_cells)),
        here * CELL * work.model_cells,
        2_000 + BYTES_PER_CELL * work.model_cells,
    )
    if engine.runs_kernels:
        sessions = sharing.by_kernels
        hybrid = _Use(
            kernels(sessions, {"kernels"}) + there * CELL * work.cells,
            here * (overhead + work.solving + CELL * work.cells * sessions),
            2_000 + BYTES_PER_CELL * work.cells * sessions,
            STATEMENTS + 2 * work.passes + 4 * work.scans,
        )
    else:
        hybrid = _Use(
            census + (work.passes * scan + there * shape.rows * work.aggregates * AGGREGATE) / sharing.by_sql,
            here * (overhead + work.solving + work.terms * TERM),
            2_000 + BYTES_PER_TERM * (work.terms / 2 + work.cells * work.rows_per_cell),
            STATEMENTS + 3 * work.passes,
        )
    copied = shape.rows * (7 + BYTES_PER_VALUE * shape.inputs)
    cloud = _Use(
        census + scan + _copying(shape, server), here * (OPEN_DUCKDB + _in_duckdb(shape, work)), copied
    )
    return {"local": local, "hybrid": hybrid, "cloud": cloud}


def _uses_of_spark(tasks: int, shape: Shape, work: Workload, server: probes.Server) -> dict[Place, _Use]:
    reading = shape.rows * shape.inputs * SPARK_READ / tasks
    # A class is usually a small integer, which is a third of the work of a text.
    counted = shape.texts + bool(shape.classes) / 3
    census, jobs = shape.rows * counted * COUNT / tasks, 1 + 5 * bool(counted)
    hybrid = _Use(
        census + work.scans * reading + shape.rows * work.flops * FLOP / tasks,
        work.solving,
        BYTES_PER_CELL * work.cells * min(tasks, 32),
        jobs + work.passes,
    )
    copied = 8 * shape.rows * shape.inputs
    cloud = _Use(census + reading + _copying(shape, server), _in_duckdb(shape, work), copied, jobs + 1)
    return {"local": hybrid, "hybrid": hybrid, "cloud": cloud}


def _copying(shape: Shape, server: probes.Server) -> float:
    receiving = probes.caller_slowness() * (RECEIVE_ROW + shape.inputs * RECEIVE)
    return shape.rows * max(server.slowness * shape.inputs * SEND, receiving)


def _in_duckdb(shape: Shape, work: Workload) -> float:
    per_row = work.scans * shape.inputs * ARROW + work.flops * FLOP
    return shape.rows * per_row / cores() + work.passes * PASS + shape.inputs * 2e-4 + work.solving
