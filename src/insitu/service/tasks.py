"""The messages between the service and a worker process. A worker knows nothing else: no store, and no key."""

from typing import Any, TypeAlias

from msgspec import Struct

from insitu.placement.modes import Mode

MODEL, REPORT, RESULT, SCORES, TABLE = "model.json", "report.html", "result.json", "scores", "table.parquet"


class Origin(Struct, frozen=True):
    """A table, or with none named, a database."""

    kind: str
    location: str = ""
    """An upload's path, or a URL that the service has put together."""
    table: str | None = None
    rows_may_leave: bool = True


class Message(Struct, frozen=True, tag=True):
    pass


class Ingest(Message, frozen=True):
    """Read an upload once, and keep it as Parquet."""

    file: str
    options: dict[str, Any]
    folder: str


class ListTables(Message, frozen=True):
    origin: Origin


class ListColumns(Message, frozen=True):
    origin: Origin


class Process(Struct, frozen=True):
    origin: Origin
    algorithm: str
    options: dict[str, Any]
    test_size: float | None
    cv: int | None
    key: str | None
    split_seed: int


class Suggest(Message, frozen=True):
    process: Process
    prices: dict[str, float]


class Fit(Message, frozen=True):
    process: Process
    mode: Mode
    folder: str


class Score(Message, frozen=True):
    model: str
    origin: Origin
    into: str | None
    replace: bool
    format: str
    keep: list[str] | None
    outputs: list[str]
    folder: str


class WriteSql(Message, frozen=True):
    model: str
    dialect: str
    table: str


class Stop(Message, frozen=True):
    pass


class Progress(Message, frozen=True):
    stage: str
    fraction: float | None


class Done(Message, frozen=True):
    value: Any = None


class Failed(Message, frozen=True):
    reason: str
    is_fault: bool = False


Task: TypeAlias = Ingest | ListTables | ListColumns | Suggest | Fit | Score | WriteSql
Reply: TypeAlias = Progress | Done | Failed
