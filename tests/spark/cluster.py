"""Run by test_cluster.py in a process of its own, since a process has only one Spark. Prints what it saw."""

import json
import os
import sys
from pathlib import Path

import psutil
import pyarrow.parquet as pq

import insitu
from tests.support import spark as support
from tests.support.postgres import wait_until

X = ["a", "b", "c"]
ROWS = support.blobs(8_000)


def fit(table):
    return insitu.KMeans(3, init=[[0, 0, 0], [1, -1, 0], [2, -2, 2]], max_iter=6).fit(table, columns=X)


def executors():
    """Only those that this process's own Spark has started."""
    java = [one for one in psutil.Process().children(recursive=True) if one.status() != "zombie"]
    return [one for one in java if "org.apache.spark.executor.CoarseGrainedExecutorBackend" in one.cmdline()]


def holders():
    """The folders of kept rows: one for each executor that has some."""
    roots = {root for one in executors() for root in one.environ()["SPARK_EXECUTOR_DIRS"].split(os.pathsep)}
    return [str(folder) for root in roots for folder in Path(root).glob("*/insitu-rows-*")]


def main(folder):
    (folder / "rows").mkdir()
    for i in range(4):
        pq.write_table(ROWS[i * 2_000 : (i + 1) * 2_000], folder / "rows" / f"{i}.parquet")
    options = support.settings(folder) | support.QUICK | support.connect_settings()
    options |= {
        "spark.executor.extraJavaOptions": options["spark.driver.extraJavaOptions"],
        "spark.executorEnv.XDG_CACHE_HOME": str(folder / "cache"),
        "spark.sql.files.openCostInBytes": "128m",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
    }
    os.environ |= {
        "PYSPARK_PYTHON": support.python_without(folder / "bare", "insitu"),
        "SPARK_WORKER_DIR": str(folder / "work"),
    }
    seen = {}
    with support.session("local-cluster[2,1,1024]", options) as spark:
        wait_until(lambda: spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3, 120)
        seen["listening"] = [
            line.laddr.ip
            for one in psutil.Process().children(recursive=True)
            for line in one.net_connections()
            if line.status == "LISTEN"
        ]
        # It stays open: a new executor fetches every session's files for a classic job, and closing deletes them.
        remote = insitu.connect(support.connect_url(spark))
        insitu.PCA().fit(remote.read(folder / "rows"), columns=X).save(folder / "remote.json")
        table = insitu.connect(spark).read(folder / "rows")
        fit(table).save(folder / "calm.json")

        def kill_one(stage, fraction):
            if stage == "Pass 4" and "killed" not in seen:
                seen["holders"], victim = holders(), executors()[0]
                victim.kill()
                seen["killed"] = victim.pid

        seen["before"] = [one.pid for one in executors()]
        with insitu.watching(kill_one):
            fit(table).save(folder / "shaken.json")
        seen["after"] = [one.pid for one in executors()]
        seen["mean"] = table.select("a").describe()["a"]["mean"]  # a compiled loop, from the shipped archive
        seen["shipped"] = spark.sparkContext.listFiles
        remote.close()
    print(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
