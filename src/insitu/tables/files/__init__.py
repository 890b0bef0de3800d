"""Files as people save them, read into DuckDB: CSV and TSV, xlsx, Parquet and JSON Lines."""

import glob
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

import duckdb
from sqlglot import exp

from insitu.errors import ParameterError, listing
from insitu.sql import build as b
from insitu.tables.files import unpack
from insitu.tables.files.delimited import load_delimited
from insitu.tables.files.job import Job
from insitu.tables.files.options import OPTION_HELP, ReadOptions, checked
from insitu.tables.files.typed import load_json, load_parquet

__all__ = ["OPTION_HELP", "ReadOptions", "load"]

_PARQUET, _ZIP, _OLD_OFFICE, _ZSTD = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd"
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*["}]')
_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_MARKUP = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*(?:<!doctype|<html|<\?xml|%PDF)")


def load(
    connection: duckdb.DuckDBPyConnection, path: str | Path, name: str, **options: Unpack[ReadOptions]
) -> list[str]:
    """Make a file's table available as the temporary table or view `name`.

    Returns short notes on what was skipped or assumed. The content tells the format, whatever the name.
    """
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on names such as ~$book.xlsx
    with ExitStack() as cleanup:
        job = Job(connection, file.name or str(file), checked(options), cleanup)
        try:
            _load(job, file, b.table(name))
        except OSError as error:
            raise job.error(f"{error.strerror or error}.") from None
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            raise job.error(re.sub(r"^[\w ]+ Error: ", "", str(error).split("\n")[0])) from None
    return job.notes


def _load(job: Job, file: Path, target: exp.Table) -> None:
    if file.is_dir() or not file.exists():
        files = _data_set(job, file)
        _refuse_options(job, "Parquet")
        return load_parquet(job, files, target, partitioned=True)
    if file.is_file() and unpack.first_bytes(file, 4) == _PARQUET and _is_parquet(file):
        _refuse_options(job, "Parquet")
        return load_parquet(job, [file], target)
    file = unpack.unpacked(job, file)
    start = unpack.first_bytes(file, 1024)
    if start.startswith(_ZIP):
        from insitu.tables.files.workbook import load_workbook

        _refuse_options(job, "a workbook", *(OPTION_HELP.keys() - {"separator", "encoding"}))
        return load_workbook(job, file, target)
    if start.startswith(_OLD_OFFICE):
        raise job.error("it is an old or password-protected workbook. Save it as xlsx, with no password.")
    if start.startswith(_ZSTD) or (start.startswith(_PARQUET) and _is_parquet(file)):
        raise job.error("it cannot be read in this packing. Unpack it to a file first.")
    file = unpack.as_utf8(job, file)
    start = unpack.first_bytes(file, 1024)
    if _MARKUP.match(start):
        raise job.error("it is a web page or a document, not a table. Save the table as CSV or xlsx.")
    if _JSON.match(start) or (start.strip() and job.label.lower().endswith(_JSON_ENDINGS)):
        _refuse_options(job, "JSON", "encoding", "decimal", "date_order", "text_columns")
        return load_json(job, file if start.isascii() else unpack.recoded(job, file, "utf-8-sig"), target)
    _refuse_options(job, "delimited text", *(OPTION_HELP.keys() - {"sheet"}))
    return load_delimited(job, file, target)


def _is_parquet(file: Path) -> bool:
    """A CSV file may have PAR1 as its first column's name, but no Thrift header after it."""
    return (
        not unpack.first_bytes(file, 5)[4:].decode("latin-1").replace("\t", " ").strip("\r\n").isprintable()
    )


def _data_set(job: Job, pattern: Path) -> list[Path]:
    """The Parquet files in a folder, or those that match a pattern."""
    if pattern.is_dir():
        files = sorted(pattern.rglob("*.parquet"))
        if not files:
            raise job.error("it is a folder with no Parquet files. Name a file in it.")
        return files
    names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
    files = sorted(file for file in map(Path, names) if file.is_file() and not file.name.startswith("_"))
    if not files:
        raise job.error(f"there is no such file in {pattern.absolute().parent}.")
    if other := next((file for file in files if unpack.first_bytes(file, 4) != _PARQUET), None):
        raise job.error(f"only Parquet files can be read by a pattern, and {other.name} is not one.")
    return files


def _refuse_options(job: Job, form: str, *applying: str) -> None:
    if idle := [name for name, value in job.options.items() if name not in applying and value is not False]:
        raise ParameterError(f"{job.label} is {form}, to which the option {listing(idle)} does not apply.")
