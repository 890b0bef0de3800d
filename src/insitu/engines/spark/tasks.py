"""What runs on the executors, under `mapInArrow`. Rows come as one array of doubles each; JSON goes back."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from insitu.arrays import Floats
from insitu.engines.spark import shelf
from insitu.records import to_json
from insitu.summaries.lane import Lane, Requests, block_rows, merged
from insitu.summaries.request import Block
from insitu.summaries.wire import read_requests, read_summaries

Batches: TypeAlias = Iterator[pa.RecordBatch]

PARTIAL = "partition int, coverage binary, summaries binary"
TICKET = "partition int, folder string, rows long, checksum long"

_modules = 0


class Coverage(msgspec.Struct):
    """Which rows a summary stands for. A checksum is the sum of the values' bits, whatever their order."""

    partitions: int = 0
    checksum: int = 0
    promised: int = 0
    """The checksum of the rows as they were when they were kept."""
    missed: list[int] = []
    """Partitions whose kept rows were not to be found, and are not in the summary."""


@dataclass
class Partial:
    """The summaries of some partitions."""

    requests: Requests
    summaries: list[Any] | None = None
    coverage: Coverage = field(default_factory=Coverage)

    def add(self, summaries: list[Any]) -> None:
        self.summaries = summaries if self.summaries is None else merged([self.summaries, summaries])

    def add_row(self, coverage: bytes, summaries: bytes | None) -> None:
        own, other = self.coverage, msgspec.json.decode(coverage, type=Coverage)
        own.partitions += other.partitions
        own.checksum, own.promised = (
            _wrapped(own.checksum + other.checksum),
            _wrapped(own.promised + other.promised),
        )
        own.missed += other.missed
        if summaries is not None:
            self.add(read_summaries(summaries, self.requests))

    def row(self, partition: int) -> pa.RecordBatch:
        summaries = None if self.summaries is None else to_json(self.summaries)
        return pa.record_batch(
            {
                "partition": pa.array([partition], pa.int32()),
                "coverage": [msgspec.json.encode(self.coverage)],
                "summaries": pa.array([summaries], pa.binary()),
            }
        )


def read(requests: bytes, width: int, batches: Batches) -> Batches:
    """One partition's rows in, and its summaries out."""
    partial, rows = Partial(read_requests(requests)), _Rows(batches, width)
    partial.add(answers(partial.requests, map(Block, rows)))
    if rows.count:
        partial.coverage = Coverage(1, rows.checksum)
        yield partial.row(_partition())
    _settle()


def keep(scan: str, width: int, budget: int, batches: Batches) -> Batches:
    """One partition's rows in, and a ticket for them out.

    Spark caches the ticket. It therefore sends later tasks to the executor that has the rows, and if that one
    is lost, runs this again on another.
    """
    rows = _Rows(batches, width)
    folder = shelf.put(rows, scan, _partition(), budget)
    if rows.count:
        yield pa.record_batch(
            {
                "partition": pa.array([_partition()], pa.int32()),
                "folder": pa.array([folder and str(folder)], pa.string()),
                "rows": pa.array([rows.count], pa.int64()),
                "checksum": pa.array([rows.checksum], pa.int64()),
            }
        )
    _settle()


def replay(requests: bytes, width: int, batches: Batches) -> Batches:
    """Tickets in, and the summaries of their rows out."""
    for ticket in (ticket for batch in batches for ticket in batch.to_pylist()):
        partial, checksum, rows = Partial(read_requests(requests)), ticket["checksum"], 0
        with suppress(OSError):
            for path in shelf.files_in(Path(ticket["folder"])) if ticket["folder"] else ():
                with shelf.blocks_in(path, width) as blocks:
                    partial.add(answers(partial.requests, blocks))
                    rows += sum(block.values.shape[1] for block in blocks)
        if not (found := rows == ticket["rows"]):
            partial.summaries = None
        partial.coverage = Coverage(1, checksum * found, checksum, [] if found else [ticket["partition"]])
        yield partial.row(ticket["partition"])
    _settle()


def merge(requests: bytes, branches: int, batches: Batches) -> Batches:
    """Partial summaries in, sorted by their branch of the tree, and one for each branch out."""
    partial, branch = Partial(read_requests(requests)), None
    for batch in batches:
        for partition, coverage, summaries in zip(*batch.columns, strict=True):
            if branch not in (None, partition.as_py() % branches):
                yield partial.row(branch or 0)
                partial = Partial(partial.requests)
            branch = partition.as_py() % branches
            partial.add_row(coverage.as_py(), summaries.as_py())
    if branch is not None:
        yield partial.row(branch)
    _settle()


def release(scan: str, batches: Batches) -> Batches:
    for _ in batches:
        pass
    shelf.release(scan)
    yield from ()


def answers(requests: Requests, blocks: Iterable[Block]) -> list[Any]:
    lane = Lane()
    lane.start(requests, keep=False)
    for block in blocks:
        lane.feed(block)
    return lane.finish()


class _Rows:
    """Batches of rows as `[input, row]` blocks, all of one length but the last, in memory that is reused."""

    def __init__(self, batches: Batches, width: int) -> None:
        self.batches, self.width = batches, width
        self.count = self.checksum = 0

    def __iter__(self) -> Iterator[Floats]:
        block, filled = np.empty((self.width, block_rows(self.width))), 0
        for batch in self.batches:
            values = batch.column(0).flatten().to_numpy(zero_copy_only=False)  # NULL becomes NaN
            self.count += batch.num_rows
            self.checksum = _wrapped(self.checksum + int(values.view(np.int64).sum()))
            rows = values.reshape(-1, self.width)
            while len(rows):
                # A few rows at a time, so that they stay in the processor's cache while they are turned.
                some = rows[: min(block.shape[1] - filled, max(32_768 // self.width, 64))]
                block[:, filled : filled + len(some)] = some.T
                rows, filled = rows[len(some) :], filled + len(some)
                if filled == block.shape[1]:
                    yield block
                    filled = 0
        if filled:
            yield block[:, :filled].copy()


def _wrapped(total: int) -> int:
    return total % 2**62


def _partition() -> int:
    context = TaskContext.get()
    assert context
    return context.partitionId()


def _settle() -> None:
    """Spark collects garbage after each task, and walking Numba's objects would take longer than most passes."""
    global _modules
    if len(sys.modules) != _modules:
        _modules = len(sys.modules)
        gc.collect()
        gc.freeze()


def _find_room_for_compiled_loops() -> None:
    """Containers often have no home, and Numba refuses to compile what it has nowhere to cache."""
    if TaskContext.get() and not os.access(os.environ.get("HOME", ""), os.W_OK):
        os.environ.setdefault("XDG_CACHE_HOME", os.environ["SPARK_LOCAL_DIRS"].split(",")[0])


_find_room_for_compiled_loops()
