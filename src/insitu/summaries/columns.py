"""Reading an Arrow batch where it lies. Copying it into one matrix first would cost a tenth of a pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from insitu.arrays import Floats, Ints

if TYPE_CHECKING:
    import pyarrow as pa


class Columns:
    """Stands in for a `[column, row]` matrix as far as terms index one, and becomes one if NumPy asks."""

    def __init__(self, arrays: Sequence["pa.DoubleArray"], rows: int) -> None:
        self.arrays, self.shape = arrays, (len(arrays), rows)

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, index: int | slice | list[int]) -> Any:
        if isinstance(index, int):
            return np.from_dlpack(self.arrays[index])
        chosen = self.arrays[index] if isinstance(index, slice) else [self.arrays[i] for i in index]
        return Columns(chosen, self.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array([self[i] for i in range(len(self))], dtype=float).reshape(self.shape)


def in_place(batch: "pa.RecordBatch") -> Floats | None:
    """A batch of doubles as a stand-in for a matrix, unless it has NULLs, which must become NaN."""
    arrays = batch.columns
    return (
        None if any(array.null_count for array in arrays) else cast("Floats", Columns(arrays, batch.num_rows))
    )


def matrix_of(batch: "pa.RecordBatch") -> Floats:
    """A batch of doubles as `[column, row]`, with NaN for NULL."""
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False)).T


def addresses(x: Floats) -> Ints:
    """Where each column starts, for `loops.column_at`. The caller keeps `x` alive meanwhile."""
    if isinstance(x, Columns):
        return np.array([array.buffers()[1].address + 8 * array.offset for array in x.arrays], np.int64)
    if x.dtype != float or (x.size and x.shape[1] > 1 and x.strides[1] != x.itemsize):
        raise ValueError("each column must be contiguous doubles")
    return x.ctypes.data + x.strides[0] * np.arange(len(x), dtype=np.int64)
