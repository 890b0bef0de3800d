"""What every registered algorithm promises, on every engine and in every mode."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

import insitu
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from tests.support.compare import assert_close, assert_same_model

# Settings that keep a fit short, or take chance out of it. An algorithm that needs none joins as it is.
SETTINGS = {
    "pca": {"n_components": 2},
    "svd": {"n_components": 2},
    "kmeans": {"n_clusters": 3, "init": [[-1, 0, 0], [1, 2, 1], [0, -2, -1]]},
    "tree": {"max_depth": 3},
}


@cache
def rows(count=240):
    random = np.random.default_rng(5)
    a, b, c = random.normal(size=(3, count)) * [[1], [2], [0.5]]
    colour = random.choice(["red", "green", "blue"], count)
    amount = 2 * a - b + (colour == "red") + random.normal(size=count)
    return pa.table(
        {
            "a": a,
            "b": pa.array(b, mask=random.random(count) < 0.04),
            "c": np.where(random.random(count) < 0.02, np.nan, c),
            "colour": pa.array(colour, mask=random.random(count) < 0.03),
            "amount": amount,
            "label": np.where(amount + 2 * random.normal(size=count) > 0, "high", "low"),
            "copies": random.integers(0, 4, count),
            "shop": random.choice(["north", "south"], count),
        }
    )


class Algorithm:
    def __init__(self, name):
        self.name, self.type = name, algorithm_named(name)
        needs = self.type.needs
        self.target = {"number": "amount", "class": "label", None: None}[needs.target]
        self.columns = ["a", "b", "c", *(["colour"] if needs.categories else [])]
        self.outputs = {name: True for name in ("probabilities", "errors") if name in self.type.offers}

    def fit(self, place, table, **options):
        return place.fit(
            self.type(**SETTINGS.get(self.name, {})), table, self.target, self.columns, **options
        )


@pytest.fixture(scope="module", params=list(ALGORITHMS))
def algorithm(request):
    return Algorithm(request.param)


@pytest.fixture(scope="module")
def table(place):
    return place.load(rows())


_references = {}


@pytest.fixture
def reference(algorithm, duck):
    if algorithm.name not in _references:
        _references[algorithm.name] = algorithm.fit(duck, rows())
    return _references[algorithm.name]


def test_every_place_gives_the_same_model_whatever_the_row_order(algorithm, place, reference):
    model = algorithm.fit(place, rows()[::-1])
    assert_same_model(model, reference)
    assert (model.run_.rows_used, model.run_.rows_dropped) == (
        reference.run_.rows_used,
        reference.run_.rows_dropped,
    )
    assert model.run_.rows_used + model.run_.rows_dropped == len(rows())
    assert model.run_.mode == ("local" if place.dialect == "duckdb" else place.mode)
    assert (model.run_.bytes_out > 0) == (place.dialect != "duckdb")


def test_every_place_scores_alike(algorithm, place, table, reference, duck):
    awkward = {
        "a": [0.5, None, np.inf, 0.5],
        "b": [1.0] * 4,
        "c": [0.0] * 4,
        "colour": ["red", "red", "red", "new"],
    }
    scored = pa.concat_tables([rows().select(list(awkward)), pa.table(awkward)])
    outputs = place.predict(reference, scored, **algorithm.outputs)
    assert_close(outputs, duck.predict(reference, scored, **algorithm.outputs))
    assert all(values[-1] is not None for values in outputs.values()), "an unseen level is scored"
    assert_close(reference.evaluate(table), reference.evaluate(rows()))


def test_the_scoring_query_stands_alone(algorithm, place, table, reference):
    query = reference.to_sql(place.dialect, table.relation.table.name, **algorithm.outputs)
    alone, predicted = place.database.sql(query), reference.predict(table, **algorithm.outputs)
    assert alone.columns == predicted.columns
    assert_close(*(result.to_arrow().sort_by("a").to_pydict() for result in (alone, predicted)), 1e-12)


def test_a_weight_is_a_number_of_copies(algorithm, place, table, duck):
    repeated = rows().take(np.repeat(np.arange(len(rows())), rows()["copies"])).drop_columns("copies")
    weighted = algorithm.fit(place, table, weights="copies")
    assert_same_model(weighted, algorithm.fit(duck, repeated))
    uncounted = ("rows", "rows_skipped")
    measures = [
        {k: v for k, v in weighted.evaluate(t).items() if k not in uncounted} for t in (table, repeated)
    ]
    assert_close(*measures)


def test_each_group_gets_the_model_of_its_rows(algorithm, place, table, duck):
    models = algorithm.fit(place, table, by="shop")
    assert list(models) == ["north", "south"]
    together = place.predict(models, rows(), **algorithm.outputs)
    for shop, model in models.items():
        own = np.flatnonzero(np.array(rows()["shop"]) == shop)
        alone = algorithm.fit(duck, rows().take(own))
        assert_same_model(model, alone)
        picked = {name: [values[i] for i in own] for name, values in together.items()}
        assert_close(picked, duck.predict(alone, rows().take(own), **algorithm.outputs))


def test_a_table_without_rows_is_refused(algorithm, place, table):
    with pytest.raises(insitu.InsituError, match=r"no rows|empty"):
        algorithm.fit(place, table.where("a > 1000"))


@pytest.mark.parametrize("by", [None, "shop"])
def test_a_saved_model_comes_back_whole(algorithm, duck, tmp_path, by):
    model = algorithm.fit(duck, rows(), by=by)
    model.save(tmp_path / "model.json")
    loaded = insitu.load(tmp_path / "model.json")
    assert loaded.to_dict() == model.to_dict()
    assert str(loaded) == str(model)
    assert loaded.to_sql("postgres") == model.to_sql("postgres")
    assert_close(loaded.evaluate(rows()), model.evaluate(rows()))


def test_the_memory_budget_does_not_change_the_model(algorithm, reference):
    table = insitu.connect(memory_budget=0).read(rows())
    model = algorithm.type(**SETTINGS.get(algorithm.name, {})).fit(table, algorithm.target, algorithm.columns)
    assert_same_model(model, reference)


def test_names_and_values_stay_text_in_the_report(algorithm):
    script = "<script>alert(1)</script>"
    hostile = rows().rename_columns({"a": script}).to_pydict()
    hostile["colour"] = [colour and colour + script for colour in hostile["colour"]]
    hostile["label"] = [label + script for label in hostile["label"]]
    columns = [script, *algorithm.columns[1:]]
    html = (
        algorithm.type(**SETTINGS.get(algorithm.name, {})).fit(hostile, algorithm.target, columns).to_html()
    )
    assert "<svg" in html
    assert "&lt;script&gt;" in html
    assert "<script" not in html


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [insitu.LogisticRegression(), insitu.DecisionTree(max_depth=2)], ids=repr)
def test_a_classifiers_measures_are_those_of_scikit_learn(place, model, classes):
    random = np.random.default_rng(classes)
    x, w = random.normal(size=(2, 300)).round(1), random.integers(1, 4, 300)
    y = np.digitize(x[0] + random.normal(size=300), [0, 1][: classes - 1])
    frame = pd.DataFrame({"a": x[0], "b": x[1], "y": y, "w": w})
    fitted = model.with_fit(None).fit(frame, "y", ["a", "b"])
    chances = fitted.predict(frame, [], probabilities=True).to_pandas().to_numpy()[:, 1:]
    unlabelled = frame[:5].assign(y=None)
    found = fitted.evaluate(place.load(pd.concat([frame, unlabelled]).astype({"y": "Int64"})), weights="w")
    scores = chances[:, 1] if classes == 2 else chances
    assert (found["rows"], found["rows_skipped"]) == (300, 5)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, scores, sample_weight=w, multi_class="ovr"))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, chances, sample_weight=w))
    assert found["confusion"] == metrics.confusion_matrix(y, chances.argmax(axis=1), sample_weight=w).tolist()
