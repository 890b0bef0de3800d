"""Different requests for different groups of rows, answered together."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries.known import AnyRequest
from insitu.summaries.lane import merged
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.terms import Codes

# Rows are gathered up to this size before they are dealt out, so that each group's share is worth a call.
BUFFER_BYTES = 48 << 20
PARTS = "parts"


class Answers(Record, frozen=True):
    members: list[list[Any]]

    def __add__(self, other: Self) -> Self:
        return type(self)([merged(pair) for pair in zip(self.members, other.members, strict=True)])


class PerGroup(Request[Answers], frozen=True):
    """Kernels share one pass. SQL cannot: each group's requests are queries of their own."""

    groups: Codes
    members: tuple[tuple[int, tuple[AnyRequest, ...]], ...]

    def __post_init__(self) -> None:
        require(all(0 <= group < self.groups.size for group, _ in self.members), "a group is out of range")

    @property
    def cells(self) -> int:
        return sum(request.cells for _, requests in self.members for request in requests)

    @property
    def scratch_key(self) -> str:
        return PARTS

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Answers:
        def answer(group: int, requests: tuple[AnyRequest, ...]) -> list[Any]:
            rows = frame.where(b.equal(frame.inputs[self.groups.index], b.integer(group)))
            return [request.query(rows, fetch) for request in requests]

        return Answers([answer(*member) for member in self.members])


@dataclass
class _Parts:
    """Rows by group. They hang on whichever block was the last to be gathered."""

    blocks: dict[int, Block] = field(default_factory=dict)
    gathered_bytes: int = 0

    @property
    def nbytes(self) -> int:
        return self.gathered_bytes + sum(block.nbytes - block.values.nbytes for block in self.blocks.values())


class _Kernel:
    def __init__(self, request: PerGroup) -> None:
        self.groups = request.groups
        self.kernels = {group: [one.kernel() for one in requests] for group, requests in request.members}
        self.waiting: list[Floats] = []
        self.last = _Parts()

    def add(self, block: Block) -> None:
        if PARTS in block.scratch:
            self._run(block.scratch[PARTS])
            return
        self.waiting.append(np.array(block.columns))
        self.last = block.scratch[PARTS] = _Parts(gathered_bytes=self.waiting[-1].nbytes)
        if sum(values.nbytes for values in self.waiting) >= BUFFER_BYTES:
            self._deal()

    def _deal(self) -> None:
        from insitu.summaries import loops

        values, self.waiting = np.concatenate(self.waiting, axis=1), []
        order, starts = loops.sort_by_group(self.groups.codes(values), self.groups.size)
        for group in self.kernels:
            if starts[group] < starts[group + 1]:
                self.last.blocks[group] = Block(values.take(order[starts[group] : starts[group + 1]], axis=1))
        self._run(self.last)

    def _run(self, parts: _Parts) -> None:
        for group, block in parts.blocks.items():
            for kernel in self.kernels.get(group, ()):
                kernel.add(block)

    def result(self) -> Answers:
        if self.waiting:
            self._deal()
        return Answers([[kernel.result() for kernel in kernels] for kernels in self.kernels.values()])
