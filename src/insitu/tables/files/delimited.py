"""Read CSV and its relatives. DuckDB parses every field as text, once; the types are settled afterwards."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from sqlglot import exp

from insitu.errors import ColumnError, InsituError, did_you_mean, listing
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.tables.files import footer, unpack
from insitu.tables.files.columns import Column, infer
from insitu.tables.files.header import Header, filled, find_header
from insitu.tables.files.job import Job, counted, excerpt, scan
from insitu.tables.files.separator import LINE_BYTES, ONE_COLUMN, find_separator, first_lines, split, too_long
from insitu.tables.files.spellings import BLANKS, EMPTY, trimmed

_ROW = b.column("rowid")
_TAIL_ROWS = 50
_NEVER = "\x1e\x1e"
"""Given to DuckDB as the spelling of NULL, so that an empty field differs from one that a short row lacks."""
_LAST_LINE, _OPEN_QUOTE = "\x1eend", "unterminated quote"
_EVERYTHING = [exp.Star()]


@dataclass
class _Cells:
    """The rows below the header, as text in a scratch table."""

    job: Job
    table: exp.Table
    header: Header
    stored: int
    """The number of rows parsed, whose row ids count from 0."""
    padded: bool

    @property
    def fields(self) -> list[Sql]:
        return [b.column(f"c{i}") for i in range(len(self.header.cells))]

    def delete(self, condition: Sql) -> int:
        return int(self.job.run(exp.Delete(this=self.table, where=exp.Where(this=condition)))[0][0])

    def above(self, end: int) -> Sql:
        return b.subquery(b.select(_EVERYTHING, self.table, b.less(_ROW, b.integer(end))))


def load_delimited(job: Job, file: Path, target: exp.Table, exact: Collection[int] | None = None) -> None:
    """`exact` is given for the cells of a workbook: the places of the columns whose fractions have points."""
    lines, mixed_ends = first_lines(job, file)
    if mixed_ends:
        # DuckDB would miscount the lines to skip.
        file = unpack.recoded(job, file)
    separator = "," if exact is not None else job.options.get("separator") or find_separator(lines)
    rows = split(lines, separator)
    header = find_header(job, rows)
    trailing = any(len(row) == len(header.cells) + 1 and not row[-1] for row in rows[header.data_start :])
    cells = _parse(job, file, separator, header, trailing)
    end, totals = _cut_footer(cells)
    _drop_fillers(cells, end)
    usual_mark = "." if separator == "," and exact is None else ""

    def typed(stop: int) -> tuple[list[Column], list[str]]:
        columns = _columns(cells, exact or ())
        return columns, infer(job, cells.above(stop), stop, columns, usual_mark)

    columns, notes = typed(end - len(totals))
    if totals:
        body = cells.above(end - len(totals))
        labelled = [row for row in totals if filled(row)]
        if all(footer.holds_totals(job, body, list(zip(columns, row, strict=True))) for row in labelled):
            job.notes.append(f"left out {counted(len(labelled), 'row')} of totals ({excerpt(labelled[0])})")
            end -= len(totals)
        else:
            job.notes.append(
                f"kept {excerpt(labelled[0])}, which does not hold the sums (or set footer_rows)"
            )
            columns, notes = typed(end)
    job.notes += notes
    _check_widths(cells, end)
    job.create(
        target, b.select([b.alias(c.value, c.name) for c in _wanted(cells, columns)], cells.above(end))
    )


def _parse(job: Job, file: Path, separator: str, header: Header, trailing: bool) -> _Cells:
    """Parse strictly and in parallel, or failing that, with short rows padded for later judgement.

    `trailing` says that rows may end in a separator that the header lacks.
    """
    table, width = job.scratch_table(), len(header.cells)

    def source(file: Path, fields: int, **settings: Any) -> Sql:
        return scan(
            "read_csv",
            [file],
            columns={f"c{i}": "VARCHAR" for i in range(fields)},
            delim=separator,
            skip=header.data_start,
            header=False,
            auto_detect=False,
            hive_partitioning=False,
            compression="none",
            max_line_size=LINE_BYTES,
            **{"quote": '"', "escape": '"'} | settings,
        )

    try:
        return _Cells(
            job, table, header, job.create(table, b.select(_EVERYTHING, source(file, width))), False
        )
    except duckdb.InvalidInputException as error:
        strict_failure = str(error)
    file = unpack.recoded(job, file)
    # On one thread, DuckDB silently drops all that follows a quote that is never closed. This line shows it.
    with file.open("ab+") as stream:
        stream.seek(-1, os.SEEK_END)
        stream.write(b"\n" * (stream.read(1) != b"\n") + _LAST_LINE.encode() + b"\n")
    # Padding lets a small file stand for a huge table. A full row takes at least a byte for each field.
    most = (file.stat().st_size + 10_000_000) // width
    overflow = b.call("ERROR", b.text(f"Expected Number of Columns: {width}"))
    sound = b.when(b.unequal(b.column(f"c{width}"), b.text("")), overflow, exp.true()) if trailing else None
    failures = []
    for quoting, note in _quotings(separator):
        padded = source(file, width + trailing, null_padding=True, parallel=False, nullstr=_NEVER, **quoting)
        cells = _Cells(job, job.scratch_table(), header, 0, padded=True)
        try:
            cells.stored = job.create(cells.table, b.select(cells.fields, padded, sound, limit=most)) - 1
        except duckdb.InvalidInputException as error:
            failures.append(str(error))
        else:
            if cells.stored + 1 == most:
                raise job.error(f"most rows have far fewer fields than the header's {width:,}.")
            if cells.delete(b.equal(cells.fields[0], b.text(_LAST_LINE))):
                job.notes += note
                return cells
            failures.append(strict_failure if _OPEN_QUOTE in strict_failure else _OPEN_QUOTE)
        if _OPEN_QUOTE not in failures[0]:
            break
    raise _explained(job, failures[0])


def _quotings(separator: str) -> Iterator[tuple[dict[str, str], list[str]]]:
    yield {}, []
    yield {"escape": "\\"}, ["took backslashes to escape quotes"]
    if separator in ("\t", ONE_COLUMN):
        yield {"quote": "", "escape": ""}, ["took quotes as part of the text"]


def _explained(job: Job, message: str) -> InsituError:
    """DuckDB's complaint, without its advice on options that the user cannot reach."""
    found = re.search(r"Error on Line: (\d+)", message)
    line = f"line {int(found[1]):,}" if found else "a line"
    if widths := re.search(r"Expected Number of Columns: (\d+)", message):
        return job.error(
            f"{line} has more fields than the header's {widths[1]}. Put quotes around values that hold the "
            "separator, or set the separator or header_row option."
        )
    if _OPEN_QUOTE in message:
        return job.error(f"a quote in {line} is not closed where its field ends. Close it, or double it.")
    if "Maximum line size" in message and found:
        return too_long(job, int(found[1]))
    return job.error(message.split("\n")[0].removeprefix("Invalid Input Error: "))


