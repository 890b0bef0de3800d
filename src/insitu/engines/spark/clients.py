"""What differs between Spark's two clients: classic, which drives a JVM of its own, and Connect."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from insitu.engines.spark.session import Session, Stream, without_pandas_warning
from insitu.errors import EngineError

# A result that Spark expects to be larger comes a partition at a time, so that no driver has to hold it all.
COLLECTED_BYTES = 64 << 20


class Classic(Session):
    @contextmanager
    def _tagged(self, tag: str) -> Iterator[Callable[[], float | None]]:
        context: Any = self.spark.sparkContext
        if context._jsc is None:
            raise EngineError("The Spark session has been stopped. Start another, and connect to that.")

        def share() -> float | None:
            # Python's tracker finds jobs only by group, and a thread's one group is the user's to set.
            ids, tracker = context._jsc.sc().statusTracker().getJobIdsForTag(tag), context.statusTracker()
            job = tracker.getJobInfo(max(ids)) if len(ids) else None
            stages = [stage for stage in map(tracker.getStageInfo, job.stageIds if job else ()) if stage]
            return _share([(stage.numCompletedTasks, stage.numTasks) for stage in stages])

        context.addJobTag(tag)
        try:
            yield share
        finally:
            context.removeJobTag(tag)

    def _interrupt(self, tag: str) -> None:
        self.spark.sparkContext.cancelJobsWithTag(tag)

    def ship(self, archive: str) -> None:
        self.spark.sparkContext.addPyFile(archive)

    def owns(self, frame: DataFrame) -> bool:
        """One session in the JVM can have several objects in Python."""
        other = frame.sparkSession
        return isinstance(other, SparkSession) and bool(
            self.spark._jsparkSession.equals(other._jsparkSession)
        )

    def stream(self, sql: str) -> Stream:
        result = self.query(sql)
        yield result.schema
        if int(str(result._jdf.queryExecution().optimizedPlan().stats().sizeInBytes())) <= COLLECTED_BYTES:
            yield result.toArrow()
            return
        is_large = self.is_on("spark.sql.execution.arrow.useLargeVarTypes")
        schema = to_arrow_schema(result.schema, timezone="UTC", prefers_large_types=is_large)
        for batch in self._arrow_batches(result):
            yield pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(batch), schema)])

    def _arrow_batches(self, result: DataFrame) -> Iterator[bytes]:
        """The JVM's own. Packing them under `mapInArrow`, which is public, takes three times as long."""
        from pyspark import RDD  # absent from the Connect-only package

        context: Any = self.spark.sparkContext
        with ExitStack() as restoring:
            # Tasks read the session's settings from the thread's properties, which only a DataFrame's job fills.
            for name, value in self.spark.conf.getAll.items():
                if name.startswith("spark.sql."):
                    restoring.callback(context.setLocalProperty, name, context.getLocalProperty(name))
                    context.setLocalProperty(name, value)
            batches: RDD[bytes] = RDD(result._jdf.toArrowBatchRdd().toJavaRDD(), context, NoOpSerializer())
            return batches.toLocalIterator(prefetchPartitions=True)

    def partitions(self, rows: DataFrame) -> int | None:
        execution = rows._jdf.queryExecution()
        # An adaptive plan runs its shuffles to find out.
        is_adaptive = execution.executedPlan().nodeName() == "AdaptiveSparkPlan"
        may_tell = self.is_on("spark.sql.adaptive.enabled") and not is_adaptive
        return int(execution.toRdd().getNumPartitions()) if may_tell else None


class Connect(Session):
    @contextmanager
    def _tagged(self, tag: str) -> Iterator[Callable[[], float | None]]:
        latest: list[tuple[int, int]] = []
        thread = threading.get_ident()

        def note(stages: Any, inflight_tasks: int, operation_id: str | None, done: bool) -> None:
            if threading.get_ident() == thread:
                latest[:] = [(stage.num_completed_tasks, stage.num_tasks) for stage in stages or ()]

        spark: Any = self.spark
        spark.addTag(tag)
        spark.registerProgressHandler(note)
        try:
            yield lambda: _share(list(latest))
        finally:
            spark.removeProgressHandler(note)
            spark.removeTag(tag)

    def _interrupt(self, tag: str) -> None:
        self.spark.interruptTag(tag)

    def ship(self, archive: str) -> None:
        self.spark.addArtifacts(archive, pyfile=True)

    def query(self, sql: str) -> DataFrame:
        """`spark.sql` would send the text once more, to see if it is a command. A long one takes seconds to parse."""
        from pyspark.sql.connect.dataframe import DataFrame as Remote
        from pyspark.sql.connect.plan import SQL

        spark: Any = self.spark
        return Remote(SQL(sql), spark)

    def stream(self, sql: str) -> Stream:
        """`toArrow` would hold all the rows, and have the query parsed once more for its schema."""
        result: Any = self.query(sql)
        client = result.sparkSession.client
        yield from client.to_table_as_iterator(result._plan.to_proto(client), {})


class Dialled(Connect):
    """A session of our own on a Spark Connect server. It never becomes the process's active session."""

    def __init__(self, url: str) -> None:
        with without_pandas_warning():
            from pyspark.sql.connect.client.retries import DefaultPolicy
            from pyspark.sql.connect.session import SparkSession as Remote

        try:
            spark: Any = Remote(url)
        except (PySparkException, ValueError):
            # PySpark's own message would repeat the URL, token and all.
            raise EngineError("The URL is not of the form sc://host:port/;name=value;name=value.") from None
        super().__init__(spark)
        self.secret = spark.client.token or ""
        # Left alone, the client tries a wrong address for ten minutes.
        spark.client.set_retry_policies([DefaultPolicy(max_retries=2)])
        try:
            with self.translated(f"Cannot connect to Spark at {spark.client.host}: "):
                _ = spark.version
        except EngineError:
            spark.client.close()
            raise
        spark.client.set_retry_policies([DefaultPolicy(max_retries=8, max_backoff=5_000)])
        # PySpark would close it only after the interpreter has ended gRPC's threads, and wait for them for good.
        self._hang_up = weakref.finalize(spark, _hang_up, spark.client)

    def close(self) -> None:
        self._hang_up()


def _hang_up(client: Any) -> None:
    if not client.is_closed:
        with suppress(PySparkException):
            client.set_retry_policies([])
            client.release_session()
        client.close()


def session_for(source: SparkSession | str) -> Session:
    if isinstance(source, str):
        return Dialled(source)
    return Classic(source) if isinstance(source, SparkSession) else Connect(source)


def _share(stages: list[tuple[int, int]]) -> float | None:
    """Of the stage with most tasks that has begun: the others only merge, or were skipped."""
    done, tasks = max((stage for stage in stages if stage[0]), key=lambda stage: stage[1], default=(0, 0))
    return done / tasks if tasks else None
