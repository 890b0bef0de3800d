"""The service: a small job from submission to result, polling under load, and cancelling."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from benchmarks.data import standard
from benchmarks.harness import Bench, timed
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from tests.service.running import Gate, serving
from tests.support.postgres import cluster, wait_until

USERS, POLL_SECONDS, LOAD_SECONDS = 20, 0.25, 10


def responsiveness(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as service:
        users = [service.user() for _ in range(USERS)]
        if bench.wants("small jobs"):
            _small_jobs(bench, users[0])
        if bench.wants("polling"):
            _polling(bench, service, users)
        if bench.wants("cancel"):
            _cancelling(bench, service, users[0])


def _small_jobs(bench: Bench, user: Any) -> None:
    """On the example's 2,000 rows, until the report with its charts has been downloaded."""
    user.finished(user.submit())
    for name in ALGORITHMS:
        target = {"number": "price", "class": "sold_fast", None: None}[algorithm_named(name).needs.target]

        def run(name: str = name, target: str | None = target) -> None:
            id = user.finished(user.submit(algorithm=name, options={"target": target}))["id"]
            user.get(f"/api/jobs/{id}/files/report").raise_for_status()

        first, *rest = [timed(run)[0] for _ in range(1 + bench.repeats)]
        seconds = statistics.median(rest)
        bench.verdict(
            f"small job, {name}: {seconds:.3f} s; the first, {first:.3f} s (under 1 s)", seconds < 1
        )


def _polling(bench: Bench, service: Any, users: list[Any]) -> None:
    """Each user asks in turn for the list and for a job, by the API and as pages, while every worker is busy."""
    file = service.folder / "rows.parquet"
    parquet.write_table(standard(bench.rows(500_000), 20), file)
    source = users[0].upload(file.read_bytes(), file.name)
    browsers = [service.browser(user) for user in users]
    heavy = {"source": source, "algorithm": "kmeans", "options": {"n_clusters": 100, "tol": 0}}
    load = [users[0].submit(**heavy) for _ in range(25)]
    ids = [[user.submit() for _ in range(5)][-1] for user in users]
    end = time.monotonic() + LOAD_SECONDS

    def poll(number: int) -> list[float]:
        api, browser, id, times = users[number], browsers[number], ids[number], []
        asked = [(api, "/api/jobs"), (api, f"/api/jobs/{id}"), (browser, "/jobs"), (browser, f"/jobs/{id}")]
        random = np.random.default_rng(number)
        while time.monotonic() < end:
            time.sleep(random.uniform(0, 2 * POLL_SECONDS))
            client, path = asked[len(times) % len(asked)]
            started = time.perf_counter()
            client.get(path).raise_for_status()
            times.append(time.perf_counter() - started)
        return times

    with ThreadPoolExecutor(USERS) as pool:
        times = np.concatenate(list(pool.map(poll, range(USERS))))
    assert users[0].job(load[-1])["state"] == "queued", "the workers ran out of load"
    for user in reversed(users):
        for job in user.ok("GET", "/jobs"):
            user.ok("DELETE", f"/jobs/{job['id']}")
    median, p95 = 1000 * np.percentile(times, [50, 95])
    line = (
        f"{USERS} users polling, {len(times)} requests: median {median:.0f} ms, 95th percentile {p95:.0f} ms"
    )
    bench.verdict(f"{line} (under 200 ms)", p95 < 200)


def _cancelling(bench: Bench, service: Any, user: Any) -> None:
    """Until PostgreSQL no longer lists the job's query as active."""
    with cluster() as server, service.listing(server.port, rows_may_leave=True):
        source, gate = user.connect(server), Gate(server)
        for mode in ("local", "hybrid", "cloud"):
            id = user.submit(**gate.job(source) | {"mode": mode})
            wait_until(gate.queries, 60)
            started = time.perf_counter()
            user.ok("POST", f"/jobs/{id}/cancel")
            wait_until(lambda: not gate.queries())
            seconds = time.perf_counter() - started
            bench.verdict(f"cancel, {mode}: {seconds:.3f} s (under 2 s)", seconds < 2)
