"""Rights, snapshots, cancellation and failures."""

import json
import signal
import subprocess
import sys
import threading

import psycopg
import pytest

import insitu
from tests.postgres.test_reading import WAYS
from tests.support.postgres import PASSWORD, free_port, wait_until

OURS = "FROM pg_stat_activity WHERE application_name = '{}'"


@pytest.fixture
def bob(cluster, name):
    """A new role that may use the routines."""
    cluster.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}' IN ROLE insitu_user")
    return name


@pytest.mark.parametrize("mode", ["hybrid", "local", "cloud"])
def test_grants_and_row_level_security_hold(cluster, bob, name, mode):
    cluster.run(
        f"""CREATE TABLE {name} AS SELECT i AS x, i * i AS secret FROM generate_series(1, 100) i;
        CREATE POLICY few ON {name} USING (x <= 10); ALTER TABLE {name} ENABLE ROW LEVEL SECURITY;
        CREATE TABLE {name}_part AS TABLE {name}; GRANT SELECT (x) ON {name}_part TO {bob}""",
        "routines",
        "ana",
    )
    with insitu.connect(cluster.url("routines", bob)) as db:
        with pytest.raises(insitu.InsituError, match="permission denied"):
            insitu.PCA().fit(db.table(name), mode=mode)
        assert insitu.PCA().fit(db.sql(f"SELECT x FROM {name}_part"), mode=mode).run_.rows_used == 100
        cluster.run(f"GRANT SELECT ON {name} TO {bob}", "routines")
        assert insitu.PCA().fit(db.table(name), mode=mode).run_.rows_used == 10
    denied = cluster.psql(f"SELECT insitu.fit('pca', 'SELECT secret FROM {name}_part')", user=bob)
    assert "permission denied" in denied.stderr


def test_only_the_role_may_execute_the_routines(cluster, name):
    granted = (
        "SELECT proname, has_function_privilege('public', oid, 'EXECUTE'), prosecdef "
        "FROM pg_proc WHERE pronamespace = 'insitu'::regnamespace"
    )
    routines = cluster.run(granted, "routines")
    assert len(routines) >= 9
    assert not any(public or definer for _, public, definer in routines)
    cluster.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    with insitu.connect(cluster.url("routines", name)) as db:
        table = db.sql("SELECT generate_series(1, 5) AS x")
        assert insitu.PCA().fit(table).mean_ == [3]
        with pytest.raises(insitu.InsituError, match="GRANT insitu_user"):
            insitu.PCA().fit(table, mode="local")


def moments(**fields):
    return json.dumps([{"type": "MomentsOf", "numbers": [{"type": "Inputs", "indices": [0, 1]}]} | fields])


CODES = {"type": "Codes", "index": 0, "size": 3}
FORMS = {
    "type": "Forms",
    "numbers": {"type": "Inputs", "indices": [0]},
    "categories": [],
    "centre": [0],
    "constant": [0],
}
GOOD_BLOCK = "insitu.pack(ARRAY[[1, 2]]::float8[])"


@pytest.mark.parametrize(
    ("request_", "block", "complaint"),
    [
        ("not json", GOOD_BLOCK, "not valid"),
        ("[" * 100_000, GOOD_BLOCK, "not valid"),
        (moments(type="os.system"), GOOD_BLOCK, "not valid"),
        (moments(numbers=[{"type": "Inputs", "indices": [-1]}]), GOOD_BLOCK, "not valid"),
        (moments(numbers=[{"type": "Inputs", "indices": [7]}]), GOOD_BLOCK, "out of bounds"),
        (moments(numbers=[FORMS | {"weights": [[1, 2, 3]]}]), GOOD_BLOCK, "one weight per feature"),
        (moments(by=CODES | {"recode": [0, 9]}), GOOD_BLOCK, "out of range"),
        (moments(by=CODES | {"size": 20_000}, categories=[CODES | {"size": 20_000}]), GOOD_BLOCK, "limit"),
        (moments(), "insitu.pack(ARRAY[[1, 2, 3]]::float8[])", "must have 2 values"),
        (moments(), "insitu.pack(ARRAY[[1, NULL]]::float8[])", "without NULLs"),
        (moments(), f"substring({GOOD_BLOCK} FOR 36)", "must have 2 values"),
        (moments(), "'\\x00'", "packed"),
    ],
    ids=range(12),
)
def test_bad_requests_and_blocks_are_refused(routines_server, request_, block, complaint):
    engine = routines_server.database.engine

    def run():
        with engine.transaction():
            engine.fetch(
                f"SELECT insitu.start('s', $json${request_}$json$, 2, 0), insitu.feed({block}), insitu.finish()"
            )

    with pytest.raises(insitu.InsituError, match=complaint):
        run()
    assert engine.fetch("SELECT 1") == [(1,)]


def test_a_pass_cannot_be_finished_in_another_transaction(cluster):
    result = cluster.psql(
        f"SELECT insitu.start('s', '{moments()}', 2, 0), insitu.feed({GOOD_BLOCK}); SELECT insitu.finish();"
    )
    assert "another transaction" in result.stderr


