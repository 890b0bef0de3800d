"""The vocabulary of requests: values derived from a row's inputs, each in NumPy and in SQL.

A *term* gives `width` numbers per row, NaN or NULL where missing. A *grouping* gives one code in
`range(size)` per row, -1 or NULL where it has none. The SQL forms also score models.
"""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats, Ints
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.columns import addresses

Index = Annotated[int, Meta(ge=0, le=2 * limits.COLUMNS)]


class Inputs(Record, frozen=True, tag=True):
    """Inputs as they are."""

    indices: Annotated[tuple[Index, ...], Meta(max_length=limits.FEATURES)]

    @property
    def width(self) -> int:
        return len(self.indices)

    def values(self, block: Floats) -> Floats:
        first = self.indices[0] if self.indices else 0
        if self.indices == tuple(range(first, min(first + self.width, len(block)))):
            return block[first : first + self.width]
        return block[list(self.indices)]

    def sql(self, frame: Frame) -> list[Sql]:
        return [frame.input(index) for index in self.indices]


class Codes(Record, frozen=True, tag=True):
    """An input that holds the codes of a category. `recode` maps them to fewer; -1 drops a level."""

    index: Index
    size: Annotated[int, Meta(ge=0, le=limits.LEVELS + 1)]
    recode: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        require(all(-1 <= code < self.size for code in self.recode or ()), "a code is out of range")

    def codes(self, block: Floats) -> Ints:
        values, size = block[self.index], self.size if self.recode is None else len(self.recode)
        # NaN converts to whatever the processor likes, so it goes first; it is rare, and `fmax` is quick.
        codes: Ints = np.fmin(np.fmax(values, -1), size).astype(np.int32)
        codes[codes == size] = -1
        return codes if self.recode is None else np.array([*self.recode, -1], np.int32)[codes]

    def sql(self, frame: Frame) -> Sql:
        code = frame.input(self.index)
        if self.recode is None:
            return code
        recoded = frame.dialect.pick(code, [b.integer(new) for new in self.recode])
        return frame.let(b.call("NULLIF", recoded, b.integer(-1)))


class Forms(Record, frozen=True, tag=True):
    """Linear forms: `constant + weights @ [numbers - centre, indicators of the categories]`."""

    numbers: Inputs
    categories: tuple[Codes, ...]
    centre: Floats
    weights: Floats
    constant: Floats

    def __post_init__(self) -> None:
        features = self.numbers.width + sum(category.size for category in self.categories)
        require(self.centre.shape == (self.numbers.width,), "the centre needs one value per number")
        require(self.constant.ndim == 1 and self.width <= limits.FEATURES, "the forms need one constant each")
        require(self.weights.shape == (self.width, features), "each form needs one weight per feature")

    @property
    def width(self) -> int:
        return len(self.constant)

    def values(self, block: Floats) -> Floats:
        x, slopes = self.numbers.values(block), self.weights[:, : self.numbers.width]
        # For a few forms, shifting a copy of the block for BLAS costs more than the products.
        if self.width <= 4 and "numba" in sys.modules:
            from insitu.summaries.loops import forms_of

            result = forms_of(addresses(x), x.shape[1], self.centre.copy(), slopes.copy())
        else:
            result = slopes @ np.subtract(x, self.centre[:, None])
        for category, effects in per_category(self.categories, self.weights[:, self.numbers.width :]):
            result += np.column_stack([effects, np.full(self.width, np.nan)])[:, category.codes(block)]
        return result + self.constant[:, None]

    def sql(self, frame: Frame) -> list[Sql]:
        dialect, number, count = frame.dialect, frame.dialect.number, self.numbers.width
        shifted = [*map(dialect.gap, self.numbers.sql(frame), self.centre)]
        forms = []
        for terms, weights, constant in zip(
            frame.inner_products(shifted, self.weights[:, :count]), self.weights, self.constant, strict=True
        ):
            for category, effects in per_category(self.categories, weights[count:]):
                terms.append(dialect.pick(category.sql(frame), [number(effect) for effect in effects]))
            forms.append(b.plus(b.total(terms), number(constant)) if terms else number(constant))
        return forms


def first_slots(numbers: int, categories: Sequence[Codes]) -> list[int]:
    """Where each category's indicators start in z = [1, numbers, indicators]."""
    return list(accumulate((category.size for category in categories), initial=1 + numbers))[:-1]


def per_category(categories: Sequence[Codes], values: Floats) -> list[tuple[Codes, Floats]]:
    """Cut an array whose last axis runs over all the categories' levels."""
    ends = np.cumsum([category.size for category in categories], dtype=int)
    return [(one, values[..., end - one.size : end]) for one, end in zip(categories, ends, strict=True)]
