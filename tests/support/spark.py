"""Real Spark on loopback: in this process's own JVM, with a Spark Connect server, or with separate executors."""

import os
import socket
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import insitu
from tests.support.places import Server

# Tests run thousands of tiny jobs, for which compiling costs more than it saves.
QUICK = {
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.ui.retainedJobs": "100",
    "spark.sql.ui.retainedExecutions": "10",
    "spark.sql.ui.explainMode": "simple",
}


def settings(folder):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    return {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.local.dir": str(Path(folder, "local")),
        "spark.sql.warehouse.dir": str(Path(folder, "warehouse")),
    }


def connect_settings():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
        "spark.connect.progress.reportInterval": "200ms",
    }


@contextmanager
def session(master, options):
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master(master).appName("insitu").config(map=options).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


def local_session(folder):
    """Its JVM also serves Spark Connect, at `connect_url`."""
    return session("local[2]", settings(folder) | QUICK | connect_settings())


def connect_url(spark):
    return f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"


def write_skewed(rows, folder):
    """Three Parquet files, which Spark reads as three partitions: nearly all the rows, none, and the rest."""
    folder.mkdir()
    most = len(rows) - max(len(rows) // 20, 1)
    for i, part in enumerate((rows[:most], rows[:0], rows[most:])):
        pq.write_table(part, folder / f"part{i}.parquet")
    return str(folder)


def spark_server(spark, folder):
    # No two files then share a partition.
    spark.conf.set("spark.sql.files.openCostInBytes", spark.conf.get("spark.sql.files.maxPartitionBytes"))
    database = insitu.connect(spark)

    def create(name, rows):
        from pyspark.sql.pandas.types import from_arrow_schema

        path = write_skewed(rows, folder / os.urandom(5).hex())
        database.read(spark.read.schema(from_arrow_schema(rows.schema)).parquet(path), name)

    return Server(database, create)


def python_without(folder, *packages):
    """The path of a command that runs this Python as if those packages had never been installed."""
    site = Path(folder, "site")
    site.mkdir(parents=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name not in packages:
            (site / entry.name).symlink_to(entry)
    command = Path(folder, "python")
    command.write_text(f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{site}" exec "{sys.executable}" -S "$@"\n')
    command.chmod(0o755)
    return str(command)


def kept_files(spark):
    return list(Path(spark.conf.get("spark.local.dir")).glob("*/insitu-rows-*/*/*"))


def blobs(count, seed=0):
    """Three overlapping clusters, a class that is not linear, and a few gaps."""
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=(3, count)) + random.integers(3, size=count) * [[1.5], [-1], [0.5]]
    return pa.table(
        {
            "a": a,
            "b": pa.array(b, mask=random.random(count) < 0.01),
            "c": c,
            "y": 2 * a - b + random.normal(size=count),
            "label": np.where(a * b + c + random.normal(size=count) > -1, "yes", "no"),
            "shop": random.integers(3, size=count),
        }
    )
