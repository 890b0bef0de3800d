"""The routines behind a scan: `start` a pass, `feed` it packed rows, and `finish` it.

Everything here comes from the caller, and a crash would restart the whole server. So requests are decoded
into checked records, and blocks are measured, before a kernel sees either.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from insitu import limits, progress
from insitu.arrays import Floats
from insitu.errors import ParameterError
from insitu.records import to_json
from insitu.summaries.lane import Lane, block_rows
from insitu.summaries.wire import read_requests

FLOAT8 = 701
# A stored array, after its length: dimensions, the offset of a NULL bitmap, and the element type. The lengths
# and lower bounds of the dimensions follow, and then the doubles.
HEADER = struct.Struct("=iiI")
MOST_REQUEST_BYTES = 256 << 20


@dataclass
class _Scan:
    owner: tuple[str, str]
    name: str
    lane: Lane
    block: Floats
    rows: int = 0
    is_open: bool = False

    def add(self, rows: Floats) -> None:
        """Gather `[row, input]` into blocks of the size and order that the kernels like."""
        while len(rows):
            count = min(len(rows), self.block.shape[1] - self.rows)
            self.block[:, self.rows : self.rows + count] = rows[:count].T
            self.rows, rows = self.rows + count, rows[count:]
            if self.rows == self.block.shape[1]:
                self.flush()

    def flush(self) -> None:
        if self.rows:
            self.lane.feed(np.ascontiguousarray(self.block[:, : self.rows]))
            self.block, self.rows = np.empty_like(self.block) if self.lane.is_keeping else self.block, 0


# One backend runs one scan at a time.
_scan: _Scan | None = None


def start(plpy: Any, most_bytes: int, name: str, requests: str, inputs: int, budget: int) -> bool:
    """Begin a pass. True means that kept blocks have answered it, so nothing is to be fed."""
    global _scan
    limits.check(len(requests), MOST_REQUEST_BYTES, "bytes in the request", "Use fewer columns or groups.")
    if not 0 < inputs <= 2 * limits.COLUMNS:
        raise ParameterError(f"A scan cannot have {inputs} inputs.")
    try:
        asked = read_requests(requests)
    except (ValueError, RecursionError) as error:
        raise ParameterError(f"The request is not valid: {error}") from None
    owner = _caller(plpy)
    if (
        _scan
        and (_scan.owner, _scan.name, len(_scan.block)) == (owner, name, inputs)
        and _scan.lane.holds(asked)
    ):
        for _ in _scan.lane.replay(asked):
            progress.report("Summarising")
        _scan.is_open = True
        return True
    _scan = _Scan(
        owner, name, Lane(min(budget, most_bytes)), np.empty((inputs, block_rows(inputs) // 2)), is_open=True
    )
    _scan.lane.start(asked, keep=budget > 0)
    return False


def feed(plpy: Any, block: bytes) -> int:
    """Take `insitu.pack(array_agg(ARRAY[...]))`."""
    scan, start = _open_scan(), HEADER.size + 16
    if len(block) < start or HEADER.unpack_from(block) != (2, 0, FLOAT8):
        raise ParameterError("A block must be a packed two-dimensional array of doubles, without NULLs.")
    rows, width = struct.unpack_from("=ii", block, HEADER.size)
    if width != len(scan.block) or len(block) != start + 8 * rows * width:
        raise ParameterError(f"Each row of a block must have {len(scan.block)} values.")
    scan.add(np.frombuffer(block, float, offset=start).reshape(rows, width))
    return int(rows)


def feed_rows(plpy: Any) -> None:
    """Take all of the cursor `insitu_rows`, whose column `row` is `insitu.pack(ARRAY[...])`."""
    feed_from(lambda count: plpy.execute(f"FETCH {count} FROM insitu_rows"))


def feed_from(fetch: Callable[[int], Any]) -> None:
    scan = _open_scan()
    width = len(scan.block)
    header = HEADER.pack(1, 0, FLOAT8) + struct.pack("=ii", width, 1)
    layout = np.dtype([("header", f"V{len(header)}"), ("values", float, (width,))])
    while len(fetched := fetch(1 + 16_384 // width)):
        packed = b"".join([row["row"] for row in fetched])
        if len(packed) != len(fetched) * layout.itemsize or not packed.startswith(header):
            raise ParameterError(f"Each row must be a packed array of {width} doubles, without NULLs.")
        scan.add(np.frombuffer(packed, layout)["values"])


def finish(plpy: Any) -> str:
    """The summaries of the pass, as JSON."""
    scan = _open_scan()
    # A pooler may have handed this backend to someone else since the pass began.
    if scan.owner != _caller(plpy):
        release(plpy)
        raise ParameterError("The pass was started by another role or in another transaction.")
    scan.flush()
    scan.is_open = False
    return to_json(scan.lane.finish()).decode()


def release(plpy: Any) -> None:
    global _scan
    _scan = None


def _open_scan() -> _Scan:
    if _scan is None or not _scan.is_open:
        raise ParameterError("No pass has been started.")
    return _scan


def _caller(plpy: Any) -> tuple[str, str]:
    row = plpy.execute(
        "SELECT current_user::pg_catalog.text AS who, pg_catalog.now()::pg_catalog.text AS since"
    )[0]
    return row["who"], row["since"]
