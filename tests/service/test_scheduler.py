"""Order, durability, cancelling and limits."""

import sqlite3
from contextlib import closing

import psutil
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from insitu.errors import InsituError
from insitu.service import tasks
from insitu.service.policies import AGEING, Waiting, in_order
from insitu.service.processes import Worker
from insitu.service.scheduler import MOST_CRASHES, Live
from insitu.service.settings import MB, Settings
from insitu.service.store import Base, open_store
from tests.service.running import PASSWORD, PATIENCE, Gate, serving
from tests.support.postgres import wait_until

QUEUE = [
    Waiting("a1", "a", 0, 50),
    Waiting("a2", "a", 1, 9),
    Waiting("a3", "a", 2, 1),
    Waiting("b1", "b", 3, None),
    Waiting("c1", "c", 4, 20),
    Waiting("b2", "b", 5, 3),
]


@pytest.mark.parametrize(
    ("policy", "order"),
    [("fifo", "a1 a2 a3 b1 c1 b2"), ("shortest", "a3 b2 a2 c1 a1 b1"), ("round-robin", "c1 b1 a1 b2 a2 a3")],
)
def test_policies(policy, order):
    assert [job.id for job in in_order(policy, QUEUE[::-1], {"a": 9, "b": 8})] == order.split()


def test_a_long_job_ages_past_new_short_ones():
    short = [Waiting("early", "b", 90 / AGEING, 1), Waiting("late", "b", 100 / AGEING, 1)]
    order = in_order("shortest", [*short, Waiting("long", "a", 0, 100)], {})
    assert [job.id for job in order] == ["early", "long", "late"]


def test_the_percentage_rises_and_stops_short_of_the_end():
    live, seen = Live(estimate=100), []
    for _ in range(40):
        live.started -= 10.1
        seen.append(live.percent())
    assert seen[:5] == [10, 20, 30, 40, 50]
    assert seen == sorted(seen)
    assert 90 < seen[-1] < 100


def test_sigkill_during_fifty_jobs_loses_none_and_finishes_none_twice(tmp_path, cluster, gate):
    with (
        serving(tmp_path) as service,
        service.listing(cluster.port),
        closing(sqlite3.connect(service.data / "service.sqlite", timeout=30)) as store,
    ):
        store.executescript(
            """CREATE TABLE endings (id);
            CREATE TRIGGER count_endings AFTER UPDATE OF state ON jobs WHEN new.state = 'finished'
            BEGIN INSERT INTO endings VALUES (new.id); END"""
        )
        user = service.user()
        source = user.connect(cluster)
        held = [user.submit(**gate.job(source)) for _ in range(2)]
        ids = held + [user.submit(options={"target": "price", "alpha": i}) for i in range(50)]

        def endings():
            return [id for (id,) in store.execute("SELECT id FROM endings")]

        def kill_the_service(with_its_workers):
            workers = psutil.Process(service.process.pid).children()
            service.process.kill()
            service.process.wait()
            for worker in workers if with_its_workers else ():
                worker.kill()
            wait_until(lambda: not any(one.is_running() and one.status() != "zombie" for one in workers))

        wait_until(lambda: gate.queries() == 2, PATIENCE)
        assert len(user.ok("GET", "/jobs?state=queued")) == 50
        kill_the_service(with_its_workers=False)
        assert gate.queries() == 0
        service.start()
        wait_until(lambda: gate.queries() == 2, PATIENCE)
        service.workers()[0].kill()
        gate.open()
        wait_until(lambda: len(endings()) >= 10, PATIENCE)
        service.workers()[0].kill()
        wait_until(lambda: len(endings()) >= 20, PATIENCE)
        kill_the_service(with_its_workers=True)
        assert len(endings()) < len(ids)
        service.start()

        jobs = [user.finished(id) for id in ids]
        assert sorted(endings()) == sorted(ids)
        assert sorted(job["attempts"] for job in jobs[:2]) == [2, 3]
        models = [user.ok("GET", f"/jobs/{id}/files/model") for id in ids[2:]]
        assert [model["parameters"]["alpha"] for model in models] == list(range(50))


