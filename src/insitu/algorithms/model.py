"""The base of every algorithm: parameters in, a result out, and a few hooks in between."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, dataclass_transform, overload

from insitu import documents
from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.predictor import Predictor, Run, Source, Wanted
from insitu.errors import ParameterError, did_you_mean, listing
from insitu.placement.modes import Mode
from insitu.placement.workload import Shape, Workload
from insitu.records import Record, require
from insitu.reports.blocks import Facts, Note, Section
from insitu.sql.build import Sql
from insitu.sql.dialects import DUCKDB
from insitu.sql.frame import Frame
from insitu.sql.relation import Relation
from insitu.tables.dataset import Dataset
from insitu.tables.design import Design
from insitu.tables.read import read
from insitu.tables.spec import Missing, Names, Needs, Spec
from insitu.tables.summary import Summary

if TYPE_CHECKING:
    from insitu.algorithms.model_set import ModelSet
    from insitu.algorithms.validation import CrossValidation
    from insitu.placement.costs import Prices, Suggestion

R = TypeVar("R", bound=Record)


class Fit(Record, Generic[R], frozen=True):
    """All that fitting leaves behind."""

    design: Design
    run: Run
    result: R
    summary: Summary | None = None
    """What `update` adds new rows to."""


@dataclass_transform(eq_default=False)
class Model(Predictor, Generic[R]):
    """A subclass declares its parameters as annotated fields, and implements `_solve`, `_score` and `_report`."""

    name: ClassVar[str]
    """What the command line, SQL and REST call it."""
    title: ClassVar[str]
    needs: ClassVar[Needs]
    result_type: ClassVar[type]
    offers: ClassVar[frozenset[str]] = frozenset()
    """Which of `Wanted` it can give."""
    from_summary: ClassVar[bool] = False
    """Whether a `Summary` is all that it needs, so that it fits from one, updates, and validates in one pass."""
    codes_unseen_levels: ClassVar[bool] = False
    """Whether, in scoring, an unseen level gets the code after the last, and not NULL like a missing one."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)

    def __post_init__(self) -> None:
        self._fit: Fit[R] | None = None
        self._check_parameters()

    def _check_parameters(self) -> None:
        for name, parameter in parameters_of(type(self)).items():
            if getattr(self, name) is not parameter.default:
                setattr(self, name, parameter.checked(getattr(self, name)))

    @abstractmethod
    def _solve(self, data: Dataset) -> R:
        """Ask `data` for summaries, and do the mathematics."""

    @abstractmethod
    def _score(self, frame: Frame, wanted: Wanted) -> dict[str, Sql]:
        """The output columns. The frame's inputs are laid out as `Design.scoring_inputs` says."""

    @abstractmethod
    def _report(self) -> list[Section]: ...

    @property
    def _folds(self) -> int | None:
        """How many folds `_solve` wants the summary split into."""
        return None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> tuple[Self, Spec]:
        """A model and the arguments of `fit`, from the one flat mapping that SQL and REST give."""
        own, of_fit = parameters_of(cls), parameters_of(Spec)
        for name in options:
            if name not in own and name not in of_fit:
                raise ParameterError(
                    f"{cls.name} has no option {name!r}. {did_you_mean(name, [*own, *of_fit])}"
                )

        def checked(name: str, value: Any) -> Any:
            return of_fit[name].checked([value] if name in Spec.LISTS and isinstance(value, str) else value)

        spec = Spec(**{name: checked(name, value) for name, value in options.items() if name in of_fit})
        return cls(**{name: value for name, value in options.items() if name in own}), spec

    def get_params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in parameters_of(type(self))}

    @overload
    def fit(
        self,
        table: Any,
        target: str | None = ...,
        columns: Names | None = ...,
        *,
        exclude: Names = ...,
        categorical: Names = ...,
        missing: Missing = ...,
        weights: str | None = ...,
        by: None = ...,
        mode: Mode = ...,
    ) -> Self: ...

    @overload
    def fit(
        self,
        table: Any,
        target: str | None = ...,
        columns: Names | None = ...,
        *,
        exclude: Names = ...,
        categorical: Names = ...,
        missing: Missing = ...,
        weights: str | None = ...,
        by: Names,
        mode: Mode = ...,
    ) -> "ModelSet": ...

    def fit(
        self,
        table: Any,
        target: str | None = None,
        columns: Names | None = None,
        *,
        exclude: Names = (),
        categorical: Names = (),
        missing: Missing = "drop",
        weights: str | None = None,
        by: Names | None = None,
        mode: Mode = "auto",
    ) -> Predictor:
        """Fit on a table, a file, a data frame or a `Summary`. With `by`, fit one model per group."""
        return self.fit_spec(
            table, Spec.of(target, columns, exclude, categorical, missing, weights, by), mode
        )

    def fit_spec(self, table: Any, spec: Spec, mode: Mode = "auto") -> "Self | ModelSet":
        from insitu.algorithms.fitting import fit

        return fit(self, table, spec, mode)

    def suggest(
        self, table: Any, target: str | None = None, columns: Names | None = None, **options: Any
    ) -> "Suggestion":
        """What `fit` would take in each mode, and which is best. `options` are those of `fit`."""
        return self.suggest_spec(table, Spec.of(target, columns, **options))

    def suggest_spec(
        self, table: Any, spec: Spec, prices: "Prices | None" = None, allow_rows_out: bool = False
    ) -> "Suggestion":
        from insitu.placement.costs import Prices, suggest

        rows = read(table)
        spec = spec.resolved(rows)
        shape = Shape.of(rows, spec, self.needs, rows.engine.estimate_rows(rows.relation))
        allowed = allow_rows_out or rows.engine.allows_rows_out
        return suggest(rows, spec, shape, self._workload(shape), prices or Prices(), allowed)

    def _workload(self, shape: Shape) -> Workload:
        """How much work `_solve` is, for the choice of mode."""
        return Workload.of_moments(shape)

    def update(self, table: Any) -> Self:
        """Take in more rows, or a summary of them. The result equals a fit on all the rows."""
        from insitu.algorithms.fitting import update

        self._fit = update(self, table)
        return self

    def _solve_more(self, data: Dataset, earlier: Fit[R]) -> R:
        """For `update`, in models that are not `from_summary`: the result, given only the new rows."""
        raise ParameterError(f"{self.title} cannot be updated. Fit it again on all the rows.")

    @property
    def _scanned_design(self) -> Design:
        """The columns that `_solve_more` reads, which may include some that were constant so far."""
        return self.design_

    def cross_validate(
        self,
        table: Any,
        target: str | None = None,
        columns: Names | None = None,
        *,
        cv: int = 5,
        key: str | Sequence[str] | None = None,
        random_state: int = 0,
        mode: Mode = "auto",
        **options: Any,
    ) -> "CrossValidation":
        """Evaluate on each of `Table.folds` a model fitted on the rest. `options` are those of `fit`."""
        from insitu.algorithms.validation import cross_validate

        return cross_validate(self, table, Spec.of(target, columns, **options), cv, key, random_state, mode)

    def _held_out(self, summary: Summary) -> dict[str, Any]:
        """For models that are `from_summary`: what `evaluate` gives, as far as a summary can tell."""
        raise NotImplementedError

    @property
    def fit_(self) -> Fit[R]:
        if self._fit is None:
            raise ParameterError(f"This {type(self).__name__} has not been fitted. Call fit first.")
        return self._fit

    def with_fit(self, fit: Fit[R] | None) -> Self:
        """A copy with the same parameters."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _fit=fit)
        return twin

    def check_fit(self) -> Self:
        """Raise if the parts of a stored fit do not belong together."""
        frame = Frame(DUCKDB, Relation("stored"))
        self._outputs(Source(frame, None), Wanted())
        self._report()
        require(bool(self.design_.target) == bool(self.needs.target), "the target does not fit the algorithm")
        return self

    @property
    def design_(self) -> Design:
        return self.fit_.design

    @property
    def run_(self) -> Run:
        return self.fit_.run

    @property
    def result_(self) -> R:
        return self.fit_.result

    @property
    def feature_names_(self) -> list[str]:
        return [column.name for column in self.design_.columns]

    @property
    def left_out_(self) -> dict[str, str]:
        """The columns that were not used, and what each is."""
        return {column.name: column.reason for column in self.design_.left_out}

    def _outputs(self, source: Source, wanted: Wanted) -> dict[str, Sql]:
        if lacking := [name for name, asked in vars(wanted).items() if asked and name not in self.offers]:
            raise ParameterError(f"{self.title} does not give {listing(lacking)} with its predictions.")
        source.frame.inputs = self._scoring_inputs(source)
        return self._score(source.frame, wanted)

    def _scoring_inputs(self, source: Source) -> list[Sql]:
        dialect, design = source.frame.dialect, self.design_
        inputs = [number.sql(dialect, *source.locate(number)) for number in design.numbers]
        for category in design.categories:
            unseen = len(category.levels) if self.codes_unseen_levels else None
            inputs.append(category.sql(dialect, *source.locate(category), unseen))
        return inputs

    def to_dict(self) -> dict[str, Any]:
        return documents.wrap("model", self.fit_, algorithm=self.name, parameters=self.get_params())

    @property
    def heading(self) -> str:
        target = self.design_.target
        return f"{self.title} of {target.name}" if target else self.title

    def sections(self) -> list[Section]:
        return [run_facts(self.run_), *self._report(), *left_out_notes(self.design_)]

    def __repr__(self) -> str:
        defaults = parameters_of(type(self))
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def __str__(self) -> str:
        return super().__str__() if self._fit else repr(self)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._fit else None


def run_facts(run: Run) -> Facts:
    passes = f"{run.passes} pass{'es' * (run.passes != 1)}"
    moved = f", {run.bytes_out:,} bytes out" if run.bytes_out else ""
    how = f"{run.mode}, {passes}, {run.seconds:.2f} s{moved}"
    return Facts({"Rows used": run.rows_used, "Rows dropped": run.rows_dropped, "Run": how})


def left_out_notes(design: Design) -> list[Section]:
    reasons: dict[str, list[str]] = {}
    for column in design.left_out:
        reasons.setdefault(column.reason, []).append(column.name)
    notes: list[Section] = [Note(f"Left out ({why}): {listing(names)}.") for why, names in reasons.items()]
    if design.imputes:
        notes.append(Note("Missing numbers are replaced by their mean, and missing levels by the commonest."))
    return notes
