import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from insitu.errors import FileError

HEADER, BODY = "name,x,y\n", "a,1,2.5\nb,3,4.5\n"
TABLE = HEADER + BODY
ROWS = [("a", 1, 2.5), ("b", 3, 4.5)]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (TABLE, ""),
        (TABLE.strip(), ""),
        (TABLE.replace("\n", "\r"), ""),
        (TABLE.replace("\n", "\r\n", 2), ""),
        (TABLE.replace("\n", ",\n"), ""),
        (HEADER + BODY.replace("\n", ",\n"), ""),
        (HEADER.replace("\n", ",\n") + BODY, ""),
        (TABLE.replace(",", ", "), ""),
        *[(TABLE.replace(",", separator), "") for separator in ";\t| "],
        ("sep=;\n" + TABLE.replace(",", ";"), "1 line above"),
        ("Sales report\n\n" + TABLE, "2 lines above the table ('Sales report')"),
        ("Sales report, 2024\n" + TABLE, "1 line above"),
        ('"Two\nlines"\r\n\r\n' + TABLE, "2 lines above"),
        ("Sales,,\n,,\n,,\n" + TABLE, "3 lines above"),
        (",,\n,,\n" + TABLE, "2 empty lines above"),
        ("Exported,2024-01-01,\nBy,Ana,\n,,\n" + TABLE, "3 lines above"),
        ("# made by a, b, c, d\n" + TABLE, "1 line above"),
        ("Who,Sizes,\n" + TABLE, "1 line above"),
        (HEADER + ",kg,(cm)\n" + BODY, "units in row 2"),
        (TABLE.replace("\nb", "\n,,\n\n  \nb"), "2 empty rows"),
        (TABLE.replace("\nb", "\n" + HEADER + "b"), "1 repeat of the header"),
        (TABLE + ",,\n" * 500, "500 empty rows"),
        (TABLE + "Total rows: 2\n", "1 line below the table ('Total rows: 2')"),
        (TABLE + "Total rows: 2,,\n" + ",,\n" * 99, "1 line below"),
        (HEADER + BODY.replace("\n", ",\n") + "Total rows: 2", "1 line below"),
        (TABLE + "\n(2 rows)\n", "1 line below"),
        (TABLE + ",,\nProvisional,,\nSource: census, 2020\n", "2 lines below"),
        (TABLE + "Total,4,7.0\n", "1 row of totals"),
        (TABLE + ",,\nGrand Total,,7\nAverage,2,3.5\n* rounded\n", "2 rows of totals"),
        ("```csv\n" + TABLE + "```\n", "1 line below"),
    ],
    ids=repr,
)
def test_the_real_table_is_found(read, content, note):
    table = read(content)
    assert (table.names, table.rows) == (["name", "x", "y"], ROWS)
    assert note in table.notes if note else not table.notes


def test_decimal_commas_do_not_pass_for_separators(read):
    assert read("a;b\n1,5;2,25\n3,5;4,75\n").rows == [(1.5, 2.25), (3.5, 4.75)]
    assert read("1,5;2,25\n3,5;4,75\n").rows == [(1.5, 2.25), (3.5, 4.75)]
    assert read("cost, net;b\n1,5;2\n3,5;4\n").names == ["cost, net", "b"]
    assert read("x\n1,5\n2\n3,25\n").column("x") == [1.5, 2, 3.25]


def test_a_nul_does_not_stop_the_search_for_a_separator(read):
    assert len(read("a;b,c\n1;x\0,2\n" + "1;y,2\n" * 9).rows) == 10


def test_a_lone_label_after_an_empty_row_is_data(read):
    assert read("name,note\nann,fine\n,\nbob,\n").rows == [("ann", "fine"), ("bob", None)]


def test_a_count_below_a_single_column(read):
    assert read("x\n1\n2\nTotal rows: 2\n").rows == [(1,), (2,)]


def test_the_label_of_a_total_may_stand_among_numbers(read):
    assert read("id;x\n1;1.000,5\n2;2.000\nTotal;3.000,50\n").rows == [(1, 1000.5), (2, 2000)]


def test_a_firm_called_total_is_data(read):
    table = read("firm,x\nShell,10\nBP,20\nTotal,15\n")
    assert table.rows[-1] == ("Total", 15)
    assert "kept" in table.notes


