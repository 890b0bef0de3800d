"""PCA, linear regression and naive Bayes: the one-summary models."""

from dataclasses import replace

import numpy as np
from sklearn import decomposition, linear_model, naive_bayes

import insitu
from benchmarks.data import Stored, in_duckdb, in_postgres, inputs, standard
from benchmarks.harness import Bench, Peer


def on_duckdb(bench: Bench) -> None:
    for rows, width in ((bench.rows(5_000_000), 20), (bench.rows(1_000_000), 100)):
        title = f"DuckDB {rows:,} x {width}"
        if any(bench.wants(f"{title}, {job}") for job in ("PCA", "linear", "naive Bayes")):
            stored = in_duckdb(standard(rows, width))
            _pca(bench, title, stored, width, 2.5)
            _linear(bench, title, stored, width, 8, 2.5)
            _naive_bayes(bench, title, stored, width, 3)


def on_postgres(bench: Bench) -> None:
    for rows, width, faster, slower in (
        (bench.rows(1_000_000), 20, 4, 18),
        (bench.rows(200_000), 100, None, None),
    ):
        title = f"PostgreSQL {rows:,} x {width}"
        kinds = ("with routines", "plain SQL", "view with routines", "view, plain SQL")
        if not any(bench.wants(f"{title}, {kind}, {job}") for kind in kinds for job in ("PCA", "linear")):
            continue
        with in_postgres(standard(rows, width)) as (routines, plain):
            _pca(bench, f"{title}, with routines", routines, width, faster)
            _linear(bench, f"{title}, with routines", routines, width, faster, faster)
            _pca(bench, f"{title}, plain SQL", plain, width, None, slower)
            _linear(bench, f"{title}, plain SQL", plain, width, None, None, slower)
            if width == 20:
                routines.database.engine.fetch("CREATE VIEW v AS SELECT * FROM t WHERE y < 1e9")
                _pca(bench, f"{title}, view with routines", replace(routines, name="v"), width, None)
                _pca(bench, f"{title}, view, plain SQL", replace(plain, name="v"), width, None)


def _pca(
    bench: Bench, title: str, stored: Stored, width: int, faster: float | None, slower: float | None = None
) -> None:
    x = inputs(width)
    bench.race(
        f"{title}, PCA",
        lambda: insitu.PCA(5).fit(stored.table, columns=x),
        Peer(
            "export + scikit-learn",
            lambda: decomposition.PCA(5).fit(stored.export(x)),
            faster,
            agrees=lambda a, b: np.allclose(a.components_, b.components_),
        ),
        stored.floor(x, slower),
    )


def _linear(
    bench: Bench,
    title: str,
    stored: Stored,
    width: int,
    exact: float | None,
    ridge: float | None,
    slower: float | None = None,
) -> None:
    x = inputs(width)

    def peer(model: object, required: float | None) -> Peer:
        return Peer(
            f"export + {type(model).__name__}",
            lambda: model.fit(*stored.export(x, "y")),
            required,
            agrees=lambda a, b: np.allclose(a.coef_, b.coef_, atol=1e-4),
        )

    bench.race(
        f"{title}, linear",
        lambda: insitu.LinearRegression().fit(stored.table, "y", x),
        peer(linear_model.LinearRegression(), exact),
        peer(linear_model.Ridge(1e-6), ridge),
        stored.floor([*x, "y"], slower),
    )


def _naive_bayes(bench: Bench, title: str, stored: Stored, width: int, faster: float) -> None:
    x = inputs(width)
    bench.race(
        f"{title}, naive Bayes",
        lambda: insitu.NaiveBayes().fit(stored.table, "label", x),
        Peer(
            "export + GaussianNB",
            lambda: naive_bayes.GaussianNB().fit(*stored.export(x, "label")),
            faster,
            agrees=lambda a, b: np.allclose(a.var_, b.var_),
        ),
        stored.floor([*x, "label"]),
    )
