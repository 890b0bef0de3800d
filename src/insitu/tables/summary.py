"""A table's moments with their column names: a value to save, add to another, and fit from."""

from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace

from insitu import documents
from insitu.arrays import Ints
from insitu.errors import ColumnError, ParameterError, did_you_mean, listing
from insitu.records import Record, require
from insitu.summaries.moments import Moments
from insitu.summaries.terms import Forms, per_category
from insitu.tables.design import Category, Design, Numeric, Variable
from insitu.tables.spec import Needs, Spec

KIND = "summary"


class Summary(Record, frozen=True):
    """The moments of the rows that are complete on these columns: numbers first, then an indicator per level."""

    design: Design
    moments: Moments
    unweighted_rows: int = 0
    """Rows that were left out for a weight that is zero or missing."""

    def __post_init__(self) -> None:
        width = sum(map(len, self.design.positions.values()))
        require(self.moments.origin.shape == (width,), "the moments do not fit the columns")

    @property
    def columns(self) -> list[str]:
        return [column.name for column in (*self.design.columns, self.design.target) if column]

    @property
    def rows_used(self) -> int:
        return int(self.moments.rows)

    @property
    def rows_dropped(self) -> int:
        return int(self.moments.seen - self.moments.rows) + self.unweighted_rows

    def save(self, path: str | Path, replace: bool = False) -> None:
        documents.save(documents.wrap(KIND, self), path, replace)

    def __add__(self, other: "Summary") -> Self:
        if not isinstance(other, Summary):
            return NotImplemented
        if self.design.imputes or other.design.imputes:
            raise ParameterError(
                "Rows that were imputed with missing='mean' cannot be added to: more rows would change the "
                "means that filled the gaps. Fit again on all the rows."
            )
        design = joined(self.design, other.design)
        return type(self)(
            design,
            self._aligned(design) + other._aligned(design),
            self.unweighted_rows + other.unweighted_rows,
        )

    def __repr__(self) -> str:
        return f"<Summary of {self.rows_used:,} complete rows ({self.rows_dropped:,} dropped): {listing(self.columns)}>"

    def select(self, spec: Spec, needs: Needs, title: str) -> Self:
        """The part that a fit asks for. The rows stay those that are complete on all the columns."""
        if spec.weights or spec.by or spec.missing != "drop":
            raise ParameterError(
                "A summary's rows are already fixed: weights, by and missing need the table."
            )
        known = {variable.name: variable for variable in self.design.variables}
        for name in (spec.target, *(spec.columns or ()), *spec.exclude, *spec.categorical):
            if name is not None and name not in known:
                raise ColumnError(f"The summary has no column {name!r}. {did_you_mean(name, known)}")
        if numbers := [name for name in spec.categorical if isinstance(known[name], Numeric)]:
            raise ColumnError(f"{listing(numbers)} was summarised as a number. Summarise it as categorical.")
        target = known[spec.target] if needs.target and spec.target is not None else None
        if needs.target and not isinstance(target, Numeric):
            raise ParameterError(f"{title} needs a target: a numeric column of the summary.")
        design = replace(
            self.design,
            columns=tuple(known[n] for n in spec.candidates(self.columns)),
            target=target,
            by_name=spec.columns is not None,
        )
        if not needs.categories:
            if spec.columns is not None and design.categories:
                raise ColumnError(f"{title} needs numbers, but {design.categories[0].name!r} is a category.")
            design = design.without(
                {one.name: "a category, and this model needs numbers" for one in design.categories}
            )
        return type(self)(design, self._aligned(design), self.unweighted_rows)

    def through(self, design: Design, forms: Forms) -> Moments:
        """The moments of a model's scoring forms on these rows, followed by those of the summary's numbers."""
        own, positions = (
            {variable.name: variable for variable in self.design.variables},
            self.design.positions,
        )
        moments, count = self.moments, forms.numbers.width
        numbers = [positions[variable.name].start for variable in design.numbers]
        weights = np.zeros((forms.width, len(moments.origin)))
        weights[:, numbers] = forms.weights[:, :count]
        centre = np.zeros_like(moments.origin)
        centre[numbers] = forms.centre
        tables = per_category(forms.categories, forms.weights[:, count:])
        for category, (_, effects) in zip(design.categories, tables, strict=True):
            scanned = own[category.name]
            assert isinstance(scanned, Category)
            # A level that the model has not seen gets code -1: the spare effect, which comes last.
            weights[:, positions[category.name]] = effects[:, category.codes_of(scanned.levels)]
        mean = forms.constant + weights @ ((moments.origin - centre) + moments.offset)
        dense = sum(isinstance(variable, Numeric) for variable in own.values())
        both = np.vstack([weights, np.eye(dense, len(centre))])
        means = np.concatenate([mean, moments.mean[:dense]])
        return replace(
            moments, origin=means, offset=np.zeros_like(means), scatter=both @ moments.scatter @ both.T
        )

    def _aligned(self, design: Design) -> Moments:
        """The moments as `design` lays them out. Levels that are new to this summary have no rows."""
        own, positions = (
            {variable.name: variable for variable in self.design.variables},
            self.design.positions,
        )
        sources: list[int] = []
        for variable in design.variables:
            mine, start = own[variable.name], positions[variable.name].start
            codes = (
                mine.codes_of(variable.levels)
                if isinstance(mine, Category) and isinstance(variable, Category)
                else [0]
            )
            sources += [start + code if code >= 0 else -1 for code in codes]
        index: Ints = np.array(sources, dtype=int)
        m = self.moments
        padded = replace(
            m, origin=np.append(m.origin, 0), offset=np.append(m.offset, 0), scatter=np.pad(m.scatter, (0, 1))
        )
        return padded.take(index)


def joined(one: Design, other: Design) -> Design:
    """The first design, with the levels of both. They must have the same columns."""
    theirs = {variable.name: variable for variable in other.variables}
    if differing := sorted({variable.name for variable in one.variables} ^ set(theirs)):
        raise ColumnError(
            f"Only summaries of the same columns add up, but just one has {listing(differing)}."
        )

    def both(variable: Variable) -> Variable:
        twin = theirs[variable.name]
        if isinstance(variable, Numeric) and isinstance(twin, Numeric):
            return variable
        if isinstance(variable, Category) and isinstance(twin, Category) and _holds(variable) == _holds(twin):
            return variable.joined(twin)
        raise ColumnError(
            f"{variable.name!r} has different types in the two summaries. Cast it in one of the tables."
        )

    return one.having(map(both, one.variables))


def _holds(category: Category) -> str:
    return {"integer": "number", "time": "text", "other": "text"}.get(category.kind, category.kind)
