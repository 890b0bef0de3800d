"""What every request is, and what its two evaluators work on."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from insitu.arrays import Floats
from insitu.records import Record
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.columns import in_place, matrix_of

if TYPE_CHECKING:
    import pyarrow as pa

Row: TypeAlias = tuple[Any, ...]
Fetch: TypeAlias = Callable[[Sql], Sequence[Row]]

_thread = threading.local()


class Mergeable(Protocol):
    def __add__(self, other: Self) -> Self: ...


S = TypeVar("S", bound=Mergeable)
S_co = TypeVar("S_co", bound=Mergeable, covariant=True)


class Block:
    """Some rows of a frame: `values[input, row]`, C-contiguous, with NaN for NULL. Kernels only read it.

    A kernel may leave per-row state, anything with `nbytes`, in `scratch`. It finds it there in the next
    pass if the block was kept, and must give the same summary if not.
    """

    def __init__(self, rows: "Floats | pa.RecordBatch", scratch: dict[str, Any] | None = None) -> None:
        self._rows, self.scratch = rows, scratch or {}

    @property
    def values(self) -> Floats:
        if not isinstance(self._rows, np.ndarray):
            self._rows = matrix_of(self._rows)
            self.__dict__.pop("columns", None)
        return self._rows

    @cached_property
    def columns(self) -> Floats:
        """The same as `values`, but perhaps a `Columns`: for terms, and for loops that take `addresses`."""
        columns = None if isinstance(self._rows, np.ndarray) else in_place(self._rows)
        return self.values if columns is None else columns

    @property
    def nbytes(self) -> int:
        # Arrow's own count walks every buffer.
        return 8 * math.prod(self._rows.shape) + sum(int(item.nbytes) for item in self.scratch.values())


class Kernel(Protocol[S_co]):
    """Adds up blocks on one thread."""

    def add(self, block: Block) -> None: ...

    def result(self) -> S_co: ...


class Request(Record, Generic[S], frozen=True, tag=True):
    """A question about all the rows of a frame. Subclasses are listed in `known.py`."""

    def query(self, frame: Frame, fetch: Fetch) -> S:
        """Answer by aggregate queries."""
        raise NotImplementedError

    def kernel(self) -> Kernel[S]:
        """Answer from blocks of rows. Compiled loops check no bounds, so `__post_init__` must."""
        raise NotImplementedError

    @property
    def cells(self) -> int:
        """How many numbers answering it takes, at most, beside the block."""
        raise NotImplementedError

    @property
    def compiled(self) -> bool:
        """Whether the kernel loads Numba, which a small table does not repay."""
        return True

    @property
    def scratch_key(self) -> str | None:
        """An entry of `Block.scratch` that the kernel leaves, and can then work from without the values."""
        return None

    def per_group(self, groups: Any) -> "Request[Any] | None":
        """This request for all of `groups` (a `Codes`) at once, if its summary can be indexed by group."""
        return None


def workspace(height: int, width: int) -> Floats:
    """This thread's one scratch matrix, valid until the next call. Fresh memory would cost page faults."""
    if len(getattr(_thread, "memory", ())) < height * width:
        _thread.memory = np.empty(height * width)
    memory: Floats = _thread.memory
    return memory[: height * width].reshape(height, width)


def as_floats(rows: Sequence[Row], width: int) -> Floats:
    """Query results as an array. The sum of no rows is NULL in SQL, and 0 here."""
    values = [[0.0 if value is None else value for value in row] for row in rows]
    return np.array(values, dtype=float).reshape(len(rows), width)
