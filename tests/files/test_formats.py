import bz2
import gzip
import lzma
import os
import subprocess
import sys
import threading

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from insitu import limits
from insitu.errors import FileError, LimitError, ParameterError
from insitu.tables.files import OPTION_HELP, ReadOptions, load, unpack

TEXT = "Variété,Prix €\nCôte d’Or,1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_encodings(read, encoding, separator):
    table = read(TEXT.replace(",", separator).encode(encoding))
    assert (table.names, table.rows) == (["Variété", "Prix €"], [("Côte d’Or", 1)])
    assert ("Windows-1252" in table.notes) == (encoding == "cp1252")


def test_a_late_accent_reveals_the_encoding(read):
    assert read(("t,x\n" + "plain,1\n" * 300_000 + "café,2\n").encode("cp1252")).rows[-1] == ("café", 2)


def test_a_named_encoding(read):
    content = "город,x\nОмск,1\n".encode("cp1251")
    assert read(content, encoding="cp1251").rows == [("Омск", 1)]
    with pytest.raises(FileError, match="not utf-8 text"):
        read(content, encoding="utf-8")


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_files(read, module):
    assert read(module.compress(b"a\tb\n1\t2\n"), "upload").rows == [(1, 2)]
    with pytest.raises(FileError, match="cut short"):
        read(module.compress(b"a\tb\n1\t2\n")[:-9])


def test_a_pipe(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["a,b\n1,2\n"], daemon=True).start()
    assert read(pipe).rows == [(1, 2)]


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_json_lines(read, start):
    late = '{"n": 2.6, "t": "007", "mixed": "NA", "stray": "D100", "new": true}\n'
    table = read(start + '{"n": 1, "t": "yes", "mixed": 1, "stray": 1}\n' * 30_000 + late, "a.jsonl")
    assert table.names == ["n", "t", "mixed", "stray", "new"]
    assert table.rows[-2:] == [(1, "yes", 1, "1", None), (2.6, "007", None, "D100", True)]


def test_json_strings_become_numbers_but_labels_stay_untouched(read):
    content = '{"x": "1.5", "t": "", "zip": "10115"}\n{"x": "2", "t": " a", "zip": "20095"}\n'
    assert read(content, text_columns=["zip"]).rows == [(1.5, "", "10115"), (2, " a", "20095")]
    with pytest.raises(FileError, match="Malformed JSON"):
        read("// exported today\n" + content, "a.jsonl")


def test_json_dates_are_not_guessed(read):
    table = read('{"iso": "2024-02-01", "other": "01-02-2024"}\n')
    assert table.types == ["DATE", "VARCHAR"]
    assert "date_order" in table.notes


def test_broken_json_names_the_line(read):
    with pytest.raises(FileError, match=r"a\.jsonl.*line"):
        read('{"n": 1}\n{"n": 2}\n{"n": oops}\n', "a.jsonl")


def test_parquet_by_name_pattern_and_folder(read, tmp_path):
    for year, columns in ((2023, {"x": [1], "y": ["a"]}), (2024, {"y": ["b"], "x": [2]})):
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table(columns), tmp_path / f"year={year}" / "part.parquet")
    assert read(tmp_path / "year=2023" / "part.parquet").rows == [(1, "a")]
    for source in (tmp_path / "*" / "*.parquet", tmp_path):
        assert read(source).rows == [(1, "a", 2023), (2, "b", 2024)]


def test_parquet_stays_lazy_under_any_name(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "upload")
    connection = duckdb.connect()
    assert load(connection, tmp_path / "upload", 'my "odd".name') == []
    views = connection.sql("SELECT view_name, temporary FROM duckdb_views() WHERE NOT internal").fetchall()
    assert views == [('my "odd".name', True)]


@pytest.mark.parametrize(
    "name", ["t[1].csv", "t*.csv", "t?.csv", "t'); SELECT 1; --.csv", "k=v/t.csv", "t.gz"]
)
def test_a_file_name_is_only_a_name(read, tmp_path, name):
    (tmp_path / "k=v").mkdir()
    (tmp_path / "t1.csv").write_text("x\n0\n")
    (tmp_path / name).write_text("x\n1\n")
    assert read(tmp_path / name).rows == [(1,)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n,,\n \n", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a CSV"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Save it as xlsx"),
        (b"PK\x03\x04 cut short", "not a sound xlsx"),
        (b"PAR1\x15\x00 cut short", "magic bytes"),
    ],
)
def test_files_that_hold_no_table(read, content, cause):
    with pytest.raises(FileError, match=f"table.csv.*{cause}"):
        read(content)


def test_paths_that_name_no_table(read, tmp_path):
    with pytest.raises(FileError, match=r"absent\.csv: there is no such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(FileError, match="folder"):
        read(tmp_path)
    (tmp_path / "a.csv").write_text("x\n1\n")
    with pytest.raises(FileError, match="only Parquet"):
        read(tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seperator": ";"}, "Did you mean 'separator'"),
        ({"separator": ";;"}, "one character"),
        ({"decimal": ";"}, "one of"),
        ({"header_row": -1}, "counting from 1"),
        ({"header_row": True}, "counting from 1"),
        ({"encoding": "klingon"}, "no text encoding"),
        ({"sheet": "Data"}, "does not apply"),
    ],
)
def test_bad_options(read, options, cause):
    with pytest.raises(ParameterError, match=cause):
        read("x\n1\n", **options)


def test_every_option_has_help():
    assert list(OPTION_HELP) == list(ReadOptions.__annotations__)


def test_limits(read, monkeypatch):
    with pytest.raises(LimitError, match="columns"):
        read(",".join(f"c{i}" for i in range(limits.COLUMNS + 1)))
    with pytest.raises(LimitError, match="keys"):
        read("".join(f'{{"k{i}": 1}}\n' for i in range(limits.COLUMNS + 1)))
    for rows in (1, 1000):
        with pytest.raises(LimitError, match="longer than"):
            read("a,b\n" + "x,1\n" * rows + "x" * 2_100_000 + ",1\n")
    with pytest.raises(FileError, match="far fewer fields"):
        read(",".join(f"c{i}" for i in range(500)) + "\n" + ("1," * 499 + "1\n") * 200 + "1\n" * 100_000)
    monkeypatch.setattr(unpack, "UNPACKED_BYTES", 1 << 20)
    with pytest.raises(LimitError, match="unpacks to over"):
        read(gzip.compress(b"1\n" * 2_000_000))


def test_a_clean_file_needs_no_heavy_import(tmp_path):
    (tmp_path / "a.csv").write_text("é,x\na,1.5\nb,2\n", encoding="utf-8")
    script = "import sys, duckdb, insitu.tables.files as f; f.load(duckdb.connect(), 'a.csv', 't'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"chardet", "clevercsv", "pandas", "pyarrow", "python_calamine"} & set(loaded)