@pytest.mark.parametrize("last", ["c,,", "Notes,,", "Total,,", "New York City,,", "Mean Girls,2,3.5"])
def test_a_last_row_of_missing_values_is_data(read, last):
    assert len(read(TABLE + last).rows) == 3


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("country,1960,1961\nPeru,1.5,2\nChad,3,4\n", ["country", "1960", "1961"]),
        ("country,1960,1961\nPeru,1850,2011\n", ["country", "1960", "1961"]),
        ("1960,1961\n1.5,2\n3,4\n", ["1960", "1961"]),
        ("shop,2024-01,2024-02\na,1,2\nb,3,4\n", ["shop", "2024-01", "2024-02"]),
        ("sample,400,410,420\na,.1,.2,.3\nb,.4,.5,.6\n", ["sample", "400", "410", "420"]),
        ("0,1,2\n.1,.2,.3\n.4,.5,.6\n", ["0", "1", "2"]),
        (",x\n0,1\n1,2\n", ["column1", "x"]),
        (",x,y\na,b,c\nd,e,f\n", ["column1", "x", "y"]),
        (",1960,1961\nPeru,1,2\n", ["column1", "1960", "1961"]),
        ("x,X,x\n1,2,3\n", ["x", "X_2", "x_3"]),
        ('rowid,"x""y",a.b,50% off, größe \n1,2,3,4,5\n', ["rowid", 'x"y', "a.b", "50% off", "größe"]),
        ("PAR1,PAR2\n1,2\n", ["PAR1", "PAR2"]),
        ("#,x\n1,2\n", ["#", "x"]),
        ("full name\nAna Diaz\nBo Li\n", ["full name"]),
    ],
)
def test_headers(read, content, names):
    table = read(content)
    assert (table.names, len(table.rows)) == (names, content.count("\n") - 1)


@pytest.mark.parametrize("content", [BODY, "1,2,3\n4,5,6\n", "a,1999,5\nb,2001,6\n", "a,1999\nb,2001\n"])
def test_a_file_without_a_header_loses_no_row(read, content):
    table = read(content)
    assert (table.names[0], len(table.rows)) == ("column1", 2)
    assert "no header" in table.notes


def test_a_header_alone_is_an_empty_table(read):
    assert (read(HEADER).names, read(HEADER).rows) == (["name", "x", "y"], [])


def test_options_overrule_every_guess(read):
    assert read("a,b\nc,d\n", header_row=0).rows == [("a", "b"), ("c", "d")]
    assert read("p,q,r\n" + TABLE, header_row=2).rows == ROWS
    assert read(TABLE + "c,5,6\n", footer_rows=1).rows == ROWS
    assert len(read(TABLE + "Total,4,7\n", footer_rows=0).rows) == 3
    assert read(TABLE.replace(",", ":"), separator=":").rows == ROWS
    assert read(HEADER + "c,5\n" + BODY, pad_rows=True).rows == [("c", 5, None), *ROWS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            HEADER + "c,5\n" + BODY,
            r"row 1 of the data \('c, 5'\) has 2 fields where the header has 3.*pad_rows",
        ),
        (TABLE + "c,5", "row 3 of the data"),
        (TABLE + "c", "row 3 of the data"),
        (TABLE + "c,5,6,7\n", "line 4 has more fields"),
        (TABLE * 1 + BODY * 999 + "c,5,6,7\n", "line 2,002 has more fields"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2 has more fields"),
        ("a,b\n1,2,\n3,4,5\n", "more fields"),
        (TABLE + "c\n" + 'd,5,"6\n' + BODY, "quote"),
        ("a,b\n1,2,3\n", "line 2 has more fields"),
        (HEADER + '"c,5,6\n' + BODY, "quote in line 2"),
    ],
    ids=lambda each: each[-24:],
)
def test_broken_rows_are_named(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)


def test_other_ways_to_write_quotes(read):
    assert read('t,x\n"say \\"hi\\" now",1\n').rows == [('say "hi" now', 1)]
    assert read('t\tx\n"Hi" she said\t1\n').rows == [('"Hi" she said', 1)]


@given(
    rows=st.lists(
        st.tuples(
            st.text("ab,;|\t\n\"' é", max_size=6).map(lambda text: f"x{text}x"),
            st.integers(-(10**17), 10**17),
            st.floats(allow_nan=False),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from([[], [["Title"]], [["Title", "", ""], [], []]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(read, rows, separator, end, above, quoting):
    rows = [*rows, ("x", 1, 0.5)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([*above, ["t", "n", "x"], *rows])
    assert read(text.getvalue()).rows == rows


@pytest.mark.parametrize("name", ["penguins.csv", "adult_test.csv.gz", "mushroom.csv", "nist_numacc4.csv"])
def test_public_tables_read_as_pandas_reads_them(read, shared_data, name):
    expected = pd.read_csv(shared_data(name))
    table = read(shared_data(name))
    assert table.names == list(expected.columns)
    assert table.rows == list(expected.astype(object).where(expected.notna(), None).itertuples(False, None))
