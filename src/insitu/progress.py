"""Telling whoever is watching how far long work has come. A watcher that raises stops the work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call `watcher(stage, fraction)` during fits in this block. The fraction is None where unknown."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def is_watched() -> bool:
    return _watcher.get() is not None


def report(stage: str, fraction: float | None = None) -> None:
    if watcher := _watcher.get():
        watcher(stage, None if fraction is None else min(fraction, 1.0))
