"""What models that predict a number by one linear form have in common."""

from typing import Any, ClassVar, TypeVar

import numpy as np

from insitu.algorithms.matrix import Matrix
from insitu.algorithms.metrics import Metrics, Regression
from insitu.algorithms.model import Model
from insitu.algorithms.predictor import Wanted
from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.terms import Forms
from insitu.tables.spec import Needs
from insitu.tables.summary import Summary


class Line(Record, frozen=True):
    """y = intercept + coef @ x. `form` is the same, about the means, where it is more accurate."""

    features: tuple[str, ...]
    coef: Floats
    intercept: float
    form: Forms

    def __post_init__(self) -> None:
        require(self.coef.shape == (len(self.features),), "each feature needs one coefficient")

    @classmethod
    def through_the_means(cls, matrix: Matrix, coef: Floats) -> "Line":
        """The line with these slopes that fits best; through zero, if the matrix has no intercept."""
        if not matrix.intercept:
            return cls(tuple(matrix.names), coef, 0.0, matrix.forms(coef[None]))
        origin, offset = matrix.moments.origin, matrix.moments.offset
        intercept = (origin[-1] - coef @ origin[:-1]) + (offset[-1] - coef @ offset[:-1])
        return cls(
            tuple(matrix.names), coef, float(intercept), matrix.forms(coef[None], origin[-1:] + offset[-1:])
        )


class HasLine(Record, frozen=True):
    line: Line


L = TypeVar("L", bound=HasLine)


class Regressor(Model[L]):
    needs: ClassVar[Needs] = Needs(target="number")
    from_summary = True
    codes_unseen_levels = True

    @property
    def feature_names_(self) -> list[str]:
        return list(self.result_.line.features)

    @property
    def coef_(self) -> Floats:
        return self.result_.line.coef

    @property
    def intercept_(self) -> float:
        return self.result_.line.intercept

    def _score(self, frame: Frame, wanted: Wanted) -> dict[str, Sql]:
        return {"prediction": frame.dialect.finite(frame.let(self.result_.line.form.sql(frame)[0]))}

    @property
    def _metrics(self) -> Metrics:
        return Regression()

    def _held_out(self, summary: Summary) -> dict[str, Any]:
        # The prediction comes first, and the target is the summary's last number.
        pair = summary.through(self.design_, self.result_.line.form).take([0, -1])
        sign = np.array([-1.0, 1.0])
        residual = sign @ pair.scatter @ sign + pair.n * (sign @ pair.mean) ** 2
        return Regression.of(float(pair.n), float(residual), float(pair.scatter[1, 1]))
