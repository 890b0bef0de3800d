"""How each number is spread: a histogram whose cells are the leading bits of the values.

Dropping the last `shift` bits of a double gives cells of even relative width, so skew and outliers cost few
of them. The shift is the least that leaves at most `most` cells, and 0 leaves every distinct value. Cells of
a greater shift are unions of these, so the histogram does not depend on how the rows were ordered or divided.
"""

from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats, Ints
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.sql.settings import local_settings
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block, Fetch, Request, as_floats
from insitu.summaries.shifts import chunks
from insitu.summaries.terms import Codes, Inputs
from insitu.summaries.trees.sparse import totals
from insitu.summaries.vocabulary import weights_of

# SQL starts from 128 cells for each power of two, which settles most columns in one query.
FIRST_SHIFT = 45
# Past this, multiplying by 2^52 could overflow.
LARGEST_ROUNDED = 1e290
COLUMNS_A_QUERY = 50
# No finite double has these bits, whatever the shift.
VACANT = np.uint64(2**64 - 1)
FIRST_CELLS = 4_096
# Places in a hash table's description, as `loops.add_to_cells` reads it.
SHIFT, ROOM, DONE = 2, 3, 4


class Spread(Record, frozen=True):
    """One column. Each value is the end of its cell that is nearest to zero; they are in the order of their bits."""

    values: Floats
    weights: Floats
    shift: int
    most: int

    @classmethod
    def of(cls, values: Floats, weights: Floats, most: int, shift: int = 0) -> Self:
        """From finite values, in any order and with repeats."""
        keys, weights = totals(_bits(values) >> shift, weights)
        if len(keys) > most:
            # Neighbours stay apart for as long as the highest bit in which they differ is kept.
            more = int(np.partition(keys[1:] ^ keys[:-1], -most)[-most]).bit_length()
            (keys, weights), shift = totals(keys >> more, weights), shift + more
        return cls((keys << shift).view(float), weights, shift, most)

    def __add__(self, other: Self) -> Self:
        values, weights = np.append(self.values, other.values), np.append(self.weights, other.weights)
        return self.of(values, weights, self.most, max(self.shift, other.shift))

    @property
    def far_ends(self) -> Floats:
        return np.asarray(_bits(self.values) | np.uint64(2**self.shift - 1)).view(float)


class Spreads(Record, frozen=True):
    columns: tuple[Spread, ...]

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(one + two for one, two in zip(self.columns, other.columns, strict=True)))


class SpreadsOf(Request[Spreads], frozen=True):
    """The finite values of some numbers, on the rows that have a class."""

    numbers: Inputs
    classes: Codes
    weight: Inputs | None
    most: Annotated[int, Meta(ge=2, le=limits.SUMMARY_CELLS)]

    def __post_init__(self) -> None:
        require(self.weight is None or self.weight.width == 1, "the weight must be one input")

    @property
    def cells(self) -> int:
        return 4 * self.most * self.numbers.width

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Spreads:
        """Columns whose cells prove too wide are asked for again. No answer is much longer than `most`."""
        shifts, found = dict.fromkeys(range(self.numbers.width), FIRST_SHIFT), {}
        while shifts:
            for some in chunks(list(shifts), COLUMNS_A_QUERY):
                # PostgreSQL cannot foresee how few cells there are, and would sort every value on disk.
                with local_settings(fetch, frame.dialect.hashing):
                    rows = as_floats(fetch(self._cells(frame, {j: shifts[j] for j in some})), 4)
                for position, j in enumerate(some):
                    low, high, weights = (rows[rows[:, 0] == position, 1:] + 0.0).T
                    shift = shifts.pop(j)
                    if np.array_equal(low, high):
                        found[j] = Spread.of(low, weights, self.most)
                    elif len(np.unique(_bits(np.append(low, high)) >> (shift - 1))) > self.most:
                        found[j] = Spread.of(low, weights, self.most, shift)
                    else:
                        shifts[j] = _finer(low, high, shift, self.most)
        return Spreads(tuple(found[j] for j in sorted(found)))

    def _cells(self, frame: Frame, shifts: dict[int, int]) -> Sql:
        """SQL cannot reach a double's bits, but Veltkamp's c - (c - x), with c = (2^s + 1) x, rounds s away.

        Values that round to the same number, from the same side of it, lie in one cell.
        """
        dialect, numbers = frame.dialect, self.numbers.sql(frame)
        beside = [self.classes.sql(frame), *(self.weight.sql(frame) if self.weight else [])]
        position, x = b.column("position"), b.column("value")
        factors = [dialect.number(2.0**shift + 1 if shift else 1) for shift in shifts.values()]
        factor = factors[0] if len(set(shifts.values())) == 1 else dialect.pick(position, factors)
        c = b.times(x, factor)
        rounded = b.when(
            b.less(b.call("ABS", x), dialect.number(LARGEST_ROUNDED)), b.minus(c, b.minus(c, x)), x
        )
        stacked = frame.stacked([b.double(numbers[j]) for j in shifts], beside, b.is_known(beside[0]))
        kept = [position, x, *([b.column("key1")] if self.weight else [])]
        rows = dialect.fence(b.select([*kept, b.alias(rounded, "rounded")], stacked, dialect.is_finite(x)))
        side = b.less(b.call("ABS", x), b.call("ABS", b.column("rounded")))
        weight = b.call("SUM", b.column("key1")) if self.weight else b.count_rows()
        outputs = [position, b.call("MIN", x), b.call("MAX", x), weight]
        return b.select(outputs, rows, group=[position, b.column("rounded"), side])


