"""What the user asked to fit, and what the algorithm can take."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from insitu.errors import ColumnError, ParameterError
from insitu.records import Record
from insitu.tables.table import Table

Names: TypeAlias = str | Iterable[str]
Missing: TypeAlias = Literal["drop", "mean"]


class Spec(Record, frozen=True):
    """The arguments of `fit` that choose rows and columns. Every interface offers them from here."""

    LISTS: ClassVar = ("columns", "exclude", "categorical", "by")

    target: Annotated[str | None, Meta(description="The column to predict.")] = None
    columns: Annotated[tuple[str, ...] | None, Meta(description="The columns to use; by default, all.")] = (
        None
    )
    exclude: Annotated[tuple[str, ...], Meta(description="Columns to leave out.")] = ()
    categorical: Annotated[tuple[str, ...], Meta(description="Columns to treat as categories.")] = ()
    missing: Annotated[Missing, Meta(description="Drop incomplete rows, or impute the mean.")] = "drop"
    weights: Annotated[str | None, Meta(description="A column that counts the copies of each row.")] = None
    by: Annotated[tuple[str, ...], Meta(description="Fit one model per value of these columns.")] = ()

    @classmethod
    def of(
        cls,
        target: str | None = None,
        columns: Names | None = None,
        exclude: Names = (),
        categorical: Names = (),
        missing: Missing = "drop",
        weights: str | None = None,
        by: Names | None = None,
    ) -> Self:
        if missing not in ("drop", "mean"):
            raise ParameterError(f"missing must be 'drop' or 'mean', not {missing!r}.")
        for role, name in (("target", target), ("weights", weights)):
            if not isinstance(name, str | None):
                raise ParameterError(
                    f"{role} must be the name of a column of the table, not a {type(name).__name__}."
                )
        chosen = None if columns is None else names(columns)
        return cls(target, chosen, names(exclude), names(categorical), missing, weights, names(by or ()))

    def resolved(self, table: Table) -> Self:
        """With every name spelled as the table spells it."""

        def each(given: tuple[str, ...]) -> tuple[str, ...]:
            return names(table.column(name) for name in given)

        spec = replace(
            self,
            target=None if self.target is None else table.column(self.target),
            columns=None if self.columns is None else each(self.columns),
            exclude=each(self.exclude),
            categorical=each(self.categorical),
            weights=None if self.weights is None else table.column(self.weights),
            by=each(self.by),
        )
        if spec.target in (*(spec.columns or ()), *spec.by) or (spec.target and spec.target == spec.weights):
            raise ColumnError(
                f"{spec.target!r} is the target, so it cannot also be an input, a weight or a group."
            )
        return spec

    def candidates(self, available: Iterable[str]) -> list[str]:
        skipped = {self.target, self.weights, *self.by} if self.columns is None else set()
        skipped.update(self.exclude)
        return [name for name in (available if self.columns is None else self.columns) if name not in skipped]


@dataclass(frozen=True)
class Needs:
    """What an algorithm can take."""

    target: Literal["number", "class"] | None = None
    categories: bool = True
    most_levels: int = 1_000
    """A category with more levels than this is used only if it is asked for by name."""
    complete_rows: bool = True
    """Whether rows with missing values must be dropped or imputed."""


def split_names(text: str) -> list[str]:
    """A list with commas, from a command line or a form."""
    return [name for part in text.split(",") if (name := part.strip())]


def names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))
