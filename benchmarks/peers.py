"""What an analyst would do without insitu: export the table, and use scikit-learn or pandas."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import cluster, decomposition, linear_model, metrics, naive_bayes, preprocessing, tree

from benchmarks.data import Stored


@dataclass
class Job:
    """An algorithm's options in insitu, and its counterpart."""

    theirs: Any
    target: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    takes_codes: bool = False
    most_values: int | None = None
    """A peer that would lack the time or memory is fitted on only this many values, which flatters it."""

    def columns(self, stored: Stored) -> list[str]:
        schema = stored.table.schema
        return [n for n in schema if n not in ("y", "label") and (self.target or schema[n] != "text")]

    def exported(self, stored: Stored, columns: Sequence[str]) -> tuple[Any, Any]:
        frame = stored.frame([*columns, *([self.target] if self.target else [])]).drop_nulls()
        words = [name for name, kind in frame.schema.items() if not kind.is_numeric()]
        x = frame.select(name for name in columns if name not in words).to_numpy()
        if words and self.takes_codes:
            x = np.hstack([x, preprocessing.OrdinalEncoder().fit_transform(frame.select(words))])
        elif words:
            dummies = preprocessing.OneHotEncoder(drop="first").fit_transform(frame.select(words))
            x = sparse.hstack([preprocessing.scale(x), dummies], format="csr")
        return x, self.target and frame[self.target].to_numpy()

    def fit(self, stored: Stored, columns: Sequence[str]) -> None:
        x, y = self.exported(stored, columns)
        rows = self.most_values and self.most_values // len(columns)
        self.theirs.fit(x[:rows], None if y is None else y[:rows])

    def predict(self, stored: Stored, columns: Sequence[str]) -> Any:
        method = getattr(self.theirs, "predict", None) or self.theirs.transform
        return method(self.exported(stored, columns)[0])

    def evaluate(self, stored: Stored, columns: Sequence[str]) -> Any:
        (x, y), model = self.exported(stored, columns), self.theirs
        if hasattr(model, "predict_proba"):
            chances = model.predict_proba(x)
            confusion = metrics.confusion_matrix(y, chances.argmax(axis=1))
            return confusion, metrics.log_loss(y, chances), metrics.roc_auc_score(y, chances[:, 1])
        if hasattr(model, "inverse_transform"):
            errors = model.inverse_transform(model.transform(x))
            errors -= x
            return np.vdot(errors, errors)
        return model.score(x, y)


def jobs() -> dict[str, Job]:
    return {
        "linear": Job(linear_model.LinearRegression(), "y"),
        "logistic": Job(linear_model.LogisticRegression(max_iter=1_000), "label", {"alpha": 1e-4}),
        "pca": Job(decomposition.PCA(2), options={"n_components": 2}),
        "svd": Job(decomposition.TruncatedSVD(2), options={"n_components": 2}, most_values=100_000_000),
        "kmeans": Job(cluster.KMeans(8), options={"n_clusters": 8}),
        "naive-bayes": Job(naive_bayes.GaussianNB(), "label", takes_codes=True),
        "tree": Job(
            tree.DecisionTreeClassifier(max_depth=4),
            "label",
            {"method": "cart", "max_depth": 4},
            True,
            25_000_000,
        ),
        "ssvs": Job(linear_model.LassoCV(cv=3, alphas=10), "y"),
    }


def describe(stored: Stored) -> Any:
    return stored.frame(stored.table.columns).to_pandas().describe(include="all")


def combination_counts(stored: Stored, columns: Sequence[str]) -> Any:
    """The counts of `MATE BY`, without its entropies. A number is a condition by its sign."""
    frame = stored.frame([*columns, "label"])
    signs = (pl.col(name) > 0 for name in columns if frame.schema[name].is_numeric())
    rows = frame.with_columns(signs).to_pandas()
    chosen = (some for size in range(len(columns)) for some in combinations(columns, size + 1))
    return [rows.groupby([*some, "label"]).size() for some in chosen]
