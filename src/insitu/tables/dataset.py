"""What an algorithm is given: a design, and a scan that answers requests about it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from insitu import limits
from insitu.engines.copy import scan_a_copy
from insitu.engines.scan import Scan, Summarizer
from insitu.errors import DataError, ParameterError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.moments import Moments
from insitu.summaries.moments_of import MomentsOf
from insitu.summaries.profile import ProfileOf
from insitu.summaries.terms import Codes, Inputs
from insitu.tables.design import Category, Design, Numeric, Variable
from insitu.tables.plan import Plan, check_has_columns
from insitu.tables.summary import Summary

# Inputs that are not variables. No column can have these names.
WEIGHT, FOLD, GROUP = "\0weight", "\0fold", "\0group"


@dataclass
class Dataset:
    """An algorithm narrows `design` as it learns of useless columns and levels, and says which rows it used."""

    design: Design
    title: str
    passes: Summarizer | None = None
    """None where a summary stands in for the table."""
    scanned: Mapping[str, tuple[int, Variable | None]] = field(default_factory=dict)
    """Each input's position in the frame, and the variable as the frame codes it."""
    known: Summary | None = None
    """The summary, once it is known, for as long as it is all that the fit has needed."""
    folds: Codes | None = None
    """If given, `summary` gathers `fold_moments` in the same pass."""
    fold_moments: Moments | None = None
    unweighted_rows: int = 0
    labelled_rows: int = 0
    """The rows that have a class, in all groups together."""
    room: int = 0
    """Bytes of rows that an algorithm may ask to hold: none, unless they are in this process already."""
    rows_used: int = 0
    rows_dropped: int = 0
    _requests: dict[int, tuple[Design, MomentsOf]] = field(default_factory=dict)
    """Shared with the copies that groups work on, thousands of which may ask the same."""

    @property
    def scan(self) -> Summarizer:
        if self.passes is None:
            raise ParameterError(
                f"{self.title} needs to read the rows again here, and a summary has none. Fit on the whole table."
            )
        return self.passes

    @property
    def weight(self) -> Inputs | None:
        return Inputs((self.scanned[WEIGHT][0],)) if WEIGHT in self.scanned else None

    def inputs(self, variables: Iterable[Variable]) -> Inputs:
        return Inputs(tuple(self.scanned[variable.name][0] for variable in variables))

    def codes(self, category: Category) -> Codes:
        """The codes of a category, which may have fewer levels than were scanned."""
        index, scanned = self.scanned[category.name]
        assert isinstance(scanned, Category)
        same = scanned.levels == category.levels
        return Codes(index, len(category.levels), None if same else tuple(category.codes_of(scanned.levels)))

    def count_rows(self, used: float, seen: float) -> None:
        self.rows_used, self.rows_dropped = int(used), int(seen - used) + self.unweighted_rows

    def leave_out_constants(self, names: Iterable[str]) -> None:
        if not self.design.by_name:
            self.design = self.design.without(dict.fromkeys(names, "constant"))
            check_has_columns(self.design, self.title)

    def moments_of(self, design: Design) -> MomentsOf:
        if id(design) not in self._requests:
            self._requests[id(design)] = design, self._moments_of(design)
        return self._requests[id(design)][1]

    def _moments_of(self, design: Design) -> MomentsOf:
        numbers = [variable for variable in design.variables if isinstance(variable, Numeric)]
        categories = [variable for variable in design.variables if isinstance(variable, Category)]
        width = len(numbers) + sum(len(category.levels) for category in categories)
        widest = max(categories, key=lambda category: len(category.levels), default=None)
        remedy = (
            f"{widest.name!r} alone has {len(widest.levels):,} levels." if widest else "Use fewer columns."
        )
        limits.check(width, limits.FEATURES, "numbers and category levels in the model", remedy)
        return MomentsOf((self.inputs(numbers),), tuple(map(self.codes, categories)), self.weight)

    def summary(self, keep: bool = False) -> Summary:
        """The moments of the complete rows, in one pass unless missing values need explaining."""
        if self.known is None:
            self.known = self._checked(self._summarize(keep))
        self.rows_used, self.rows_dropped = self.known.rows_used, self.known.rows_dropped
        return self.known

    def _summarize(self, keep: bool = False) -> Summary:
        request = self.moments_of(self.design)
        if self.folds is None:
            return Summary(self.design, self.scan.summarize(request, keep), self.unweighted_rows)
        self.fold_moments = folds = self.scan.summarize(replace(request, by=self.folds), keep)
        return Summary(self.design, folds.pooled(), self.unweighted_rows)

    def _checked(self, summary: Summary) -> Summary:
        """Refuse a summary that has lost most rows, unless leaving out useless columns brings them back."""
        moments = summary.moments
        if not moments.seen:
            raise DataError(
                f"The table has no rows{' with a positive weight' if self.unweighted_rows else ''}."
            )
        if not np.isfinite(moments.scatter).all():
            name = next(
                n for n, at in summary.design.positions.items() if not np.isfinite(moments.variance[at]).all()
            )
            raise too_large(name)
        lost = float(moments.seen - moments.rows)
        if not lost or (lost <= moments.rows and moments.variance.all()):
            return summary
        variables = self.design.variables
        profile = self.scan.summarize(ProfileOf((self.inputs(variables),)))
        gaps = {v.name: missing for v, missing in zip(variables, profile.missing, strict=True) if missing}
        facts = zip(variables, profile.constant, profile.count, strict=True)
        idle = {
            v.name: "constant" if n else "empty"
            for v, same, n in facts
            if same and v.name in gaps and v is not self.design.target
        }
        if idle and not self.design.by_name:
            self.design = self.design.without(idle)
            check_has_columns(self.design, self.title)
            return self._checked(self._summarize())
        if lost <= moments.rows:
            return summary
        target = self.design.target
        if target and gaps.get(target.name) == moments.seen:
            raise DataError(f"The target {target.name!r} is missing in every row.")
        worst = ", ".join(
            f"{name!r} in {gaps[name]:,.0f}" for name in sorted(gaps, key=lambda n: -gaps[n])[:8]
        )
        raise DataError(
            f"{lost:,.0f} of {moments.seen:,.0f} rows have a missing value and would be dropped: {worst}. "
            "Leave those columns out, filter the rows, or impute with missing='mean' (--missing mean)."
        )


