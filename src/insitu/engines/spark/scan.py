"""Passes over a frame: the kernels on the executors, and a tree of merges between them and the driver."""

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from insitu.engines.scan import Scan
from insitu.engines.spark import tasks
from insitu.engines.spark.session import Session, map_in_arrow
from insitu.engines.spark.tasks import Partial
from insitu.errors import EngineError
from insitu.records import to_json
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries.lane import Requests
from insitu.summaries.request import Fetch

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# The driver receives at most this many summaries a pass, however many partitions there are; fewer if large.
BRANCHES, DRIVER_CELLS = 32, 16_000_000


class SparkScan(Scan):
    keeps_on_disk = True

    def __init__(self, frame: Frame, fetch: Fetch, session: Session, budget: int) -> None:
        super().__init__(frame, fetch)
        self.session, self.budget = session, budget
        self.name, self.width = os.urandom(8).hex(), len(frame.inputs)
        # Spark writes Arrow a value at a time, and does it half again as fast to one column as to many.
        row = exp.Array(expressions=[*map(b.double, frame.inputs)])
        with session.running():
            self.rows = session.query(frame.dialect.render(frame.select([b.alias(row, "row")])))
            self.partitions = session.partitions(self.rows)
        self.tickets: DataFrame | None = None
        self.promised: int | None = None

    def _evaluate(self, requests: Requests, keep: bool) -> list[Any]:
        with self.session.running(self.report):
            if keep and self.tickets is None and self.budget and not self.session.encrypts_disks:
                keeping = partial(tasks.keep, self.name, self.width, self.budget)
                self.tickets = map_in_arrow(self.rows, keeping, tasks.TICKET).persist()
            found = None if self.tickets is None else self._replay(self.tickets, requests)
            if found is None:
                found = self._gather(self.rows, tasks.read, Partial(requests))
                self.partitions = found.coverage.partitions
        return tasks.answers(requests, ()) if found.summaries is None else found.summaries

    def _replay(self, tickets: "DataFrame", requests: Requests) -> Partial | None:
        """A pass over the kept rows; or None, if together they are no longer the table that was kept."""
        found = self._gather(tickets, tasks.replay, Partial(requests))
        coverage = found.coverage
        self.partitions = coverage.partitions
        if self.promised is None:
            self.promised = coverage.promised
        if len(coverage.missed) < max(coverage.partitions, 1):
            if coverage.missed:
                missed = f"spark_partition_id() IN ({', '.join(map(str, coverage.missed))})"
                self._gather(self.rows.where(missed), tasks.read, found)
            # A query need not deal its rows out to the same partitions when it is run again.
            if coverage.checksum == self.promised:
                return found
        self.release()
        return None

    def _gather(self, source: "DataFrame", task: Any, found: Partial) -> Partial:
        """Merges go in the order of the partitions, so that a repeated fit gives the very same bits."""
        requests = to_json(found.requests)
        partials = map_in_arrow(source, partial(task, requests, self.width), tasks.PARTIAL)
        cells = sum(request.cells for request in found.requests)
        branches = max(min(BRANCHES, DRIVER_CELLS // max(cells, 1)), 1)
        if self.partitions is None or self.partitions > branches:
            labelled = partials.selectExpr("*", f"partition % {branches} AS branch")
            ordered = (
                labelled.repartition("branch").sortWithinPartitions("branch", "partition").drop("branch")
            )
            partials = map_in_arrow(ordered, partial(tasks.merge, requests, branches), tasks.PARTIAL)
        for _, coverage, summaries in sorted(self.session.collect(partials), key=lambda row: row[0]):
            found.add_row(coverage, summaries)
        return found

    def release(self) -> None:
        """Delete the kept rows, and keep no more."""
        tickets, self.tickets, self.budget = self.tickets, None, 0
        if tickets is None:
            return
        # A cluster that has failed has taken the files with it, and its first error is the one to show.
        with suppress(EngineError), self.session.cleaning_up():
            try:
                # Tickets that were never finished would be computed now, so one task a core goes instead.
                visits = self.session.spark.range(4_096) if self.promised is None else tickets
                map_in_arrow(visits, partial(tasks.release, self.name), "nothing int").collect()
            finally:
                tickets.unpersist()
