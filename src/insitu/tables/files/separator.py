"""Split the first lines of a text file into cells, and find the character that separates them."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from insitu.errors import LimitError
from insitu.tables.files.job import Job
from insitu.tables.files.spellings import BLANKS, is_value, matches

LINE_BYTES = 2_000_000
ONE_COLUMN = "\x1f"
"""Stands for the separator of a file that has none."""

_USUAL = ",;\t|"
_FEWEST_LINES, _MOST_LINES, _ENOUGH_BYTES = 60, 200, 1 << 16


def first_lines(job: Job, file: Path) -> tuple[list[str], bool]:
    """The first lines, and whether they have more than one kind of line end."""
    lines: list[str] = []
    size, above = 0, job.options.get("header_row", 0)
    # A byte that is not UTF-8 is found, and dealt with, when DuckDB reads the whole file.
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        while len(lines) - above < (_MOST_LINES if size < _ENOUGH_BYTES else _FEWEST_LINES):
            if not (line := stream.readline(LINE_BYTES + 1)):
                break
            if len(line) > LINE_BYTES:
                raise too_long(job, len(lines) + 1)
            lines.append(line)
            size += len(line)
        return lines, isinstance(stream.newlines, tuple)


def too_long(job: Job, line: int) -> LimitError:
    return LimitError(f"Line {line:,} of {job.label} is longer than the limit of {LINE_BYTES:,} bytes.")


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    # The module's own limit is for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    return [[cell.strip(BLANKS) for cell in row] for row in rows]


def find_separator(lines: Sequence[str]) -> str:
    """The character that gives most rows one and the same width. CleverCSV breaks ties."""
    lines = [line for line in lines if line.strip()]
    if not lines:
        return ONE_COLUMN
    if matches(r"sep=.\n", lines[0]):
        return lines[0][4]
    has_one_name = not any(separator in lines[0] for separator in _USUAL)
    if has_one_name and all(matches(r"-?[\d.]+(?:,\d+)?(?: ?[%€])?\s*", line) for line in lines[1:]):
        # The commas below it mark decimals.
        return ONE_COLUMN
    agreeing = {each: _agreeing(lines, each) for each in _USUAL if any(each in line for line in lines)}
    most = max(agreeing.values(), default=0)
    if not most:
        rows = split(lines, " ")
        is_grid = len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
        return " " if is_grid and all(any(map(is_value, row[1:])) for row in rows[1:] or rows) else ONE_COLUMN
    best = [separator for separator, count in agreeing.items() if count == most]
    if len(best) > 1:
        from clevercsv import Detector

        dialect = Detector().detect(
            "".join(line[:2000].replace("\0", "") for line in lines[:_FEWEST_LINES]), delimiters=best
        )
        if dialect and dialect.delimiter in best:
            return str(dialect.delimiter)
    # A comma is the likeliest of them to be part of a value.
    return best[-1]


def _agreeing(lines: Sequence[str], separator: str) -> int:
    """The number of rows of the commonest width above 1, or 0 if they are too few to be a table."""
    widths = [len(row) for row in split(lines, separator)]
    count = max(Counter(width for width in widths if width > 1).values(), default=0)
    return count if widths[0] > 1 or (count > 1 and 4 * count >= len(widths)) else 0