def _cut_footer(cells: _Cells) -> tuple[int, list[footer.Row]]:
    """Where the rows end once footnotes are left out, and the last of them that may be totals."""
    job = cells.job
    if "footer_rows" in job.options:
        return max(0, cells.stored - job.options["footer_rows"]), []
    tail = _tail(cells, cells.stored)
    end = cells.stored
    if count := footer.footnotes(tail):
        if count == len(tail):
            # Spreadsheets save thousands of empty rows that were once formatted.
            last = job.run(b.select([b.call("MAX", _ROW)], cells.table, b.negated(_is_blank(cells))))[0][0]
            end = 0 if last is None else last + 1
            tail = _tail(cells, end)
            count = footer.footnotes(tail)
        remarks = [row for row in tail[len(tail) - count :] if filled(row)]
        end, tail = end - count, tail[: len(tail) - count]
        if remarks:
            job.notes.append(
                f"skipped {counted(len(remarks), 'line')} below the table ({excerpt(remarks[0])})"
            )
        else:
            job.notes.append(f"skipped {counted(cells.stored - end, 'empty row')} below the table")
    start = len(tail)
    while start > 1 and footer.is_labelled_total(tail[start - 1]):
        start -= 1
    return end, tail[start:]


def _tail(cells: _Cells, end: int) -> list[footer.Row]:
    last = b.all_of([b.at_least(_ROW, b.integer(end - _TAIL_ROWS)), b.less(_ROW, b.integer(end))])
    # Where nothing was padded, NULL is an empty field.
    lacking = None if cells.padded else ""
    rows = cells.job.run(b.select(_EVERYTHING, cells.table, last))
    return [[lacking if cell is None else cell.strip(BLANKS) for cell in row] for row in rows]


