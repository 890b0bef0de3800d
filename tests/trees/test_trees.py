"""What a tree promises on awkward data, on every engine."""

import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import insitu
from insitu import DecisionTree
from insitu.algorithms.tree import sources
from insitu.errors import ColumnError, ParameterError
from tests.support.compare import assert_same_model

METHODS = ["c45", "mate", "sliq", "cart"]
LEVELS = ["y2", "O'Hare", "a\\b", "NULL", ""]


def mixed(seed, n, levels=LEVELS):
    random = np.random.default_rng(seed)
    x, real, whole = random.normal(size=n), random.integers(20, size=n) / 20, random.integers(40, size=n)
    g, flag = random.integers(len(levels), size=n), random.random(n) < 0.5
    y = np.digitize(x + 3 * real + whole / 15 + g % 3 + flag + random.normal(size=n) / 3, [3.6, 4.9])
    x[random.random(n) < 0.06] = random.choice([np.nan, np.inf, -np.inf])
    x[:3] = np.nan, np.inf, -np.inf
    columns = {
        "x": x,
        'a."b': real.astype(np.float32),
        "order": whole,
        "g": np.array(levels)[g],
        "user": flag,
    }
    columns["third"] = [Decimal(int(k)) / 3 for k in y + random.integers(4, size=n)]
    columns["third"] = pa.array([round(d, 20) for d in columns["third"]], pa.decimal128(30, 20))
    return pa.table(
        {k: v if k == "third" else pa.array(v, mask=random.random(n) < 0.05) for k, v in columns.items()}
        | {"y": y}
    )


@pytest.fixture(scope="module")
def fitted():
    return {method: DecisionTree(method, 5, 12, 30).fit(mixed(0, 700), "y") for method in METHODS}


@pytest.mark.parametrize("method", METHODS)
def test_every_row_meets_one_rule_whose_class_is_the_prediction(place, fitted, method):
    model, rows = fitted[method], mixed(1, 300, [*LEVELS, "unseen"])
    rules, table = model.rules(place.dialect), place.load(rows.append_column("n", pa.array(range(300))))
    tests = ", ".join(
        f"CASE WHEN {rule['condition']} THEN 1 ELSE 0 END AS r{i}" for i, rule in enumerate(rules)
    )
    met = np.array(table.engine.fetch(f"SELECT {tests} FROM {table.relation.table.name} ORDER BY n"))
    scored = model.predict(table, keep="n", explain=True).to_arrow().sort_by("n").to_pydict()
    assert len(rules) > 5
    assert (met.sum(axis=1) == 1).all()
    fired = [model.rules_[i] for i in [*met.argmax(axis=1)][:40]]
    assert scored["rule"] == (met.argmax(axis=1) + 1).tolist()
    assert scored["prediction"] == [rules[i]["class"] for i in met.argmax(axis=1)]
    assert scored["condition"][:40] == [rule["condition"] for rule in fired]


@pytest.mark.parametrize("method", METHODS)
def test_support_and_confidence_are_those_of_the_condition(fitted, method):
    table = insitu.read(mixed(0, 700))
    for rule in fitted[method].rules_:
        matched = table.where(rule["condition"])
        assert matched.count() == rule["support"] >= 12
        assert matched.where(f"y = {rule['class']}").count() / rule["support"] == pytest.approx(
            rule["confidence"]
        )


@pytest.mark.parametrize("method", ["c45", "sliq"])
def test_every_place_grows_the_same_tree(place, fitted, method):
    assert_same_model(place.fit(DecisionTree(method, 5, 12, 30), mixed(0, 700)[::-1], "y"), fitted[method])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_bins", [20, None])
def test_passes_lists_and_batches_agree(monkeypatch, duck, method, max_bins):
    rows = mixed(2, 1500).append_column("w", pa.array(np.random.default_rng(0).integers(1, 9, 1500) / 7))
    for options in ({"exclude": "w"}, {"weights": "w"}):
        model = DecisionTree(
            method, max_bins=max_bins, class_weight="balanced" if "weights" in options else None
        )
        in_lists = model.with_fit(None).fit(rows, "y", **options)
        table = insitu.connect(memory_budget=0).read(rows)
        assert_same_model(model.fit(table, "y", **options), in_lists)
    monkeypatch.setattr(sources, "CELLS_A_PASS", 2_000)
    assert_same_model(model.fit(table, "y", weights="w"), in_lists)


def test_one_pass_a_level():
    model = DecisionTree("cart", 6).fit(insitu.connect(memory_budget=0).read(mixed(0, 700)), "y")
    assert (model.depth_, model.run_.passes) == (6, 2 + 6)


