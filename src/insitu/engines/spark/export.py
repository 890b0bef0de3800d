"""A query's rows, as Arrow batches, through either of Spark's clients."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema

from insitu.engines.arrow import reading
from insitu.engines.spark.session import Connect, Session, map_in_arrow

# A result that Spark expects to be larger comes a partition at a time, so that no driver has to hold it all.
COLLECTED_BYTES = 64 << 20

Stream = Generator[Any, None, None]
"""The result's Spark schema, and then Arrow tables."""


@contextmanager
def export_rows(session: Session, sql: str) -> Iterator[pa.RecordBatchReader]:
    def batches() -> Iterator[pa.RecordBatch]:
        for table in stream:
            session.bytes_out += table.nbytes
            yield from table.rename_columns(schema.names).cast(schema).to_batches()

    receive = _from_server if isinstance(session, Connect) else _from_driver
    with session.running(), closing(receive(session.query(sql))) as stream:
        schema = to_arrow_schema(next(stream), timezone="UTC")
        with reading(schema, batches()) as reader:
            yield reader


def _from_server(result: Any) -> Stream:
    """`toArrow` would hold all the rows, and have the query parsed once more for its schema."""
    client = result.sparkSession.client
    yield from client.to_table_as_iterator(result._plan.to_proto(client), {})


def _from_driver(result: DataFrame) -> Stream:
    def packed(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write(batch)
            yield pa.record_batch({"batch": [sink.getvalue().to_pybytes()]})

    yield result.schema
    if int(str(result._jdf.queryExecution().optimizedPlan().stats().sizeInBytes())) <= COLLECTED_BYTES:
        yield result.toArrow()
        return
    numbered = result.toDF(*(f"column{i}" for i in range(len(result.columns))))
    for (batch,) in map_in_arrow(numbered, packed, "batch binary").toLocalIterator(True):
        yield pa.ipc.open_stream(batch).read_all()
