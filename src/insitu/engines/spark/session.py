"""Running Spark's jobs so that they can be watched and stopped."""

import logging
import os
import re
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from typing import Any

from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import DataFrame, SparkSession

from insitu import limits, progress
from insitu.errors import EngineError, InsituError
from insitu.summaries.request import Row

POLL_SECONDS = 0.1

Stream = Generator[Any, None, None]
"""A result's Spark schema, and then its rows as Arrow tables."""

_translating = ContextVar("translating", default=False)
# PySpark logs each error in full before it raises it. Ours are reported once, as an `InsituError`.
_LOGGERS = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")


class Session(ABC):
    def __init__(self, spark: SparkSession) -> None:
        self.spark, self.bytes_out = spark, 0
        self.secret = ""
        self._depth, self._cancelled, self._is_running = 0, False, False
        for name in _LOGGERS:
            PySparkLogger.getLogger(name).addFilter(_is_not_ours)

    @abstractmethod
    def _tagged(self, tag: str) -> AbstractContextManager[Callable[[], float | None]]:
        """Tag this thread's jobs, and give a function that says what share of their tasks is done."""

    @abstractmethod
    def _interrupt(self, tag: str) -> None: ...

    @abstractmethod
    def ship(self, archive: str) -> None:
        """Put a zip file on the executors' Python path."""

    @abstractmethod
    def stream(self, sql: str) -> Stream: ...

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

    def is_on(self, setting: str) -> bool:
        return str(self.spark.conf.get(setting)).lower() == "true"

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


def map_in_arrow(frame: DataFrame, task: Callable[..., Any], schema: str) -> DataFrame:
    with without_pandas_warning():
        return frame.mapInArrow(task, schema)


@contextmanager
def without_pandas_warning() -> Iterator[None]:
    """PySpark warns of pandas' version even where, as here, pandas is not used."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _translating.get()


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
