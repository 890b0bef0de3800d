"""Changing PostgreSQL's settings for a few statements, and not for the session."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sqlglot import exp

from insitu.sql import build as b
from insitu.sql.build import Sql


@contextmanager
def local_settings(fetch: Callable[[Sql], Sequence[Any]], settings: Mapping[str, str]) -> Iterator[None]:
    """Call it inside a transaction, whose end restores them if the block fails."""
    if not settings:
        yield
        return

    def configure(values: Iterable[str]) -> None:
        pairs = zip(map(b.text, settings), map(b.text, values), strict=True)
        fetch(b.select(b.call("pg_catalog.set_config", *pair, exp.true()) for pair in pairs))

    before = fetch(b.select(b.call("pg_catalog.current_setting", b.text(name)) for name in settings))[0]
    configure(settings.values())
    yield
    configure(before)