def _is_blank(cells: _Cells) -> Sql:
    """The first field is tried alone, which spares nearly every row the rest."""
    first, whole = (trimmed(b.call("CONCAT", *part)) for part in (cells.fields[:1], cells.fields))
    return b.when(b.equal(first, b.text("")), b.equal(whole, b.text("")), exp.false())


def _drop_fillers(cells: _Cells, end: int) -> None:
    """Delete empty rows, and the headers that joining several files leaves in the middle."""
    inside, names = b.less(_ROW, b.integer(end)), cells.header.cells
    if count := cells.delete(b.all_of([inside, _is_blank(cells)])):
        cells.job.notes.append(f"skipped {counted(count, 'empty row')}")
    named = [
        b.equal(field, b.text(name))
        for field, name in zip(cells.fields, names, strict=True)
        if name.isidentifier()
    ]
    if len(named) > 1 and (count := cells.delete(b.all_of([inside, *named[:20]]))):
        cells.job.notes.append(f"skipped {counted(count, 'repeat')} of the header")


def _check_widths(cells: _Cells, end: int) -> None:
    if not cells.padded or cells.job.options.get("pad_rows"):
        return
    width = max((i for i, name in enumerate(cells.header.cells, 1) if name), default=len(cells.fields))
    short = b.all_of([b.less(_ROW, b.integer(end)), b.is_null(cells.fields[width - 1])])
    for place, *row in cells.job.run(b.select([_ROW, *_EVERYTHING], cells.table, short, limit=1)):
        raise cells.job.error(
            f"row {place + 1:,} of the data ({excerpt(row)}) has {counted(row.index(None), 'field')} where the "
            f"header has {width:,}. Mend the row, or set the pad_rows option to take the rest as missing."
        )


def _columns(cells: _Cells, exact: Collection[int]) -> list[Column]:
    options, names = cells.job.options, cells.header.names
    as_text = options.get("text_columns", [])
    for name in as_text:
        if name not in names:
            raise ColumnError(f"{cells.job.label} has no column {name!r}. {did_you_mean(name, names)}")
    fields = cells.fields
    if markers := [b.text(marker.strip()) for marker in options.get("na_values", [])]:
        fields = [
            b.when(exp.In(this=trimmed(field), expressions=markers), exp.Null(), field) for field in fields
        ]
    return [
        Column(name, field, mark="." if i in exact else "", is_text=name in as_text)
        for i, (name, field) in enumerate(zip(names, fields, strict=True))
    ]


def _wanted(cells: _Cells, columns: Sequence[Column]) -> list[Column]:
    """All but the columns with neither a name nor a value, which a trailing separator or a margin makes."""
    wanted, unnamed = [], []
    for column, name in zip(columns, cells.header.cells, strict=True):
        if name or column.spelling is not EMPTY or column.markers:
            wanted.append(column)
            unnamed += [] if name else [column.name]
    if unnamed and any(cells.header.cells):
        cells.job.notes.append(f"gave the name {listing(unnamed, 3)} where the header is blank")
    return wanted or list(columns)
