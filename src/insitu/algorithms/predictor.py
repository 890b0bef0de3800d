"""Scoring in SQL. `predict`, `evaluate` and `to_sql` all come from one hook, `_outputs`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from insitu import documents
from insitu.algorithms.metrics import Evaluation, Metrics
from insitu.records import Record
from insitu.reports.blocks import Grid, Reported
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import dialect_named
from insitu.sql.frame import Frame
from insitu.sql.relation import Kind, Relation, table_named
from insitu.tables.design import Design, Variable
from insitu.tables.plan import check_numbers, with_positive_weights
from insitu.tables.read import read
from insitu.tables.spec import Names, names
from insitu.tables.table import Table


class Run(Record, frozen=True):
    """How a fit went."""

    mode: str
    passes: int
    rows_used: int
    rows_dropped: int
    bytes_out: int
    """What left the database."""
    seconds: float


@dataclass(frozen=True)
class Wanted:
    """Outputs beside the prediction."""

    probabilities: bool = False
    explain: bool = False
    errors: bool = False
    reconstruction: bool = False


@dataclass(frozen=True)
class Source:
    """The rows to score. Without a `table`, columns are taken to be named and typed as in training."""

    frame: Frame
    table: Table | None

    def locate(self, variable: Variable) -> tuple[str, Kind]:
        if self.table is None:
            return variable.name, variable.kind
        name = self.table.column(variable.name)
        return name, self.table.schema[name]


class Predictor(Reported):
    """A fitted model, or a set of them."""

    @property
    @abstractmethod
    def run_(self) -> Run: ...

    @property
    @abstractmethod
    def design_(self) -> Design:
        """The columns that were used, and those that were left out."""

    @property
    def _inputs(self) -> Sequence[Variable]:
        """The columns that scoring reads."""
        return self.design_.columns

    @abstractmethod
    def _outputs(self, source: Source, wanted: Wanted) -> dict[str, Sql]: ...

    @property
    @abstractmethod
    def _metrics(self) -> Metrics: ...

    @abstractmethod
    def table(self) -> Grid:
        """The main result: coefficients, loadings, centres or rules."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The model as plain data, in the format of model files."""

    def save(self, path: str | Path, replace: bool = False) -> None:
        documents.save(self.to_dict(), path, replace)

    def predict(
        self,
        table: Any,
        keep: Names | None = None,
        *,
        probabilities: bool = False,
        explain: bool = False,
        errors: bool = False,
    ) -> Table:
        """The `keep` columns (all by default) and the model's outputs, as a lazy table in the same database.

        `probabilities` adds one column per class, `explain` the rule that fired, and `errors` the squared
        distance from the row to its cluster's centre or its reconstruction.
        """
        return self._scored(read(table), keep, Wanted(probabilities, explain, errors))

    def to_sql(
        self,
        dialect: str = "duckdb",
        table: str = "data",
        keep: Names | None = None,
        *,
        probabilities: bool = False,
        explain: bool = False,
        errors: bool = False,
    ) -> str:
        """A SELECT that scores `table`, and runs without insitu."""
        language = dialect_named(dialect)
        source = Source(Frame(language, Relation(table_named(table, language)), pretty=True), None)
        kept = None if keep is None else names(keep)
        taken = [variable.name for variable in self.design_.variables] + [
            c.name for c in self.design_.left_out
        ]
        outputs = self._outputs(source, Wanted(probabilities, explain, errors))
        return language.render(_query(source.frame, outputs, kept, taken), pretty=True)

    def evaluate(self, table: Any, weights: str | None = None) -> dict[str, Any]:
        """Measures of fit on a table. Its rows are weighted as in training, if it has that column."""
        rows, design = read(table), self.design_
        if weights is None and design.weights in rows.schema:
            weights = design.weights
        with rows.engine.transaction(read_only=True):
            weights = None if weights is None else rows.column(weights)
            rows, _ = with_positive_weights(rows, weights)
            check_numbers(rows, [*self._inputs, *([design.target] if design.target else [])])
            source = Source(Frame(rows.engine.dialect, rows.relation), rows)
            return self._measure(source, None if weights is None else b.double(b.column(weights)))

    def _measure(self, source: Source, weight: Sql | None) -> dict[str, Any]:
        assert source.table
        metrics, design, frame = self._metrics, self.design_, source.frame
        outputs = self._outputs(source, Wanted(metrics.reads_probabilities, errors=metrics.reads_errors))
        target, fetch = source.locate(design.target) if design.target else None, source.table.engine.fetch
        return metrics.on_rows(
            Evaluation(frame, fetch, outputs, weight or frame.dialect.number(1), design, target)
        )

    def _scored(self, table: Table, keep: Names | None, wanted: Wanted) -> Table:
        kept = table.columns if keep is None else [table.column(name) for name in names(keep)]
        check_numbers(table, self._inputs)
        source = Source(Frame(table.engine.dialect, table.relation), table)
        return table.derive(_query(source.frame, self._outputs(source, wanted), kept, kept))


def _query(frame: Frame, outputs: Mapping[str, Sql], keep: Sequence[str] | None, taken: Sequence[str]) -> Sql:
    """An output whose name is taken by a kept column is numbered: `prediction_2`."""
    labels = frame.dialect.distinct_names(outputs, taken if keep is None else keep)
    values = [b.alias(value, name) for name, value in zip(labels, outputs.values(), strict=True)]
    return frame.select([*map(b.column, keep or ()), *values], star=keep is None)
