from datetime import date, datetime
from math import inf

import pytest

from insitu.errors import ColumnError, FileError


def one_column(cells, separator=";"):
    return f"k{separator}x\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize("header", ["x\n", ""])
def test_a_late_fraction_is_not_rounded(read, header):
    table = read(header + "1\n" * 30_000 + "2.6\n")
    assert (len(table.rows), max(table.rows)) == (30_001, (2.6,))


@pytest.mark.parametrize("word", ["D100", "1_000", "0x1F", "see note"])
def test_a_late_word_is_kept_as_written(read, word):
    assert read("x\n" + "1\n" * 30_000 + f"{word}\n").column("x") == ["1"] * 30_000 + [word]


@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_stray_word_never_costs_a_row(read, place):
    cells = ["1", "2", "3"]
    cells.insert(place, "D100")
    assert read(one_column(cells)).column("x") == cells
    assert read("x\n" + "\n".join(cells)).column("x") == cells


SPELLINGS = [
    (["1,5", "2,25"], [1.5, 2.25]),
    (["4.279,50", "3"], [4279.5, 3]),
    (["1,229.80", "7.5"], [1229.8, 7.5]),
    (["1,234,567", "1,234"], [1234567, 1234]),
    (["1.234.567", "1.234"], [1234567, 1234]),
    (["0,125", "1,234"], [0.125, 1.234]),
    (["1,250", "850"], [1250, 850]),
    (["1\xa0234,5", "1 000"], [1234.5, 1000]),
    (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
    (["12%", "7.5 %", "0"], [0.12, 0.075, 0]),
    (["$1,200", "$950"], [1200, 950]),
    (["-$5.50", "$-2", "($1,000.25)", "$ (3)"], [-5.5, -2, -1000.25, -3]),
    (["3,50 €", "1.200 €"], [3.5, 1200]),
    (["1.200 €", "3 €"], [1200, 3]),
    (["kr. 3,50", "kr. 4"], [3.5, 4]),
    (["39.1 mm", "40mm"], [39.1, 40]),
    (["−1.5", "+2", "1e-3", ".5", "-inf"], [-1.5, 2, 0.001, 0.5, -inf]),
    (["1,5E+03", "2"], [1500, 2]),
    ([" 1 ", "2\xa0"], [1, 2]),
    (["9007199254740993", "1"], [9007199254740993, 1]),
    (["2024-02-29", "2024/3/1"], [date(2024, 2, 29), date(2024, 3, 1)]),
    (["01.02.2024", "03.04.24"], [date(2024, 2, 1), date(2024, 4, 3)]),
    (["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)]),
    (["1/2/24", "2/13/24"], [date(2024, 1, 2), date(2024, 2, 13)]),
    (["05-Jan-24", "March 7, 2023"], [date(2024, 1, 5), date(2023, 3, 7)]),
    (["2/13/2024 1:05 PM", "2/14/2024"], [datetime(2024, 2, 13, 13, 5), datetime(2024, 2, 14)]),
    (
        ["2024-01-02 03:04", "2024-01-02T03:04:05.5"],
        [datetime(2024, 1, 2, 3, 4, *s) for s in [(), (5, 500_000)]],
    ),
    (["2024-01-02T03:00:00+02:00", "2024-01-02 01:00Z"], [datetime(2024, 1, 2, 1)] * 2),
]


@pytest.mark.parametrize(("cells", "values"), SPELLINGS, ids=lambda each: str(each[0]))
def test_spellings(read, cells, values):
    assert read(one_column([*cells, "NA", ""])).column("x") == [*values, None, None]


@pytest.mark.parametrize(("cells", "values"), SPELLINGS, ids=lambda each: str(each[0]))
def test_spellings_that_first_show_past_the_sample(read, cells, values):
    assert read(one_column([""] * 1100 + [*cells, "#DIV/0!"])).column("x")[1100:] == [*values, None]


def test_quoted_numbers_between_commas(read):
    assert read('a,b\n"1,229.80","27,3"\n').rows == [(1229.8, 27.3)]


def test_each_column_has_its_own_unit_and_mark(read):
    table = read("share;cost;price\n12%;$1,200;3,50 €\n5%;$2,400;4,00 €\n")
    assert table.rows == [(0.12, 1200, 3.5), (0.05, 2400, 4)]


@pytest.mark.parametrize("marker", ["NA", "N/A", "?", "-", "***", "#DIV/0!", "null", "."])
@pytest.mark.parametrize("count", [2, 1500])
def test_markers_are_missing_among_numbers_only(read, marker, count):
    table = read("n,x,t\n" + "1,1.5,EU\n" * count + f"{marker},{marker},{marker}\n")
    assert table.types == ["BIGINT", "DOUBLE", "VARCHAR"]
    assert table.rows[-1] == (None, None, marker)
    assert repr(marker) in table.notes


@pytest.mark.parametrize(
    "cells",
    [
        ["yes", "no"],
        ["true", "False"],
        ["007", "12"],
        ["12345678901234567890", "12345678901234567891"],
        ["=1+1", "<script>"],
        ["(1)", "(2)"],
        ["$5", "€5"],
        ["12%", "15"],
        ["1,5", "2.5"],
        ["1.2.10", "1.3.11"],
        ["2024-02-30", "2024-02-01"],
        ["NA", "?"],
    ],
    ids=str,
)
def test_labels_come_back_as_written(read, cells):
    assert read(one_column(cells)).column("x") == cells


def test_a_late_leading_zero_makes_a_label(read):
    assert read(one_column(["12"] * 2000 + ["007"])).column("x")[-2:] == ["12", "007"]


@pytest.mark.parametrize(
    ("cell", "separator"), [("1.234", ";"), ("1,234", ";"), ("1,234", ","), ("1.234", "\t")]
)
def test_an_ambiguous_number_is_refused_until_told(read, cell, separator):
    content = one_column([cell], separator)
    with pytest.raises(FileError, match=f"'{cell}' in column 'x' is ambiguous.*decimal option"):
        read(content)
    for mark in ".,":
        assert read(content, decimal=mark).column("x") == [1.234 if mark in cell else 1234]


@pytest.mark.parametrize(
    ("content", "row"),
    [("a,b\n1.234,5\n", (1.234, 5)), ("a;b\n1.234;5,5\n", (1234, 5.5)), ("a;b\n1.234;5.5\n", (1.234, 5.5))],
)
def test_the_rest_of_the_file_settles_a_number(read, content, row):
    assert read(content).rows == [row]


def test_an_ambiguous_date_stays_text_until_settled(read):
    content = "d,x\n01/02/2024,1\n"
    assert read(content).rows == [("01/02/2024", 1)]
    assert "date_order" in read(content).notes
    assert read(content, date_order="dmy").column("d") == [date(2024, 2, 1)]
    assert read(content, date_order="mdy").column("d") == [date(2024, 1, 2)]
    assert read("d,e\n01/02/2024,25/02/2024\n").column("d") == [date(2024, 2, 1)]


def test_named_missing_values_apply_to_every_column(read):
    assert read("x,t\n-999,NA\n1,a\n", na_values=[-999, "NA"]).rows == [(None, None), (1, "a")]


def test_columns_can_be_kept_as_text(read):
    assert read("x;y\n1.100;2\n", text_columns=["x"]).rows == [("1.100", 2)]
    with pytest.raises(ColumnError, match="Did you mean 'zip'"):
        read("zip,y\n1,2\n", text_columns=["zipp"])
