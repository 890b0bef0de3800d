"""Read the formats that carry their own types: Parquet and JSON Lines."""

from collections.abc import Sequence
from pathlib import Path

from sqlglot import exp

from insitu import limits
from insitu.sql import build as b
from insitu.tables.files.columns import Column, infer
from insitu.tables.files.job import Job, scan

JSON_DEPTH = 8
"""Objects nested deeper than this stay JSON text."""


def load_parquet(job: Job, files: Sequence[Path], target: exp.Table, partitioned: bool = False) -> None:
    """A view, so that only the columns and row groups that a query needs are ever read."""
    # Folders named like `year=2024` are columns of a data set, but say nothing about a single file.
    settings = {"union_by_name": True} if partitioned else {"hive_partitioning": False}
    job.create(target, b.select([exp.Star()], scan("read_parquet", files, **settings)), "VIEW")


def load_json(job: Job, file: Path, target: exp.Table) -> None:
    source = scan(
        "read_json",
        [file],
        hive_partitioning=False,
        compression="uncompressed",
        sample_size=-1,
        maximum_depth=JSON_DEPTH,
        map_inference_threshold=-1,
        field_appearance_threshold=0,
        # Left to itself, DuckDB would guess whether the day or the month comes first.
        dateformat="iso",
        timestampformat="iso",
    )
    types = {name: type_ for name, type_, *_ in job.run(exp.Describe(this=b.select([exp.Star()], source)))}
    limits.check(len(types), limits.COLUMNS, f"keys in {job.label}", "Save fewer of them.")
    records = job.scratch_table()
    rows = job.create(records, b.select([exp.Star()], source))
    # Numbers and dates are often saved as strings, or mixed with them: 1.5 beside "NA".
    kept = job.options.get("text_columns", [])
    mixed = [
        Column(name, b.call("JSON_EXTRACT_STRING", b.column(name), b.text("$")), ".", name in kept)
        for name in types
        if types[name] == "JSON"
    ]
    strings = [
        Column(name, b.column(name), is_text=name in kept) for name in types if types[name] == "VARCHAR"
    ]
    job.notes += infer(job, records, rows, mixed + strings, usual_mark=".")
    read = {c.name: c.value if c.spelling.kind in ("number", "date") else c.cell for c in mixed + strings}
    outputs = [b.alias(read.get(name, b.column(name)), name) for name in types]
    job.create(target, b.select(outputs, records))
