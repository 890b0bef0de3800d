import io
import zipfile
from datetime import date, datetime

import pytest
from openpyxl import Workbook

from insitu.errors import FileError, LimitError, ParameterError
from insitu.tables.files import unpack

TABLE = [["name", "x"], ["a", 1.234], ["b", 2.345]]
ROWS = [("a", 1.234), ("b", 2.345)]


def workbook(edit=lambda book: None, **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_plain_sheet_needs_no_note(read):
    table = read(workbook(Data=TABLE), "upload")
    assert (table.names, table.rows, table.notes) == (["name", "x"], ROWS, "")


@pytest.mark.parametrize("margin", [[], [None, None]])
def test_title_totals_and_footnotes(read, margin):
    rows = [["Harvest 2024"], [], *TABLE, ["Total", 3.579], [], ["Provisional figures"], ["Source: survey"]]
    table = read(workbook(Data=[margin + row for row in rows]))
    assert (table.names, table.rows) == (["name", "x"], ROWS)
    assert all(part in table.notes for part in ("Harvest 2024", "totals", "2 lines below"))


def test_sheets(read):
    def hide(book):
        book["Old"].sheet_state = "hidden"

    content = workbook(hide, Cover=[["About"], ["this"]], Data=TABLE, Old=TABLE + TABLE[1:])
    assert read(content).rows == ROWS
    assert "'Data', not 'Cover'" in read(content).notes
    assert read(content, sheet="cover").rows == read(content, sheet=1).rows == [("this",)]
    with pytest.raises(ParameterError, match="Did you mean 'Data'"):
        read(content, sheet="Dta")


def test_kinds_of_cell(read):
    day, moment = date(2024, 2, 1), datetime(2024, 2, 1, 3, 4)
    rows = [
        ["n", 1960, "code", "flag", "day", "moment", "typed", "text"],
        [1, 0.1 + 0.7, "007", True, day, moment, "3,5", 'a,"b"\nc'],
        [2, "#DIV/0!", "010", False, day, day, "4,25", "NA"],
    ]
    table = read(workbook(Data=rows))
    assert table.names[:2] == ["n", "1960"]
    assert table.types[0] == "BIGINT"
    assert table.rows == [
        (1, 0.1 + 0.7, "007", "TRUE", day, moment, 3.5, 'a,"b"\nc'),
        (2, None, "010", "FALSE", day, datetime(2024, 2, 1), 4.25, "NA"),
    ]


def test_a_label_merged_down_belongs_to_each_row(read):
    content = workbook(lambda book: book["Data"].merge_cells("A2:A3"), Data=TABLE)
    assert read(content).column("name") == ["a", "a"]


def test_an_empty_workbook(read):
    with pytest.raises(FileError, match="empty"):
        read(workbook(Data=[]))


def test_a_value_in_a_far_corner_is_refused_but_a_format_is_not(read):
    def write(book):
        book["Data"]["XFD1048576"] = 1

    def paint(book):
        book["Data"]["XFD1048576"].number_format = "0.00"

    with pytest.raises(LimitError, match="stray cells"):
        read(workbook(write, Data=TABLE))
    assert read(workbook(paint, Data=TABLE)).rows == ROWS


def test_a_workbook_that_unpacks_too_far(read, monkeypatch):
    monkeypatch.setattr(unpack, "UNPACKED_BYTES", 1 << 20)
    saved = io.BytesIO(workbook(Data=TABLE))
    with zipfile.ZipFile(saved, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 9_000_000)
    with pytest.raises(LimitError, match="unpacks to over"):
        read(saved.getvalue())