def _bits(values: Floats) -> Any:
    return np.ascontiguousarray(values, float).view(np.uint64)


def _finer(low: Floats, high: Floats, shift: int, most: int) -> int:
    """The least shift at which the values between `low` and `high` cannot fill far more than `most` cells."""
    near, far = np.minimum(_bits(low), _bits(high)), np.maximum(_bits(low), _bits(high))
    safe = (s for s in range(shift) if ((far >> s) - (near >> s) + 1).sum(dtype=float) <= 16 * most)
    return next(safe, shift - 1)


class _Kernel:
    """Each column's cells are in a hash table, which is rebuilt, larger or coarser, when it runs out of room."""

    def __init__(self, request: SpreadsOf) -> None:
        self.request, width = request, request.numbers.width
        self.tables = np.zeros((width, 5), np.int64)
        self.slots: list[Any] = [None] * width
        for j in range(width):
            self._rebuild(j, Spread(np.empty(0), np.empty(0), 0, request.most))

    def add(self, block: Block) -> None:
        request, values = self.request, block.columns
        weights = np.where(request.classes.codes(values) >= 0, weights_of(request.weight, values), 0)
        numbers = request.numbers.values(values)
        self.tables[:, DONE] = 0
        while (self.tables[:, DONE] < len(weights)).any():
            _add(numbers, weights, self.tables)
            for j in np.flatnonzero(self.tables[:, ROOM] == 0).tolist():
                self._rebuild(j, self._spread(j))

    def _rebuild(self, j: int, spread: Spread) -> None:
        wanted = max(3 * len(spread.values), 3 * min(spread.most, FIRST_CELLS))
        self.slots[j] = slots = np.zeros((1 << wanted.bit_length(), 2), np.uint64)
        slots[:, 0], done = VACANT, self.tables[j, DONE]
        self.tables[j] = (
            slots.ctypes.data,
            slots.size,
            spread.shift,
            min(len(slots) // 2, 5 * spread.most // 4 + 1),
            0,
        )
        if len(spread.values):
            # -0.0 would be taken for 0, but names the cell of the tiniest negative numbers: set a dropped bit.
            _add(
                (_bits(spread.values) | min(spread.shift, 1)).view(float)[None],
                spread.weights,
                self.tables[j : j + 1],
            )
        self.tables[j, DONE] = done

    def _spread(self, j: int) -> Spread:
        keys, sums = self.slots[j].compress(self.slots[j][:, 0] != VACANT, axis=0).T
        shift = int(self.tables[j, SHIFT])
        return Spread.of((keys << shift).view(float), sums.copy().view(float), self.request.most, shift)

    def result(self) -> Spreads:
        return Spreads(tuple(map(self._spread, range(len(self.slots)))))


def _add(numbers: Floats, weights: Floats, tables: Ints) -> None:
    from insitu.summaries.trees import loops

    loops.add_to_cells(addresses(numbers), weights, tables)
