"""Find where the table starts among the first rows of a file, and what its columns are called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from insitu import limits
from insitu.sql.dialects import DUCKDB
from insitu.tables.files.job import Job, counted, excerpt
from insitu.tables.files.spellings import CURRENCY, MISSING, UNIT, is_value, matches

Cells = Sequence[str]

_YEAR = r"(?:1[89]|2[01])\d\d"
_DATE = r"\d+[-/.]\d+[-/.]\d+|\d{4}-\d\d"
_UNIT_LABEL = rf"\(.*\)|\[.*\]|{UNIT}|{CURRENCY}|(?i:units?|years?|days?|count|[shl])|{MISSING}"


@dataclass(frozen=True)
class Header:
    cells: Cells
    """One for each field of a row; blank where the file gives no name."""
    data_start: int
    """How many rows of the file lie above the first row of data."""

    @property
    def names(self) -> list[str]:
        given = [unicodedata.normalize("NFC", re.sub(r"\s*[\r\n\0]\s*", " ", cell)) for cell in self.cells]
        given = [re.sub("^'(?=[=@+-])", "", name) for name in given]
        return DUCKDB.distinct_names(name or f"column{i}" for i, name in enumerate(given, 1))


def filled(row: Sequence[str | None]) -> int:
    return sum(1 for cell in row if cell and cell.strip())


class _Body:
    """What the later rows, which are surely data, look like."""

    def __init__(self, rows: Sequence[Cells]) -> None:
        rows = [row for row in rows if any(row)]
        full = [row for row in rows if filled(row) > 1] or rows
        self.width = Counter(len(row) for row in reversed(full)).most_common(1)[0][0]
        full = [row for row in full if len(row) == self.width]
        self.used = max(map(filled, full))
        self.columns = list(zip(*full[len(full) // 2 :][-12:], strict=True))
        self.numeric = [i for i, cells in enumerate(self.columns) if self._is_numeric(cells)]

    @staticmethod
    def _is_numeric(cells: Cells) -> bool:
        known = [cell for cell in cells if cell and not matches(MISSING, cell)]
        return bool(known) and 2 * sum(map(is_value, known)) >= len(known)

    def over_numbers(self, row: Cells) -> list[str]:
        return [row[i] for i in self.numeric if i < len(row) and row[i]]

    def is_heading(self, row: Cells) -> bool:
        """Whether the row has words where the data has numbers."""
        cells = self.over_numbers(row)
        return bool(cells) and not any(is_value(cell) or matches(MISSING, cell) for cell in cells)

    def is_data(self, row: Cells) -> bool:
        cells = self.over_numbers(row)
        return any(map(is_value, cells)) and all(is_value(cell) or matches(MISSING, cell) for cell in cells)

    def is_wide(self, row: Cells) -> bool:
        """Whether the row spans the table, which a title does not."""
        lacks_only_first = len(row) == self.width == 2 and not row[0] and bool(row[1])
        is_comment = len(row) != self.width and any(row) and row[0].startswith("#")
        return (2 * filled(row) > self.used or lacks_only_first) and not is_comment

    def is_numbered_heading(self, row: Cells) -> bool:
        """Whether numbers in the row name the columns: years, dates, or a scale such as 0, 1, 2."""
        places = [i for i in self.numeric if i < len(row) and row[i]]
        for label in (_YEAR, _DATE):
            if all(matches(label, row[i]) for i in places) and len(set(self.over_numbers(row))) == len(
                places
            ):
                is_run = label == _YEAR and {int(row[j]) - int(row[i]) for i, j in pairwise(places)} == {1}
                below = [cell for i in places for cell in self.columns[i] if cell]
                return is_run or not all(matches(label, cell) for cell in below)
        if not row[0] and all(row[1:]) and all(self.columns[0]):
            return True
        if not all(matches(r"\d{1,9}", row[i]) for i in places):
            return False
        steps = {int(row[j]) - int(row[i]) for i, j in pairwise(places)}
        if row[0] == "0" and steps == {1} and len(places) == len(row):
            return len(row) > 2 or not all(cell.isdigit() for cells in self.columns for cell in cells)
        return len(places) > 2 and len(steps) == 1 and min(steps) > 0 and not is_value(row[0])


def find_header(job: Job, rows: Sequence[Cells]) -> Header:
    """The header among the first rows, whose cells are stripped."""
    if not any(map(any, rows)):
        raise job.error("it is empty.")
    limits.check(max(map(filled, rows)), limits.COLUMNS, f"columns in {job.label}", "Save fewer of them.")
    given = job.options.get("header_row")
    if given and (given > len(rows) or not any(rows[given - 1])):
        raise job.error(f"header_row is {given}, but that row is empty or past the end.")
    header = Header(rows[given - 1], given) if given else _guess(job, rows, may_have_names=given is None)
    limits.check(len(header.cells), 16_384, f"fields in a row of {job.label}", "Delete the empty columns.")
    if blank := [
        name for name, cell in zip(header.names, header.cells, strict=True) if cell and name != cell
    ]:
        job.notes.append(
            f"renamed {counted(len(blank), 'column')} with a repeated or broken name ({blank[0]!r})"
        )
    return header


def _guess(job: Job, rows: Sequence[Cells], may_have_names: bool) -> Header:
    body = _Body(rows)
    top = next((i for i, row in enumerate(rows) if body.is_wide(row)), 0)
    if not may_have_names:
        return Header([""] * body.width, next(i for i, row in enumerate(rows) if any(row)))
    top = _past_preamble(rows, top, body)
    header = Header(rows[top], top + 1)
    if body.is_data(rows[top]):
        if body.is_numbered_heading(rows[top]):
            job.notes.append(f"took the numbers in row {top + 1} as column names")
        elif top and filled(rows[top - 1]) > 1:
            top -= 1
            header = Header(rows[top], top + 1)
        else:
            job.notes.append("found no header, so the columns are column1, column2, ... (or set header_row)")
            header = Header([""] * body.width, top)
    if above := [row for row in rows[:top] if any(row)]:
        job.notes.append(f"skipped {counted(top, 'line')} above the table ({excerpt(above[0])})")
    elif top:
        job.notes.append(f"skipped {counted(top, 'empty line')} above the table")
    below = rows[top + 1] if top + 2 < len(rows) and any(header.cells) else []
    in_words = [cell for cell in body.over_numbers(below) if not matches(MISSING, cell)]
    if in_words and not any(map(is_value, in_words)) and all(matches(_UNIT_LABEL, c) for c in below if c):
        job.notes.append(f"skipped the units in row {top + 2} ({excerpt(below)})")
        return Header(header.cells, top + 2)
    return header


def _past_preamble(rows: Sequence[Cells], top: int, body: _Body) -> int:
    """Details of an export, or names for groups of columns, can be as wide as a header that follows them."""
    for i in range(top + 1, min(top + 30, len(rows) - 1)):
        row, between = rows[i], [row for row in rows[top + 1 : i] if any(row)]
        if not (body.is_wide(row) and body.is_heading(row)):
            continue
        is_table = body.is_heading(rows[top]) and all(map(body.is_data, between))
        is_fuller = filled(row) > max(map(filled, rows[top:i])) and not any(map(body.is_data, between))
        # One word above one column of numbers may be a stray value in the first row of data.
        is_clear = len(body.numeric) > 1 or len(rows[top]) < body.width or filled(row) > filled(rows[top]) + 1
        if (not any(rows[i - 1]) and not is_table and row != rows[top]) or (is_fuller and is_clear):
            top = i
    return top
