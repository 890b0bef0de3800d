"""A query's rows, as Arrow batches, through either of Spark's clients."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_schema

from insitu.engines.arrow import reading
from insitu.engines.spark.session import Session


@contextmanager
def export_rows(session: Session, sql: str) -> Iterator[pa.RecordBatchReader]:
    def batches() -> Iterator[pa.RecordBatch]:
        for table in stream:
            session.bytes_out += table.nbytes
            yield from table.rename_columns(schema.names).cast(schema).to_batches()

    with session.running(), closing(session.stream(sql)) as stream:
        schema = to_arrow_schema(next(stream), timezone="UTC")
        with reading(schema, batches()) as reader:
            yield reader
