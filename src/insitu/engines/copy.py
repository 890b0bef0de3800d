"""`cloud` mode: copy a frame's inputs out of the database, and scan the copy in an embedded DuckDB."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlglot import exp

from insitu import progress
from insitu.engines.duckdb import DuckDBEngine
from insitu.engines.engine import Engine
from insitu.engines.scan import Scan
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.sql.relation import Relation


@contextmanager
def scan_a_copy(source: Engine, frame: Frame) -> Iterator[Scan]:
    """Only the columns that the model uses leave, and categories leave as codes."""
    with closing(DuckDBEngine()) as engine:
        progress.report("Copying rows")
        with source.inputs(frame) as rows:
            engine.connection.register("incoming", rows)
            engine.fetch("CREATE TABLE copied AS FROM incoming")
        inputs = [b.double(b.column(f"input{i}")) for i in range(len(frame.inputs))]
        with engine.scan(Frame(engine.dialect, Relation(exp.table_("copied")), inputs)) as scan:
            yield scan