def too_large(name: str) -> DataError:
    return DataError(f"{name!r} holds values too large to square. Divide it by a power of ten.")


@contextmanager
def scanning(
    plan: Plan, title: str, extra: Mapping[str, Sql], move_rows: bool
) -> Iterator[tuple[Dataset, Scan]]:
    """Open a scan of the plan's variables, its weights, and any `extra` inputs."""
    table, design, dialect = plan.table, plan.design, plan.table.engine.dialect
    inputs: dict[str, tuple[Sql, Variable | None]] = {}
    for variable in design.variables:
        name = table.column(variable.name)
        inputs[variable.name] = variable.sql(dialect, name, table.schema[name]), variable
    if design.weights is not None:
        inputs[WEIGHT] = b.double(b.column(table.column(design.weights))), None
    inputs |= {name: (value, None) for name, value in extra.items()}
    scanned = {name: (index, variable) for index, (name, (_, variable)) in enumerate(inputs.items())}
    frame = Frame(dialect, table.relation, [value for value, _ in inputs.values()])
    with scan_a_copy(table.engine, frame) if move_rows else table.engine.scan(frame) as scan:
        scan.passes = plan.passes
        data = Dataset(design, title, scan, scanned, unweighted_rows=plan.unweighted_rows)
        data.labelled_rows = plan.labelled_rows
        data.room = table.engine.memory_budget if table.engine.embedded or move_rows else 0
        yield data, scan