@pytest.mark.parametrize("mode", ["hybrid", "cloud", "local"])
def test_cancel_stops_the_query(service, ana, cluster, gate, mode):
    with service.listing(cluster.port, rows_may_leave=True):
        id = ana.submit(**gate.job(ana.connect(cluster)) | {"mode": mode})
        wait_until(gate.queries, PATIENCE)
        [worker] = service.workers()
        assert ana.ok("POST", f"/jobs/{id}/cancel")["state"] == "cancelled"
        wait_until(lambda: not gate.queries(), seconds=2)
    ana.finished(ana.submit())
    assert service.workers() == [worker]
    assert ana.job(id)["state"] == "cancelled"
    ana.refusal(409, "GET", f"/jobs/{id}/files/model")


def test_a_view_too_slow_to_estimate_is_still_mined(service, ana, cluster):
    gate = Gate(cluster, samples="^$")
    with service.listing(cluster.port):
        id = ana.submit(**gate.job(ana.connect(cluster)) | {"mode": "auto"})
        gate.open()
        assert ana.finished(id)["estimated_seconds"] is None


def test_a_job_that_keeps_killing_workers_fails(service, ana, cluster, gate):
    with service.listing(cluster.port):
        id = ana.submit(**gate.job(ana.connect(cluster)))
        wait_until(gate.queries, PATIENCE)
        with closing(sqlite3.connect(service.data / "service.sqlite", timeout=30)) as store, store:
            store.execute("UPDATE jobs SET crashes = ? WHERE id = ?", [MOST_CRASHES - 1, id])
        service.workers()[0].kill()
        assert ana.ended(id)["error"] == "The worker process died."


def test_a_store_in_postgres_with_round_robin_and_a_time_limit(tmp_path, cluster, gate):
    cluster.run("CREATE DATABASE service_store OWNER ana", "postgres")
    flags = ["--workers", 1, "--policy", "round-robin"]
    store = {"INSITU_STORE": cluster.url("service_store")}
    with serving(tmp_path, *flags, environment=store) as service, service.listing(cluster.port):
        ana, ben = service.user("ana"), service.user()
        held = ana.submit(**gate.job(ana.connect(cluster)))
        wait_until(gate.queries, PATIENCE)
        a1, a2, b1, b2 = [(user, user.submit()) for user in (ana, ana, ben, ben)]
        assert [user.job(id)["position"] for user, id in (b1, a1, b2, a2)] == [1, 2, 3, 4]
        ana.ok("DELETE", f"/jobs/{a1[1]}")
        service.stop()
        assert not gate.queries()

        service.start("--job-seconds", 3, "--recover")
        assert "time limit of 3 s" in ana.ended(held)["error"]
        assert not gate.queries()
        starts = [user.finished(id)["started"] for user, id in (b1, a2, b2)]
        assert starts == sorted(starts)
        ana.refusal(404, "GET", "/sources/%00/tables")
        sent = {"code": service.link.partition("code=")[2], "name": "ana", "password": PASSWORD[::-1]}
        assert service.api(service.api().ok("POST", "/setup", json=sent)["token"]).ok("GET", "/me")[
            "is_admin"
        ]
    assert not (service.data / "service.sqlite").exists()


def test_a_worker_over_its_memory_is_stopped(tmp_path, cluster, gate):
    settings = Settings(tmp_path)
    settings.scratch.mkdir()
    process = tasks.Process(
        tasks.Origin("postgresql", cluster.url("routines"), gate.name), "pca", {}, None, None, None, 0
    )
    with closing(Worker(settings, for_jobs=False)) as worker:
        worker.prepare(lambda: False)
        worker.memory = 20 * MB
        with pytest.raises(InsituError, match="memory limit of 20 MB"):
            worker.run(tasks.Fit(process, "hybrid", str(tmp_path)), PATIENCE, lambda: False)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_migrations_make_the_declared_tables_and_refuse_a_later_store(tmp_path, cluster, kind):
    if kind == "postgres":
        cluster.run("CREATE DATABASE migrated OWNER ana", "postgres")
    settings = Settings(tmp_path, store=cluster.url("migrated") if kind == "postgres" else None)
    engine = open_store(settings)
    with engine.begin() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "store_version"})
        assert compare_metadata(context, Base.metadata) == []
        connection.execute(sa.text("UPDATE store_version SET version_num = '999'"))
    engine.dispose()
    with pytest.raises(InsituError, match="later insitu"):
        open_store(settings)