def test_tests_on_one_column_are_merged():
    rows = {"x": range(40), "y": [i // 10 for i in range(40)]}
    conditions = [rule["condition"] for rule in DecisionTree().fit(rows, "y").rules_]
    assert conditions == ["(x <= 9 OR x IS NULL)", "x > 9 AND x <= 19", "x > 19 AND x <= 29", "x > 29"]


@pytest.mark.parametrize("method", ["c45", "mate", "cart"])
def test_missing_values_follow_a_learned_branch(place, method):
    for labels in ("AABBB", "BBAAB", "AAAAB"):
        rows = {"x": [1, 2, 8, 9, None, None], "y": [*labels, "B"]}
        model = place.fit(DecisionTree(method), rows, "y")
        assert place.predict(model, {"x": [None, 1.0, np.nan]})["prediction"] == ["B", labels[0], "B"]
    model = DecisionTree(method).fit({"x": [1, 2, 8, 9, None], "y": list("AABBB")}, "y")
    assert place.predict(model, {"x": pa.array([None], pa.int64())})["prediction"] == ["B"]


@pytest.mark.parametrize("method", ["c45", "mate"])
def test_a_level_whose_nodes_are_mostly_finished_is_still_counted(place, method):
    rows = (
        insitu.example()
        .to_arrow()
        .select(["area_m2", "rooms", "district", "age_years", "garden", "sold_fast"])
    )
    assert_same_model(
        place.fit(DecisionTree(method), rows, "sold_fast"), DecisionTree(method).fit(rows, "sold_fast")
    )


def test_an_unseen_level_is_scored_from_the_other_columns(place):
    rows = {"g": ["red"] * 12 + ["blue"] * 8, "x": [0, 1] * 10, "y": ["a", "b"] * 6 + ["c"] * 8}
    model = place.fit(DecisionTree(), rows, "y")
    assert place.predict(model, {"g": ["green", "green", "blue"], "x": [0, 1, 0]})["prediction"] == list(
        "abc"
    )


def test_awkward_levels_stay_distinct(place):
    rows = {"g": [*LEVELS, None] * 2, "gy2": [0] * 12, "g_y2": [1] * 12, "y": list("abcdef") * 2}
    assert place.predict(place.fit(DecisionTree(), rows, "y"), rows)["prediction"] == rows["y"]


@pytest.mark.parametrize(
    "pair",
    [
        pa.array([20180131, 20180132], pa.int32()),
        pa.array([0.1, 0.2], pa.float32()),
        pa.array([1.0, np.nextafter(1, 2)]),
        pa.array([1e-200, 2e-200]),
        pa.array([-1.7e308, 1.7e308]),
        pa.array([Decimal("1000000000000.000500"), Decimal("1000000000000.001500")], pa.decimal128(30, 6)),
    ],
    ids=str,
)
def test_close_and_extreme_values_separate(place, pair):
    table = place.load({"x": pair.take([0, 0, 1, 1]), "y": list("AABB")})
    for method in ("c45", "cart"):
        model = place.fit(DecisionTree(method), table, "y")
        assert model.evaluate(table)["accuracy"] == 1
        assert [table.where(rule["condition"]).count() for rule in model.rules(place.dialect)] == [2, 2]


def test_an_offset_changes_nothing():
    x = np.random.default_rng(0).integers(100_000, size=20_000).astype(float)
    y = x // 25_000 % 2
    for offset in (0, 1e12):
        model = DecisionTree().fit({"x": x + offset, "y": y}, "y")
        assert model.n_leaves_ <= 7, "four ranges, and at most a bin that straddles each border"
        assert model.evaluate({"x": x + offset, "y": y})["accuracy"] > 0.99


def test_targets(place):
    model = place.fit(DecisionTree("mate"), {"x": [1, 2, 3, 2], "y": [None, "a", "b", "a"]}, "y")
    assert (model.run_.rows_used, model.run_.rows_dropped, model.n_leaves_) == (3, 1, 2)
    with pytest.raises(insitu.InsituError, match="missing in every row"):
        place.fit(DecisionTree(), {"x": [1, 2], "y": pa.array([None, None], pa.string())}, "y")
    with pytest.raises(ColumnError, match="looks continuous"):
        place.fit(DecisionTree(), {"x": range(50), "y": np.arange(50) / 7}, "y")


def test_groups_with_one_level_or_one_class(place):
    rows = pa.table(
        {
            "shop": ["n"] * 8 + ["s"] * 8 + ["w"] * 4,
            "g": ["red", "blue"] * 4 + ["red"] * 12,
            "x": [1, 1, 2, 2] * 5,
            "y": list("abababab" + "bbccbbcc" + "aaaa"),
        }
    )
    models = place.fit(DecisionTree(), rows, "y", by="shop")
    assert [model.n_leaves_ for model in models.values()] == [2, 2, 1]
    for shop, model in models.items():
        assert_same_model(
            model, DecisionTree().fit(insitu.read(rows).where(f"shop = '{shop}'"), "y", exclude="shop")
        )
    assert place.predict(models, rows)["prediction"] == rows["y"].to_pylist()


@pytest.fixture(scope="module")
def large_trees():
    """2,000 leaves in one chain, in a bush, and under one node."""
    x, random = np.arange(2_000), np.random.default_rng(0)
    bush = {"x": np.arange(4_200), "y": random.integers(2, size=4_200)}
    tables = {"x": x, "y": x % 2}, bush, {"x": np.repeat(x, 2).astype(str), "y": np.repeat(x % 7, 2)}
    return [
        (DecisionTree(m, None, 1, None).fit(t, "y"), t)
        for m, t in zip(("cart", "cart", "mate"), tables, strict=True)
    ]


@pytest.mark.parametrize("shape", range(3))
def test_a_tree_of_2000_leaves_scores(place, large_trees, shape):
    if place.name in ("duckdb-sql", "postgres-cloud", "routines", "routines-local"):
        pytest.skip("scoring does not depend on the mode")
    model, rows = large_trees[shape]
    assert model.n_leaves_ >= 2_000
    scored = place.predict(model, rows, probabilities=True, explain=True)
    assert scored["prediction"] == rows["y"].tolist()
    assert scored["probability_1"] == (rows["y"] == 1).tolist()
    assert len(str(model).splitlines()) < 200


@pytest.mark.parametrize("method", ["c45", "cart"])
def test_hundreds_of_classes_and_thousands_of_levels(method):
    level = np.arange(30_000) % 3_000
    rows = {"g": level.astype(str), "noise": np.random.default_rng(0).random(30_000), "y": level % 200}
    model = DecisionTree(method, 12).fit(insitu.connect(memory_budget=0).read(rows), "y")
    assert_same_model(model, DecisionTree(method, 12).fit(rows, "y"))
    assert model.feature_importances_[0] == 1
    assert all(rule["confidence"] == 1 for rule in model.rules_ if method == "c45")


def test_default_leaves_hold_one_row_in_10000():
    random = np.random.default_rng(0)
    rows = {"x": random.random(2_000), "y": random.integers(2, size=2_000), "n": np.full(2_000, 1_500_000)}
    small, huge = (DecisionTree("cart", max_bins=None).fit(rows, "y", ["x"], weights=w) for w in (None, "n"))
    assert min(rule["support"] for rule in small.rules_) == 2
    assert sum(rule["support"] for rule in huge.rules_) == 3_000_000_000
    many = {"x": random.random(200_000), "z": random.random(200_000), "y": random.integers(2, size=200_000)}
    assert min(rule["support"] for rule in DecisionTree("cart").fit(many, "y").rules_) == 20


def test_balanced_weights_find_a_rare_class():
    x = np.arange(1_000)
    rows = {"x": x, "y": (x >= 900) & (x % 5 == 0)}
    recalls = [
        DecisionTree(max_depth=1, class_weight=w).fit(rows, "y").evaluate(rows)["recall"]
        for w in (None, "balanced")
    ]
    assert [recall["true"] for recall in recalls] == [0, 1]


@pytest.mark.parametrize(
    "settings",
    [{"method": "id3"}, {"max_bins": 1}, {"max_depth": 0}, {"ccp_alpha": 0.1}, {"confidence": 0.9}],
)
def test_bad_parameters_are_named(settings):
    with pytest.raises(ParameterError, match=next(iter(settings))):
        DecisionTree(**settings)


@pytest.mark.parametrize(("part", "value"), [("child", 0), ("column", 99), ("end", "nan")])
def test_a_damaged_file_is_refused(fitted, tmp_path, part, value):
    document = fitted["cart"].to_dict()
    document["result"]["routes"][part][0] = value
    (tmp_path / "tree.json").write_text(json.dumps(document))
    with pytest.raises(insitu.InsituError):
        insitu.load(tmp_path / "tree.json")


def test_the_command_fits_a_small_file_without_numba_and_exports_its_rules(shared_data, tmp_path):
    def run(*words):
        command = [sys.executable, "-X", "importtime", "-m", "insitu", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    done = run("fit", "tree", shared_data("penguins.csv"), "--target", "species", "-o", "tree.json")
    assert "└─" in done.stdout
    assert "numba" not in done.stderr
    run("show", "tree.json", "--rules", "rules.csv")
    compiled = DecisionTree().fit(shared_data("penguins.csv"), "species")
    exported = insitu.read(tmp_path / "rules.csv").to_arrow().to_pydict()
    assert exported["condition"] == [rule["condition"] for rule in compiled.rules_]
