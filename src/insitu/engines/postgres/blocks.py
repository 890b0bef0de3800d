"""Running the kernels inside PostgreSQL, on blocks of rows that the server packs for them.

The fast way reads a table a few pages at a time, by `ctid`, in several sessions. Views, joins and tables
under row-level security go through a cursor instead, one packed row at a time.
"""

import math
import os
import re
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

from sqlglot import exp

from insitu.engines.postgres.base import PostgresEngine, packed_inputs
from insitu.engines.scan import Scan
from insitu.records import to_json
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.sql.relation import Relation
from insitu.sql.settings import local_settings
from insitu.summaries.lane import Requests, merged
from insitu.summaries.wire import read_summaries

# Sixteen pages make an array that stays in the processor's cache; 64 were 1.7 times slower.
BLOCK_PAGES = 16
STATEMENT_PAGES = 32_768
PAGES_WORTH_SHARING = 2_048
MOST_PARTITIONS = 256
# A filter that keeps fewer rows than this is better served by whatever index the planner finds.
SELECTIVE = 0.1

_LAYOUT = """
WITH RECURSIVE tree AS (SELECT {table}::oid AS oid UNION SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = oid)
SELECT max(pg_relation_size(c.oid)) / current_setting('block_size')::int, count(*) FILTER (WHERE relkind <> 'p'),
  bool_and(relkind = 'p' OR coalesce(amname = 'heap', false))
    AND has_table_privilege({table}, 'SELECT') AND NOT row_security_active({table})
FROM tree JOIN pg_class c USING (oid) LEFT JOIN pg_am a ON a.oid = c.relam"""
_FEED = "SELECT sum(insitu.feed(({block}))) FROM generate_series({first}, {last}, {step}) AS insitu_pages(insitu_page)"
_PAGES = "ctid >= format('(%s,0)', insitu_page)::tid AND ctid < format('(%s,0)', insitu_page + {step})::tid"
_ONLY_PAGE_RANGES = dict.fromkeys(("enable_seqscan", "enable_indexscan", "enable_bitmapscan"), "off")


@contextmanager
def scan_blocks(engine: PostgresEngine, frame: Frame) -> Iterator[Scan]:
    pages, partitions = count_pages(engine, frame.relation)
    with ExitStack() as stack:
        table, sessions = frame.relation.table, [engine]
        if table and pages * partitions >= PAGES_WORTH_SHARING:
            sessions = stack.enter_context(engine.sessions(table))
        scan = _BlockScan(frame, sessions, pages, max(BLOCK_PAGES // max(partitions, 1), 1))
        yield scan
        for session in sessions if scan.has_kept else ():
            session.fetch("SELECT insitu.release()")


def count_pages(engine: PostgresEngine, relation: Relation) -> tuple[int, int]:
    """The length of the table's longest partition, and their number; or zeros, where a cursor must do."""
    if relation.table is None or any(
        re.search(r"(?i)\bselect\b", condition) for condition in relation.filters
    ):
        return 0, 0
    pages, partitions, is_heap = engine.query(_LAYOUT, table=engine.oid(relation.table))[0]
    if not is_heap or partitions > MOST_PARTITIONS:
        return 0, 0
    if relation.filters and pages >= PAGES_WORTH_SHARING:
        whole = engine.estimate_rows(Relation(relation.table))
        if engine.estimate_rows(relation) <= SELECTIVE * whole:
            return 0, 0
    return int(pages), int(partitions)


class _BlockScan(Scan):
    def __init__(self, frame: Frame, sessions: list[PostgresEngine], pages: int, step: int) -> None:
        super().__init__(frame, sessions[0].fetch)
        self.sessions, self.pages, self.step = sessions, pages, step
        self.name, self.has_kept = os.urandom(8).hex(), False
        # Without NULLs, an array's stored form is a short header and then the bare doubles.
        self.row = b.verbatim(frame.dialect.render(exp.Array(expressions=packed_inputs(frame))))
        self.done = [0.0] * len(sessions)

    def _evaluate(self, requests: Requests, keep: bool) -> list[Any]:
        self.has_kept |= keep
        budget = self.sessions[0].memory_budget // len(self.sessions)
        arguments = [b.text(self.name), b.text(to_json(requests).decode()), b.integer(len(self.frame.inputs))]
        start = self.frame.dialect.render(
            b.select([b.call("insitu.start", *arguments, b.integer(budget * keep))])
        )

        self.done = [0.0] * len(self.sessions)
        answers = [self._share(0, start)] if len(self.sessions) == 1 else self._in_parallel(start)
        return merged([read_summaries(answer, requests) for answer in answers])

    def _in_parallel(self, start: str) -> list[str]:
        with ThreadPoolExecutor(len(self.sessions)) as pool:
            shares = [pool.submit(self._share, i, start) for i in range(len(self.sessions))]
            try:
                while (state := wait(shares, 0.1, FIRST_EXCEPTION)).not_done:
                    for share in state.done:
                        share.result()
                    self.report(sum(self.done) / len(self.done) or None)
                return [share.result() for share in shares]
            except BaseException:
                while wait(shares, 0.05).not_done:
                    self.sessions[0].cancel()
                raise

    def _share(self, index: int, start: str) -> str:
        """One session's pass over its own pages, or over the blocks that it kept from the last."""
        session = self.sessions[index]
        if not session.fetch(start)[0][0]:
            if self.pages:
                self._feed_pages(index)
            else:
                session.feed_rows(self.frame.relation.select([b.alias(_packed(self.row), "row")]))
        return str(session.fetch("SELECT insitu.finish()")[0][0])

    def _feed_pages(self, index: int) -> None:
        session, step = self.sessions[index], self.step
        block = self.frame.relation.where(_PAGES.format(step=step)).select(
            [_packed(b.call("ARRAY_AGG", self.row))]
        )
        length = math.ceil(self.pages / step / len(self.sessions)) * step
        firsts = range(index * length, (index + 1) * length, STATEMENT_PAGES // BLOCK_PAGES * step)
        # Any other plan would read the whole table once for every few pages.
        with local_settings(session.fetch, _ONLY_PAGE_RANGES):
            for first in firsts:
                last = min(first + firsts.step, firsts.stop) - 1
                session.query(
                    _FEED, block=block, first=b.integer(first), last=b.integer(last), step=b.integer(step)
                )
                self.done[index] = (last + 1 - firsts.start) / length
                if len(self.sessions) == 1:
                    self.report(self.done[0])


def _packed(array: b.Sql) -> b.Sql:
    return b.call("insitu.pack", array)
