"""What models that predict a class have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu.algorithms.metrics import Classification, Metrics, confusion_metrics, metric_sections
from insitu.algorithms.model import Model, R
from insitu.algorithms.predictor import Wanted
from insitu.arrays import Floats
from insitu.errors import DataError
from insitu.reports.blocks import Section
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.tables.design import Category


class Classifier(Model[R]):
    offers = frozenset({"probabilities"})

    @abstractmethod
    def _classify(self, frame: Frame) -> tuple[Sql, Sequence[Sql]]:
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
        return Classification()

    def _training_sections(self, confusion: Floats) -> list[Section]:
        """Accuracy beside the majority's, and each class's recall, from the weights at `[actual, predicted]`."""
        return metric_sections(confusion_metrics(self.design_.classes.labels, confusion), " (training rows)")


def check_has_two_classes(classes: Category, title: str) -> None:
    if len(classes.levels) < 2:
        found = f"is always {classes.labels[0]!r}" if classes.levels else "is missing in every row"
        raise DataError(f"{title} needs at least two classes, but the target {classes.name!r} {found}.")
