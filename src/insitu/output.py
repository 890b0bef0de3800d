"""Writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from insitu.errors import FileError


def check_writable(path: str | Path, replace: bool) -> Path:
    """Refuse a destination early, before long work is spent on it."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise FileError(f"{path} is a folder. Name a file in it.")
    if path.exists() and not replace:
        raise FileError(f"{path} already exists. Pass replace=True (--replace) to overwrite it.")
    if not path.parent.is_dir():
        raise FileError(f"Cannot write {path}: there is no folder {path.parent}.")
    return path


@contextmanager
def drafting(path: str | Path, replace: bool) -> Iterator[Path]:
    """Yield a hidden file beside `path`, which takes its place only if the block succeeds."""
    path = check_writable(path, replace)
    draft = path.with_name(f".{os.urandom(6).hex()}.{path.name}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(check_writable(path, replace))
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: str | Path, content: str, replace: bool) -> None:
    with drafting(path, replace) as draft:
        draft.write_text(content, encoding="utf-8")
