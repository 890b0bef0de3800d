"""From the bytes on disk to a plain file of UTF-8, which is what DuckDB reads fastest."""

import codecs
import shutil
from importlib import import_module
from pathlib import Path

from insitu.errors import LimitError, ParameterError
from insitu.tables.files.job import Job

UNPACKED_BYTES, UNPACKED_RATIO = 256 << 20, 200
"""A compressed file may grow to this size, or by this factor if that is more."""

_CHUNK = 1 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\xfd7zXZ\0": "lzma"}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def first_bytes(file: Path, count: int = 1 << 16) -> bytes:
    with file.open("rb") as stream:
        return stream.read(count)


def check_growth(job: Job, packed: int, unpacked: int) -> None:
    if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * packed):
        raise LimitError(
            f"{job.label} unpacks to over {UNPACKED_BYTES >> 20} MB and over {UNPACKED_RATIO} times its size, "
            "which is the limit. Unpack it first, or save it as plain CSV."
        )


def unpacked(job: Job, file: Path) -> Path:
    """The content as a file that can be read twice: neither compressed nor a pipe."""
    if not file.is_file():
        pipe, file = file, job.scratch_file()
        with pipe.open("rb") as source, file.open("wb") as target:
            shutil.copyfileobj(source, target)
    start = first_bytes(file, 8)
    module = next((module for magic, module in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if module is None:
        return file
    import lzma
    import zlib

    plain, packed = job.scratch_file(), file.stat().st_size
    try:
        with import_module(module).open(file) as source, plain.open("wb") as target:
            while chunk := source.read(_CHUNK):
                target.write(chunk)
                check_growth(job, packed, target.tell())
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise job.error(f"the compressed data is damaged or cut short ({error}).") from None
    return plain


def as_utf8(job: Job, file: Path) -> Path:
    """The file itself if it starts as UTF-8, or else a copy that is."""
    if "encoding" in job.options:
        return recoded(job, file, job.options["encoding"])
    start = first_bytes(file)
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(start)
    # UTF-16 without its byte-order mark is valid UTF-8 too, but full of NULs.
    if "\ufffd" in text or 10 * text.count("\0") > len(text):
        return recoded(job, file, _detected(job, start))
    return file


def recoded(job: Job, file: Path, encoding: str | None = None) -> Path:
    """A copy in UTF-8 with one kind of line end. With no encoding, the file has started as UTF-8."""
    copy = job.scratch_file()
    try:
        with file.open(encoding=encoding or "utf-8") as source, copy.open("w", encoding="utf-8") as target:
            shutil.copyfileobj(source, target, _CHUNK)
    except LookupError:
        raise ParameterError(f"There is no text encoding {encoding!r}.") from None
    except UnicodeError as error:
        if encoding is None and isinstance(error, UnicodeDecodeError):
            return recoded(job, file, _detected(job, error.object[max(0, error.start - 999) :]))
        raise job.error(f"it is not {encoding} text. Name its encoding with the encoding option.") from None
    return copy


def _detected(job: Job, sample: bytes) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise job.error("it is not a CSV, TSV, xlsx, Parquet or JSON Lines file.")
    if not encoding.lower().startswith("utf"):
        job.notes.append(f"took the encoding to be {encoding}")
    return encoding
