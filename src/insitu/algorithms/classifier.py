"""What models that predict a class have in common."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta

from insitu.algorithms.confusion import Classification, confusion_metrics
from insitu.algorithms.metrics import Metrics, metric_sections
from insitu.algorithms.model import Model, R
from insitu.algorithms.parameters import doc
from insitu.algorithms.predictor import Wanted
from insitu.arrays import Floats
from insitu.errors import DataError, ParameterError, did_you_mean
from insitu.reports.blocks import Section
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.tables.design import Category, as_kind, label

ClassWeight: TypeAlias = Annotated[
    Literal["balanced"] | dict[str, Annotated[float, Meta(ge=1e-50, le=1e50)]] | None,
    doc("How much each class's rows count: 'balanced', or a weight per class, such as {\"yes\": 5}."),
]


class Classifier(Model[R]):
    offers = frozenset({"probabilities"})

    def _check_parameters(self) -> None:
        if isinstance(given := vars(self).get("class_weight"), dict):
            # Keys become text, as they must in JSON.
            vars(self)["class_weight"] = {label(np.asarray(key).item()): w for key, w in given.items()}
        super()._check_parameters()

    @abstractmethod
    def _classify(self, frame: Frame) -> tuple[Sql, Iterable[Sql]]:
        """The predicted class's code, and each class's probability."""

    @property
    def classes_(self) -> np.ndarray[Any, Any]:
        return np.array(self.design_.classes.levels)

    def _score(self, frame: Frame, wanted: Wanted) -> dict[str, Sql]:
        classes, (code, chances) = self.design_.classes, self._classify(frame)
        outputs = {
            "prediction": frame.dialect.pick(code, [frame.dialect.literal(level) for level in classes.levels])
        }
        if wanted.probabilities:
            outputs |= {
                f"probability_{name}": chance for name, chance in zip(classes.labels, chances, strict=True)
            }
        return outputs

    @property
    def _metrics(self) -> Metrics:
        return Classification(self._has_few_scores)

    @property
    def _has_few_scores(self) -> bool:
        """Whether many rows get the very same probabilities, so that it pays to group them before ranking."""
        return not self.design_.numbers

    def _training_sections(self, confusion: Floats) -> list[Section]:
        """Accuracy beside the majority's, and each class's recall, from the weights at `[actual, predicted]`."""
        return metric_sections(confusion_metrics(self.design_.classes.labels, confusion), " (training rows)")


def class_weights(given: ClassWeight, classes: Category, totals: Floats) -> Floats | None:
    """A factor per class, if any. 'balanced' gives the classes, which have these total weights, equal shares."""
    if not isinstance(given, dict):
        return None if given is None else totals.sum() / (len(totals) * totals)
    factors = np.ones(len(totals))
    for name, weight in given.items():
        if (code := classes.codes_of([as_kind(name, classes.kind)])[0]) < 0:
            raise ParameterError(
                f"class_weight names no class {name!r}. {did_you_mean(name, classes.labels)}"
            )
        factors[code] = weight
    return factors


def check_has_two_classes(classes: Category, title: str) -> None:
    if len(classes.levels) < 2:
        found = f"is always {classes.labels[0]!r}" if classes.levels else "is missing in every row"
        raise DataError(f"{title} needs at least two classes, but the target {classes.name!r} {found}.")
