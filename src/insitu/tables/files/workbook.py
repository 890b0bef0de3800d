"""Read one sheet of an xlsx workbook, by writing its cells as CSV for the reader of delimited text."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, time
from functools import partial
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from sqlglot import exp

from insitu import limits
from insitu.errors import ParameterError, did_you_mean, listing
from insitu.tables.files.delimited import load_delimited
from insitu.tables.files.job import Job
from insitu.tables.files.unpack import check_growth

CELLS = 50_000_000
"""In the rectangle from A1 to a sheet's last value, all of which calamine allocates."""

_FILLED_CELL = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,9})0*(\d{1,12})["'][^<>]{0,200}(?<!/)>""")


def load_workbook(job: Job, file: Path, target: exp.Table) -> None:
    try:
        _check_size(job, file)
        # Given a path, calamine would choose the format by the name's ending.
        with file.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheet = _chosen_sheet(job, workbook)
            rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise job.error(f"it is not a sound xlsx workbook ({error}).") from None
    _fill_merged(sheet, rows)
    exact: set[int] = set()
    text = job.scratch_file()
    with text.open("w", encoding="utf-8", newline="") as output:
        csv.writer(output).writerows(_as_text(row, exact) for row in rows)
    del rows, sheet
    load_delimited(job, text, target, exact)


def _check_size(job: Job, file: Path) -> None:
    """A few bytes can declare gigabytes of XML, or one value in a far corner that no memory would hold."""
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise job.error("it is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
        check_growth(job, file.stat().st_size, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            height = width = 0
            rest = b""
            with archive.open(member) as stream:
                while chunk := stream.read(1 << 22):
                    if found := _FILLED_CELL.findall(rest + chunk):
                        letters, numbers = map(set, zip(*found, strict=True))
                        width = max(width, *map(_column_number, letters))
                        height = max(height, *map(int, numbers))
                    rest = chunk[-300:]
            what = f"cells between A1 and the last value of a sheet in {job.label}"
            limits.check(height * width, CELLS, what, "Delete stray cells, or save the table as CSV.")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def _chosen_sheet(job: Job, workbook: CalamineWorkbook) -> CalamineSheet:
    """The sheet asked for, or else the largest visible one, as covers and summaries often come first."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    sheet_named = partial(workbook.get_sheet_by_name, load_merged_cells=True)
    if (asked := job.options.get("sheet")) is not None:
        known = {str(i): name for i, name in enumerate(names, 1)} | {name.casefold(): name for name in names}
        if asked.casefold() not in known:
            raise ParameterError(f"{job.label} has no sheet {asked!r}. {did_you_mean(asked, names)}")
        return sheet_named(known[asked.casefold()])
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
    if not visible:
        raise job.error("it has no sheet of cells.")
    largest = max(map(sheet_named, visible), key=lambda sheet: sheet.height * sheet.width)
    if others := [name for name in visible if name != largest.name]:
        job.notes.append(f"read the largest sheet, {largest.name!r}, not {listing(others, 3)} (or set sheet)")
    return largest


def _fill_merged(sheet: CalamineSheet, rows: list[list[Any]]) -> None:
    """A label merged down a column belongs to each of its rows."""
    reached: dict[int, int] = {}
    for (top, left), (bottom, right) in sorted(sheet.merged_cell_ranges or []):
        if left == right and top < len(rows) and left < len(rows[top]) and top >= reached.get(left, 0):
            reached[left] = bottom + 1
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _as_text(row: list[Any], exact: set[int]) -> Iterator[object]:
    """The cells as Excel would show them. Adds the places of fractions to `exact`."""
    for place, cell in enumerate(row):
        if isinstance(cell, float):
            if cell.is_integer() and abs(cell) < 1e18:
                cell = int(cell)
            else:
                exact.add(place)
        elif isinstance(cell, bool):
            cell = str(cell).upper()
        elif isinstance(cell, date | time):
            cell = cell.isoformat()
        yield cell
