"""Short measurements of the two machines and the link between them. None moves a row of the user's."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from insitu.engines.engine import Engine
from insitu.sql import build as b
from insitu.sql.relation import Relation

FRESH_SECONDS = 600
SCANNED_ROWS = 10_000
# In the planner's units. A query that must do more than this before its first rows is not tried.
DEAREST_PROBE = 20_000
LEAST_BYTES, MOST_BYTES, LONG_ENOUGH = 16_000, 4_000_000, 0.03
# What the probes take on the reference machine, which is the one in docs/benchmarks.md.
REFERENCE_PYTHON, REFERENCE_SQL, REFERENCE_COST_UNIT = 0.0016, 0.0078, 2.5e-6


def slowness() -> float:
    """How many times longer than the reference machine this process takes to compute."""
    values = np.arange(20_000.0)

    def work() -> None:
        for _ in range(40):
            (values * values + values).sum()
        sum(i * i for i in range(20_000))

    return _quickest(work, 6) / REFERENCE_PYTHON


caller_slowness = cache(slowness)


@dataclass
class Server:
    """What has been measured of one database, shared by all connections to it."""

    latency: float
    slowness: float
    measured: float = field(default_factory=time.monotonic)
    bytes_per_second: float = 0
    probed_bytes: float = 0
    scans: dict[str, float] = field(default_factory=dict)

    def bandwidth(self, engine: Engine, at_stake: float) -> float:
        """Times ever longer replies, but never moves more than a fraction of what the fit itself might."""
        size = max(self.probed_bytes * 4, LEAST_BYTES)
        while not self.probed_bytes or size <= min(at_stake / 4, MOST_BYTES):
            filler = b.call("REPEAT", b.text("0123456789abcdef"), b.integer(int(size) // 16))
            seconds = max(_quickest(lambda: engine.fetch(b.select([filler])), 1) - self.latency, 1e-4)  # noqa: B023
            self.bytes_per_second, self.probed_bytes = (
                size / seconds,
                size if seconds < LONG_ENOUGH else np.inf,
            )
            size = self.probed_bytes * 4
        return self.bytes_per_second

    def scan_seconds(self, engine: Engine, relation: Relation, columns: list[str]) -> float:
        """One core's time to read the columns: that of the first rows, scaled by the planner's costs."""
        key = engine.render(relation.select(map(b.column, columns)))
        if key not in self.scans:
            first = Relation(engine.render(relation.select(map(b.column, columns), limit=SCANNED_ROWS)))
            part, whole = engine.estimate_cost(first), engine.estimate_cost(relation)
            if part > DEAREST_PROBE:
                return whole * REFERENCE_COST_UNIT * self.slowness
            query = first.select(
                [b.count_rows(), *(b.call("COUNT", b.column(name)) for name in columns[-1:])]
            )
            seconds = max(_quickest(lambda: engine.fetch(query), 2) - self.latency, 0)
            self.scans = dict(list(self.scans.items())[-100:]) | {key: seconds * whole / max(part, 1e-9)}
        return self.scans[key]


_servers: dict[object, Server] = {}


def measured(engine: Engine) -> Server:
    server = _servers.get(engine.address)
    if server is None or time.monotonic() - server.measured > FRESH_SECONDS:
        latency = statistics.median(_quickest(lambda: engine.fetch("SELECT 1"), 1) for _ in range(3))
        x = b.double(b.column("x"))
        products = [b.call("SUM", b.times(x, engine.dialect.number(k + 2))) for k in range(40)]
        query = engine.render(b.select(products, engine.dialect.series(8_000, "x")))
        seconds = max(_quickest(lambda: engine.fetch(query), 4) - latency, REFERENCE_SQL / 10)
        server = _servers[engine.address] = Server(latency, seconds / REFERENCE_SQL)
    return server


def _quickest(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
