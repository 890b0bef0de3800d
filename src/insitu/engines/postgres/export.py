"""Rows out of PostgreSQL as Arrow, by COPY on the session's own connection and in its own snapshot."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from insitu.engines.arrow import reading
from insitu.engines.postgres import base
from insitu.sql.frame import Frame
from insitu.sql.relation import Relation

if TYPE_CHECKING:
    from insitu.engines.postgres.client import ClientEngine

BINARY_HEADER = 19

_TYPES = {
    base.BOOL: pa.bool_(),
    base.INT2: pa.int16(),
    base.INT4: pa.int32(),
    base.INT8: pa.int64(),
    base.FLOAT4: pa.float32(),
    base.FLOAT8: pa.float64(),
    base.NUMERIC: pa.float64(),
    base.DATE: pa.date32(),
    base.TIMESTAMP: pa.timestamp("us"),
    base.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
}


@contextmanager
def export_rows(engine: "ClientEngine", sql: str) -> Iterator[pa.RecordBatchReader]:
    """Any query. NUMERIC with a declared precision stays exact, and unusual types come as text."""
    columns = engine.description(engine.render(Relation(sql).select(limit=0)))
    schema = pa.schema([(column.name, _arrow_type(column)) for column in columns])
    names = [str(i) for i in range(len(schema))]
    converting = csv.ConvertOptions(
        column_types=dict(zip(names, schema.types, strict=True)),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
        true_values=["t"],
        false_values=["f"],
    )
    parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)

    def parse(chunk: bytes) -> list[pa.RecordBatch]:
        naming = csv.ReadOptions(column_names=names, block_size=len(chunk) + 1)
        parsed = csv.read_csv(pa.py_buffer(chunk), naming, parsing, converting)
        return list(parsed.rename_columns(schema.names).to_batches())

    with (
        engine.copying(sql, "FORMAT csv") as chunks,
        reading(schema, (batch for chunk in chunks for batch in parse(chunk))) as reader,
    ):
        yield reader


@contextmanager
def export_inputs(engine: "ClientEngine", frame: Frame) -> Iterator[pa.RecordBatchReader]:
    """With NaN for NULL, every row of a binary COPY has the same length, so NumPy reads it as it is."""
    query, width = frame.relation.select(base.packed_inputs(frame)), len(frame.inputs)
    schema = pa.schema([(f"input{i}", pa.float64()) for i in range(width)])
    layout = np.dtype([("fields", ">i2"), ("cells", [("length", ">i4"), ("value", ">f8")], (width,))])

    def parse(chunks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        for index, chunk in enumerate(chunks):
            start = 0 if index else BINARY_HEADER
            cells = np.frombuffer(chunk, layout, (len(chunk) - start) // layout.itemsize, start)["cells"]
            columns = np.ascontiguousarray(cells["value"].T, dtype=float)
            yield pa.record_batch(
                [pa.array(column, mask=np.isnan(column)) for column in columns], schema=schema
            )

    with (
        engine.copying(engine.render(query), "FORMAT binary") as chunks,
        reading(schema, parse(chunks)) as reader,
    ):
        yield reader


def _arrow_type(column: Any) -> pa.DataType:
    if (
        column.type_code == base.NUMERIC
        and 0 < (column.precision or 0) <= 38
        and 0 <= column.scale <= column.precision
    ):
        return pa.decimal128(column.precision, column.scale)
    return _TYPES.get(column.type_code, pa.string())
