"""The one stored format: a JSON object that says what it holds and in which version."""

from pathlib import Path
from typing import Any

import msgspec

from insitu import limits
from insitu.errors import FileError
from insitu.output import drafting
from insitu.records import Record, to_plain
from insitu.version import __version__

FORMAT, FORMAT_VERSION = "insitu", 1


def wrap(kind: str, content: Record, **more: object) -> dict[str, Any]:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__, "kind": kind}
    return {**header, **to_plain(more), **to_plain(content)}


def unwrap(text: str | bytes, origin: str) -> tuple[str, dict[str, Any]]:
    """What kind of thing the document holds, and its content. `origin` names it in errors."""
    try:
        document = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{origin} is damaged, or is not an insitu model: {error}.") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise FileError(f"{origin} is JSON, but not an insitu model.")
    version, writer = document.pop("format_version", None), document.pop("written_by", "?")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FileError(
            f"{origin} has format {version}, from insitu {writer}. This is insitu {__version__}, "
            f"which reads format {FORMAT_VERSION}. Upgrade insitu."
        )
    if version != FORMAT_VERSION:
        raise FileError(f"{origin} is damaged: its format version is {version!r}.")
    document.pop("report", None)  # what `--json` prints beside a model
    return str(document.pop("kind", None)), document


def save(document: dict[str, Any], path: str | Path, replace: bool) -> None:
    with drafting(path, replace) as draft:
        draft.write_bytes(msgspec.json.encode(document) + b"\n")


def read(path: str | Path) -> bytes:
    path = Path(path).expanduser()
    try:
        limits.check(path.stat().st_size, limits.MODEL_BYTES, f"bytes in {path}", "It cannot be a model.")
        return path.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
