"""Running Spark's jobs so that they can be watched and stopped, and what differs between its two clients."""

import logging
import os
import re
import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from insitu import limits, progress
from insitu.errors import EngineError, InsituError
from insitu.summaries.request import Row

POLL_SECONDS = 0.1

_translating = ContextVar("translating", default=False)
# PySpark logs each error in full before it raises it. Ours are reported once, as an `InsituError`.
_LOGGERS = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")


class Session(ABC):
    def __init__(self, spark: SparkSession) -> None:
        self.spark, self.bytes_out = spark, 0
        self.secret = ""
        self._depth, self._cancelled, self._is_running = 0, False, False

    @abstractmethod
    def _tagged(self, tag: str) -> AbstractContextManager[Callable[[], float | None]]:
        """Tag this thread's jobs, and give a function that says what share of their tasks is done."""

    @abstractmethod
    def _interrupt(self, tag: str) -> None: ...

    @abstractmethod
    def ship(self, archive: str) -> None:
        """Put a zip file on the executors' Python path."""

    def query(self, sql: str) -> DataFrame:
        """The rows of a statement that only reads."""
        return self.spark.sql(sql)

    def partitions(self, rows: DataFrame) -> int | None:
        """How many there will be, if that can be told without running anything."""
        return None

    def owns(self, frame: DataFrame) -> bool:
        return frame.sparkSession is self.spark

    def close(self) -> None:  # noqa: B027  (a session that the user gave us stays open)
        pass

    @cached_property
    def encrypts_disks(self) -> bool:
        return str(self.spark.conf.get("spark.io.encryption.enabled", "false")).lower() == "true"

    def collect(self, frame: DataFrame) -> list[Row]:
        rows = [tuple(row) for row in frame.collect()]
        self.bytes_out += sum(
            len(value) if isinstance(value, str | bytes | bytearray) else 8 for row in rows for value in row
        )
        return rows

    def cancel(self) -> None:
        self._cancelled = self._depth > 0

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        """A fit is many jobs. A `cancel` that comes between two of them stops the next."""
        self._cancelled &= self._depth > 0
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def running(self, report: Callable[[float | None], None] | None = None) -> Iterator[None]:
        """Around calls to Spark. They block, so a second thread reports their progress and stops them."""
        if self._is_running:
            with self.translated():
                yield
            return
        tag, done = f"insitu-{os.urandom(8).hex()}", threading.Event()
        raised: list[BaseException] = []
        tell = report or partial(progress.report, "Running a query")

        def watch(share: Callable[[], float | None]) -> None:
            while not done.wait(POLL_SECONDS):
                try:
                    if raised or self._cancelled:
                        self._interrupt(tag)
                    elif progress.is_watched():
                        tell(share())
                except BaseException as error:
                    raised.append(error)

        with self.cancellable(), self.translated(), self._tagged(tag) as share:
            self._check_not_cancelled()
            watcher = threading.Thread(target=copy_context().run, args=(watch, share), daemon=True)
            watcher.start()
            self._is_running = True
            try:
                yield
            except BaseException as error:
                if not isinstance(error, PySparkException):
                    with suppress(Exception):
                        self._interrupt(tag)
                if not raised:
                    self._check_not_cancelled()
                    raise
            finally:
                self._is_running = False
                done.set()
                watcher.join()
        if raised:
            raise raised[0]

    def _check_not_cancelled(self) -> None:
        if self._cancelled:
            raise EngineError("The work was cancelled.") from None

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Around jobs that must run even though the fit has been stopped."""
        cancelled, self._cancelled = self._cancelled, False
        try:
            with self.translated():
                yield
        finally:
            self._cancelled |= cancelled

    @contextmanager
    def translated(self, prefix: str = "") -> Iterator[None]:
        token = _translating.set(True)
        try:
            yield
        except Exception as error:
            is_sparks = isinstance(error, PySparkException | ConnectionError)
            if not is_sparks and not type(error).__module__.startswith(("py4j", "grpc")):
                raise
            kind, message = _explained(error)
            message = message.replace(self.secret, "***") if self.secret else message
            raise limits.refusal_in(message) or kind(prefix + message) from None
        finally:
            _translating.reset(token)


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

    def partitions(self, rows: DataFrame) -> int | None:
        execution = rows._jdf.queryExecution()
        # An adaptive plan runs its shuffles to find out.
        is_adaptive = execution.executedPlan().nodeName() == "AdaptiveSparkPlan"
        may_tell = self.spark.conf.get("spark.sql.adaptive.enabled") == "true" and not is_adaptive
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


class Dialled(Connect):
    """A session of our own on a Spark Connect server. It never becomes the process's active session."""

    def __init__(self, url: str) -> None:
        with _without_pandas_warning():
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
    for name in _LOGGERS:
        from pyspark.logger import PySparkLogger

        PySparkLogger.getLogger(name).addFilter(_is_not_ours)
    if isinstance(source, str):
        return Dialled(source)
    return Classic(source) if isinstance(source, SparkSession) else Connect(source)


def map_in_arrow(frame: DataFrame, task: Callable[..., Any], schema: str) -> DataFrame:
    with _without_pandas_warning():
        return frame.mapInArrow(task, schema)


@contextmanager
def _without_pandas_warning() -> Iterator[None]:
    """PySpark warns of pandas' version even where, as here, pandas is not used."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _translating.get()


def _share(stages: list[tuple[int, int]]) -> float | None:
    """Of the stage with most tasks that has begun: the others only merge, or were skipped."""
    done, tasks = max((stage for stage in stages if stage[0]), key=lambda stage: stage[1], default=(0, 0))
    return done / tasks if tasks else None


def _explained(error: Exception) -> tuple[type[InsituError], str]:
    """The cause, without Spark's plans and stack traces. A kernel's own error keeps its class."""
    cause = getattr(error, "java_exception", None)
    while (
        cause and cause.getCause() and str(cause.getMessage()).startswith("Exception thrown in awaitResult")
    ):
        cause = cause.getCause()
    text = str(cause.getMessage() if cause else error).strip()
    if "Traceback (most recent call last)" in text:
        *_, (name, message) = [
            ("", text),
            *re.findall(r"(?m)^([\w.]+(?:Error|Exception)): (.*)$", _own(text)),
        ]
        kinds = {f"insitu.errors.{kind.__name__}": kind for kind in InsituError.__subclasses__()}
        if name in kinds:
            return kinds[name], message
        return EngineError, f"Python failed on an executor. {name}: {message}"
    if details := re.search(r'details = "(.*)"', text):
        return EngineError, details[1]
    return EngineError, re.split(r";?\n", text)[0]


def _own(text: str) -> str:
    return text.split("JVM stacktrace:")[0]
