"""Spark: beside MLlib in the same session."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyspark.ml import classification, clustering, evaluation, feature, regression

import insitu
from benchmarks.data import inputs, standard
from benchmarks.harness import Bench, Peer
from insitu.threads import cores
from tests.support.spark import session, settings

X, K, ITERATIONS, DEPTH, HELD_OUT = inputs(20), 8, 20, 8, 200_000
FILES = 8


@contextmanager
def _parquet(rows: int) -> Iterator[tuple[Any, str, str]]:
    """A session with Spark's default settings and room for MLlib's caches; the table's path, and held-out rows'."""
    with tempfile.TemporaryDirectory() as folder:
        every, train, test = (
            standard(rows + HELD_OUT, 20),
            Path(folder, "train"),
            Path(folder, "test.parquet"),
        )
        train.mkdir()
        for i, (start, stop) in enumerate(pairwise(np.linspace(0, rows, FILES + 1, dtype=int))):
            pq.write_table(every[start:stop], train / f"{i}.parquet", use_dictionary=False)
        pq.write_table(every[rows:], test)
        del every
        with session(f"local[{cores()}]", settings(folder) | {"spark.driver.memory": "8g"}) as spark:
            yield spark, str(train), str(test)


def against_mllib(bench: Bench) -> None:
    rows = bench.rows(5_000_000)
    title = f"Spark {rows:,} x 20"
    with _parquet(rows) as (spark, train, test):

        def table(path: str = train) -> insitu.Table:
            return insitu.read(spark.read.parquet(path))

        def vectors(path: str = train) -> Any:
            return feature.VectorAssembler(inputCols=X, outputCol="features").transform(
                spark.read.parquet(path)
            )

        def kmeans(**options: Any) -> Any:
            return clustering.KMeans(k=K, seed=0, **options).fit(vectors())

        @cache
        def mllibs_start() -> Any:
            return np.array(kmeans(initMode="random", maxIter=0).clusterCenters())

        def is_as_tight(ours: Any, theirs: Any) -> bool:
            cost, iterations = theirs.summary.trainingCost, theirs.summary.numIter
            print(
                f"  inertia: insitu {ours.inertia_:.6g} ({ours.run_.passes} passes), MLlib {cost:.6g} ({iterations})"
            )
            return bool(ours.inertia_ <= 1.001 * cost)

        def is_as_accurate(ours: Any, theirs: Any) -> bool:
            judge = evaluation.MulticlassClassificationEvaluator(metricName="accuracy")
            mine, other = (
                ours.evaluate(table(test))["accuracy"],
                judge.evaluate(theirs.transform(vectors(test))),
            )
            print(f"  accuracy on held-out rows: insitu {mine:.2%}, MLlib {other:.2%}")
            return bool(mine >= other - 0.003)

        def race(name: str, ours: Callable[[], Any], *peers: Peer) -> None:
            """Also print what the estimates for a cluster are built from."""
            runs = []
            bench.race(name, lambda: runs.append((model := ours()).run_) or model, *peers)
            if runs:
                run, parts = runs[-1], spark.read.parquet(train).rdd.getNumPartitions()
                print(
                    f"  {run.passes} passes; {run.bytes_out:,} bytes out, from {parts} partitions", flush=True
                )

        floor = Peer("one bare scan", lambda: spark.read.parquet(train).groupBy().sum(*X).collect())
        race(
            f"{title}, linear",
            lambda: insitu.LinearRegression().fit(table(), "y", X),
            Peer(
                "MLlib",
                lambda: regression.LinearRegression(labelCol="y").fit(vectors()),
                2,
                agrees=lambda a, b: np.allclose(a.coef_, b.coefficients.toArray(), atol=1e-8),
            ),
            floor,
        )
        race(
            f"{title}, PCA, same five axes",
            lambda: insitu.PCA(5).fit(table(), columns=X),
            Peer(
                "MLlib",
                lambda: feature.PCA(k=5, inputCol="features").fit(vectors()),
                2,
                agrees=lambda a, b: np.allclose(abs(a.components_), abs(b.pc.toArray().T), atol=1e-8),
            ),
        )
        race(
            f"{title}, k-means, same centres",
            lambda: insitu.KMeans(K, init=mllibs_start(), max_iter=ITERATIONS, tol=0).fit(table(), columns=X),
            Peer(
                "MLlib",
                lambda: kmeans(initMode="random", maxIter=ITERATIONS, tol=0),
                2,
                agrees=is_as_tight,
                once=True,
            ),
        )
        race(
            f"{title}, k-means, defaults",
            lambda: insitu.KMeans(K).fit(table(), columns=X),
            Peer("MLlib", kmeans, 2, agrees=is_as_tight, once=True),
        )
        race(
            f"{title}, tree",
            lambda: insitu.DecisionTree("cart", DEPTH).fit(table(), "label", X),
            Peer(
                "MLlib",
                lambda: classification.DecisionTreeClassifier(maxDepth=DEPTH).fit(vectors()),
                2,
                agrees=is_as_accurate,
                once=True,
            ),
        )
