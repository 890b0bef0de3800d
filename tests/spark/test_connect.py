"""Through a real Spark Connect server: from Python, the terminal and the service."""

import json
import socket
import subprocess
import sys
import time

import pytest

import insitu
from insitu.errors import EngineError
from tests.service.running import serving
from tests.support import cli
from tests.support.compare import assert_close, assert_same_model
from tests.support.postgres import wait_until
from tests.support.spark import connect_url


@pytest.fixture(scope="module")
def url(spark, spark_server, path):
    spark_server.database.read(path).save("shared_blobs")
    return connect_url(spark)


@pytest.fixture(scope="module")
def remote(url):
    with insitu.connect(url) as database:
        yield database


def test_fitting_and_scoring(db, remote, path, rows):
    def tree(table):
        return insitu.DecisionTree("cart", 3).fit(table, "label", ["a", "b", "c"])

    model = tree(remote.table("shared_blobs"))
    assert_same_model(model, tree(rows))
    assert_close(model.evaluate(remote.read(path)), model.evaluate(rows))
    for _ in range(2):
        scores = model.predict(remote.engine.spark.read.parquet(path), keep=[]).save("guesses", replace=True)
    assert sorted(scores.to_arrow()[0].to_pylist()) == sorted(
        model.predict(rows, keep=[]).to_arrow()[0].to_pylist()
    )
    with pytest.raises(EngineError, match="Did you mean 'shared_blobs'"):
        remote.table("shared_blob")


def test_progress_and_cancelling(db, spark, remote):
    def watch(stage, fraction):
        if fraction:
            remote.engine.cancel()

    slow = (
        "SELECT length(java_method('java.lang.Thread', 'sleep', 100L)) + id AS x FROM range(0, 900, 1, 300)"
    )
    with pytest.raises(EngineError, match="cancelled"), insitu.watching(watch):
        insitu.KMeans(2).fit(remote.sql(slow))
    wait_until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds(), 5)
    assert remote.sql("SELECT 1").rows() == [(1,)]


def test_a_script_that_leaves_its_sessions_open_still_ends(url):
    script = (
        "import sys, insitu\n"
        "sessions = [insitu.connect(sys.argv[1]) for _ in range(2)]\n"
        "print([len(one.table('shared_blobs').limit(3).to_arrow()) for one in sessions])"
    )
    ended = subprocess.run([sys.executable, "-c", script, url], capture_output=True, timeout=60, check=True)
    assert ended.stdout == b"[3, 3]\n"


def test_a_wrong_address_is_refused_quickly_and_without_its_token():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        started = time.monotonic()
        for url in (
            f"sc://127.0.0.1:{closed.getsockname()[1]}/;token=hush",
            "sc://127.0.0.1/hush;token=hush",
        ):
            with pytest.raises(EngineError, match=r"Cannot connect to Spark|not of the form") as raised:
                insitu.connect(url)
            assert "hush" not in str(raised.value)
    assert time.monotonic() - started < 30, "PySpark alone tries for ten minutes"


def test_the_command_line(db, url, rows, tmp_path):
    file, options = tmp_path / "model.json", ["--table", "shared_blobs", "--target", "y"]
    assert cli.run("fit", "linear", url, *options, "-o", file).stderr == f"Saved the model to {file}.\n"
    assert_same_model(insitu.load(file), insitu.LinearRegression().fit(rows, "y"))
    statement = "SELECT count(*) AS n FROM shared_blobs"
    assert json.loads(cli.run("sql", url, statement, "--json").stdout) == [{"n": len(rows)}]


def test_the_service(db, url, rows, tmp_path):
    port = int(url.rpartition(":")[2])
    with serving(tmp_path, "--workers", 1) as service, service.listing(port, kind="spark"):
        user = service.user()
        source = user.ok("POST", "/connections", json={"name": "lake", "host": "127.0.0.1", "port": port})[
            "id"
        ]
        table = {"source": source, "table": "shared_blobs"}
        job = user.finished(user.submit(**table, options={"target": "y"}))
        (tmp_path / "model.json").write_bytes(user.get(f"/api/jobs/{job['id']}/files/model").content)
        assert_same_model(insitu.load(tmp_path / "model.json"), insitu.LinearRegression().fit(rows, "y"))
        user.finished(user.ok("POST", f"/jobs/{job['id']}/score", json=table | {"into": "served"})["id"])
    assert db.table("served").count() == len(rows)