def test_a_fit_only_reads(cluster, name):
    cluster.run(f"CREATE SEQUENCE {name}", "routines", "ana")
    with insitu.connect(cluster.url("routines")) as db, pytest.raises(insitu.InsituError, match="read-only"):
        insitu.PCA().fit(db.sql(f"SELECT nextval('{name}') AS x FROM generate_series(1, 9)"))


@pytest.mark.parametrize(("database", "mode"), WAYS)
def test_all_passes_see_one_snapshot(cluster, name, database, mode):
    """Naive Bayes counts the classes in one pass and its guesses in another, while rows keep arriving."""
    rows = "SELECT random() AS x, random() < 0.5 AS y, repeat('x', 400)::char(400) AS pad FROM generate_series(1, {})"
    cluster.run(f"CREATE TABLE {name} AS {rows.format(45_000)}", database, "ana")
    stop = threading.Event()

    def write():
        with psycopg.connect(cluster.url(database), autocommit=True) as connection:
            while not stop.wait(0.002):
                # Each step adds two rows and removes one from the other end, so a torn read gives an odd total.
                connection.execute(
                    f"INSERT INTO {name} {rows.format(3)}; "
                    f"DELETE FROM {name} WHERE ctid = (SELECT ctid FROM {name} LIMIT 1)"
                )

    writer = threading.Thread(target=write)
    writer.start()
    try:
        with insitu.connect(cluster.url(database)) as db:
            models = [insitu.NaiveBayes().fit(db.table(name), "y", ["x"], mode=mode) for _ in range(4)]
    finally:
        stop.set()
        writer.join()
    assert models[-1].run_.rows_used > models[0].run_.rows_used
    for model in models:
        assert model.result_.confusion.sum() == model.run_.rows_used
        assert model.run_.rows_used % 2 == 0


SLOW = "pg_sleep(0.01 + x0 * 0) IS NOT NULL"


@pytest.mark.parametrize(("database", "mode"), WAYS)
def test_ctrl_c_stops_the_server_and_leaves_nothing(cluster, big, name, database, mode):
    url, ours = f"{cluster.url(database)}?application_name={name}", OURS.format(name)
    command = [
        sys.executable,
        "-m",
        "insitu",
        "fit",
        "pca",
        url,
        "--table",
        big,
        "--where",
        SLOW,
        "--mode",
        mode,
    ]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: cluster.run(f"SELECT 1 {ours} AND wait_event = 'PgSleep'"), 60)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=30)[1]
    assert (process.returncode, "Traceback" in errors) == (130, False)
    wait_until(lambda: not cluster.run(f"SELECT 1 {ours}"), 5)


@pytest.mark.parametrize(("database", "mode"), WAYS)
def test_statement_timeout_stops_the_work(cluster, big, name, database, mode):
    with insitu.connect(
        f"{cluster.url(database)}?application_name={name}&options=-cstatement_timeout%3D1500"
    ) as db:
        with pytest.raises(insitu.InsituError, match="statement timeout"):
            insitu.PCA().fit(db.table(big).where(SLOW), mode=mode)
        wait_until(lambda: cluster.run(f"SELECT state {OURS.format(name)}") == [("idle",)], 5)
        assert not cluster.run(f"SELECT 1 FROM pg_locks WHERE pid IN (SELECT pid {OURS.format(name)})")


def test_a_lost_connection_is_reported_and_reopened(cluster, big, name):
    def end_it():
        wait_until(
            lambda: cluster.run(
                f"SELECT pg_terminate_backend(pid) {OURS.format(name)} AND wait_event = 'PgSleep'"
            )
        )

    with insitu.connect(f"{cluster.url()}?application_name={name}") as db:
        threading.Thread(target=end_it).start()
        with pytest.raises(insitu.InsituError, match="connection to PostgreSQL was lost"):
            insitu.PCA().fit(db.table(big).where(SLOW))
        assert db.table(big).count() == 150_000


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgresql://ana:hunter22@127.0.0.1:{port}/plain", "password authentication failed"),
        ("postgresql://ana:hunter22@127.0.0.1:{closed}/plain", "Connection refused"),
        ("postgresql://ana:hunter22%zz@127.0.0.1:{port}/plain", "not of the form"),
        ("postgresql://ana:x@hunter22@127.0.0.1:{port}/plain", "stray @"),
        ("postgresql://ana:hunter22/x@127.0.0.1:{port}/plain", "stray @"),
    ],
)
def test_connection_errors_are_clear_and_hide_the_password(cluster, url, complaint):
    with pytest.raises(insitu.InsituError, match=complaint) as caught:
        insitu.connect(url.format(port=cluster.port, closed=free_port()))
    assert "hunter22" not in str(caught.value)
    assert caught.value.__suppress_context__ or caught.value.__context__ is None


def test_a_model_holds_no_password(routines_server, big):
    table = routines_server.database.table(big)
    shown = [insitu.PCA(1).fit(table).to_dict(), table, table.engine, routines_server.database]
    assert PASSWORD not in repr(shown)
