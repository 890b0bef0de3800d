"""One worker's share of a scan: a thread, a PostgreSQL backend or a Spark partition."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu import limits
from insitu.arrays import Floats
from insitu.summaries.request import Block, Kernel, Request

if TYPE_CHECKING:
    import pyarrow as pa

Requests = Sequence[Request[Any]]


class Lane:
    """Runs kernels over blocks, and keeps the blocks for the next pass while all of them fit the budget."""

    def __init__(self, budget: int = 0) -> None:
        self._budget = budget
        self._kept: list[Block] | None = None
        self._bytes = 0
        self._kernels: list[Kernel[Any]] = []
        self._keys: set[str | None] = set()

    def holds(self, requests: Requests) -> bool:
        """Whether `replay` can answer the requests without reading the table."""
        keys = {request.scratch_key for request in requests}
        return self._kept is not None and (None in self._keys or keys <= self._keys)

    @property
    def is_keeping(self) -> bool:
        """If not, the memory of a block that has been fed may be reused."""
        return self._kept is not None

    def start(self, requests: Requests, keep: bool) -> None:
        """Begin a pass whose blocks come through `feed`. `keep` says that more passes will follow."""
        self._kernels = [request.kernel() for request in requests]
        self._keys = {request.scratch_key for request in requests}
        self._kept, self._bytes = [] if keep else None, 0

    def feed(self, values: "Floats | pa.RecordBatch | Block") -> None:
        self._add(values if isinstance(values, Block) else Block(values))

    def replay(self, requests: Requests) -> Iterator[None]:
        """A whole pass over the kept blocks, pausing after each so that it can be cancelled."""
        blocks = (self._kept or [])[::-1]
        self.start(requests, keep=True)
        while blocks:
            self._add(blocks.pop())
            yield

    def finish(self) -> list[Any]:
        kernels, self._kernels = self._kernels, []
        with np.errstate(all="ignore"):
            return [kernel.result() for kernel in kernels]

    def _add(self, block: Block) -> None:
        with np.errstate(all="ignore"):
            for kernel in self._kernels:
                kernel.add(block)
        if self._kept is None:
            return
        if None not in self._keys:
            block = Block(np.empty((0, 0)), {k: v for k, v in block.scratch.items() if k in self._keys})
        self._bytes += block.nbytes
        self._kept.append(block)
        if self._bytes > self._budget:
            self._kept = None


def check_size(requests: Requests) -> None:
    cells = sum(request.cells for request in requests)
    limits.check(
        cells, limits.SUMMARY_CELLS, "numbers in the summary", "Use fewer columns, levels, classes or groups."
    )


def merged(parts: Sequence[Sequence[Any]]) -> list[Any]:
    """Each request's summary, from the lanes' partial ones."""
    with np.errstate(all="ignore"):
        return [reduce(add, partials) for partials in zip(*parts, strict=True)]


def block_rows(inputs: int) -> int:
    """Long enough to hide Python's overhead, and at most 8 MB, in multiples of DuckDB's own vectors."""
    return max(1_024, min(32_768, 1_000_000 // max(inputs, 1) // 2_048 * 2_048))
