"""Every error that is meant for a user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InsituError(Exception):
    """Something that the user can put right. The message names the cause."""


class ColumnError(InsituError):
    """A column is absent, or cannot serve as asked."""


class DataError(InsituError):
    """The rows cannot support the model: too few, too incomplete, or of one class."""


class ParameterError(InsituError):
    """An argument has a value that makes no sense."""


class FileError(InsituError):
    """A file cannot be read or written."""


class EngineError(InsituError):
    """The database refused a statement, or could not be reached."""


class StatementError(InsituError):
    """A statement of the mining SQL is not well formed. The message gives the line and the column."""


class LimitError(InsituError):
    """The input passes one of the stated limits."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InsituError(
            f"This needs insitu's {extra!r} extra, but {error.name} is not installed. "
            f'In insitu\'s folder, run: pip install ".[{extra}]"'
        ) from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists some of them."""
    by_folded = {candidate.strip().casefold(): candidate for candidate in known}
    if close := get_close_matches(name.strip().casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {listing(by_folded.values())}." if by_folded else ""


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, quoted, for a message."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
