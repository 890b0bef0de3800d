"""Against J48, scikit-learn, exhaustive search and worked examples."""

import re
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import insitu
from insitu import DecisionTree
from insitu.algorithms.tree.grower import grow
from insitu.algorithms.tree.methods import Mate
from insitu.algorithms.tree.tally import Column, Tally
from insitu.reports.blocks import Listing

WEKA = Path("/usr/share/java/weka.jar")


def j48():
    return DecisionTree(max_bins=None, min_samples_leaf=2)


def lines(model):
    """The text tree, without its lines and counts."""
    listing = next(section for section in model.sections() if isinstance(section, Listing))
    return [re.sub(r" \(.*", "", line.lstrip("│├└─ ")) for line in listing.lines]


WEATHER = [
    "outlook = overcast: yes",
    "outlook = rainy",
    "windy = FALSE: yes",
    "windy = TRUE: no",
    "outlook = sunny",
]


@pytest.mark.parametrize(
    ("name", "last"),
    [
        ("weather_nominal.csv", ["humidity = high: no", "humidity = normal: yes"]),
        ("weather_numeric.csv", ["humidity <= 75: yes", "humidity > 75: no"]),
    ],
)
def test_c45_gives_quinlans_weather_tree(shared_data, name, last):
    assert lines(j48().fit(shared_data(name), "play")) == WEATHER + last


@pytest.mark.parametrize("method", ["c45", "mate"])
def test_buys_computer(shared_data, method):
    table = insitu.read(shared_data("buys_computer.csv"))
    model = DecisionTree(method).fit(table, table.columns[-1])
    assert [model.feature_names_[j] for j in model.tree_.column if j >= 0] in (
        ["age", "student", "credit_rating"],
        ["age", "credit_rating", "student"],
    )
    assert sorted((rule["support"], rule["confidence"]) for rule in model.rules_) == [
        (n, 1) for n in (2, 2, 3, 3, 4)
    ]


@pytest.mark.parametrize(
    ("name", "target", "leaves", "right"),
    [("iris.csv", "species", 5, 147), ("wine.csv", "class", 5, 176), ("zoo.csv", "type", 9, 100)],
)
def test_c45_has_j48s_figures(shared_data, name, target, leaves, right):
    model = j48().fit(shared_data(name), target, exclude=["animal"] * (name == "zoo.csv"))
    assert (model.n_leaves_, np.trace(model.evaluate(shared_data(name))["confusion"])) == (leaves, right)


def test_c45_on_adult(shared_data):
    model = j48().fit(shared_data("adult_train.csv.gz"), "income")
    assert model.evaluate(shared_data("adult_test.csv.gz"))["accuracy"] >= 0.855


def noisy(seed, n=600, classes=3):
    """Values that float32 holds exactly, as scikit-learn needs."""
    random = np.random.default_rng(seed)
    x = np.array([random.permutation(n) / 64 for _ in range(4)]).T
    y = np.digitize(
        x[:, 0] + np.sin(x[:, 1]) * 3 + x[:, 2] / 2 + random.normal(size=n), [n / 110, n / 75][: classes - 1]
    )
    # In a node that is nearly pure, many splits would tie.
    y = np.where(random.random(n) < 0.3, random.integers(classes, size=n), y)
    return x, y, {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}


@pytest.mark.skipif(not (WEKA.exists() and shutil.which("java")), reason="Weka is not installed")
def test_c45_equals_j48_on_noisy_data(tmp_path):
    x, y, rows = noisy(0, 1500)
    header = (
        "@relation r\n"
        + "".join(f"@attribute x{j} numeric\n" for j in range(4))
        + "@attribute y {0,1,2}\n@data"
    )
    np.savetxt(tmp_path / "t.arff", np.column_stack([x, y]), "%.10g", ",", header=header, comments="")
    command = ["java", "-cp", WEKA, "weka.classifiers.trees.J48", "-S", "-no-cv", "-t", tmp_path / "t.arff"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    theirs = re.findall(r"x(\d) <= ([\d.]+)", said)
    tree = j48().fit(rows, "y").tree_
    inner = tree.column >= 0
    assert len(theirs) > 20
    assert list(zip(tree.column[inner], tree.end[tree.first[inner]], strict=True)) == [
        (int(j), float(t)) for j, t in theirs
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("more", [{}, {"ccp_alpha": 0.004}, {"class_weight": "balanced"}, {"max_depth": 3}])
def test_exact_cart_is_scikit_learns_tree(seed, more):
    x, y, rows = noisy(seed, 1500)
    settings = {"min_samples_leaf": 60} | more
    # An unequal weight for each class keeps different splits from tying.
    settings.setdefault("class_weight", {0: 1.0, 1: 1.0137, 2: 0.9871})
    ours = DecisionTree("cart", max_bins=None, **settings).fit(rows, "y")
    theirs = DecisionTreeClassifier(**settings, random_state=0).fit(x, y)
    tree, inner = ours.tree_, theirs.tree_.feature >= 0
    np.testing.assert_array_equal(tree.column, np.maximum(theirs.tree_.feature, -1))
    np.testing.assert_array_equal(tree.end[tree.first[inner]], theirs.tree_.threshold[inner])
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    scored = ours.predict(rows, keep=[], probabilities=True).to_pandas()
    np.testing.assert_allclose(scored.iloc[:, 1:], theirs.predict_proba(x), atol=1e-12)


def test_cart_sends_missing_values_where_scikit_learn_does():
    x, y, _ = noisy(1, 1500)
    x[(np.random.default_rng(0).random(x.shape) < 0.05 + 0.1 * y[:, None])] = np.nan
    rows = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}
    ours = DecisionTree("cart", 4, 20, None).fit(rows, "y").predict(rows, probabilities=True).to_pandas()
    theirs = DecisionTreeClassifier(max_depth=4, min_samples_leaf=20, random_state=0).fit(x, y)
    np.testing.assert_allclose(ours.iloc[:, -3:], theirs.predict_proba(x), atol=1e-12)


@pytest.mark.parametrize(("levels", "classes"), [(13, 2), (8, 4)])
def test_the_subset_is_the_best_of_all(levels, classes):
    def gini(*parts):
        return sum(part.sum() - (part**2).sum() / part.sum() for part in parts)

    counts = np.random.default_rng(levels).integers(1, 50, (levels, classes))
    g, y = np.indices(counts.shape).reshape(2, -1)
    model = DecisionTree("cart", 1).fit(
        {"g": g, "y": y, "n": counts.ravel()}, "y", categorical="g", weights="n"
    )
    lefts = (
        counts[list(some)].sum(axis=0) for k in range(1, levels) for some in combinations(range(levels), k)
    )
    assert gini(*model.tree_.counts[1:]) == pytest.approx(
        min(gini(left, counts.sum(axis=0) - left) for left in lefts)
    )


def test_sliq_keeps_a_split_only_if_it_shortens_the_description():
    """A split costs three more than a leaf: a node for each child, and a threshold."""

    def leaves(exceptions):
        return (
            DecisionTree("sliq")
            .fit({"x": range(30), "y": [i < exceptions for i in range(30)]}, "y")
            .n_leaves_
        )

    assert (leaves(3), leaves(4)) == (1, 2)


def test_mate_on_the_symptoms(place):
    rows = {
        "aches": ["yes", "no", "yes", "yes", "no", "no", "no", "yes"],
        "temperature": ["high", "high", "medium", "normal", "medium", "normal", "normal", "high"],
        "flu": ["yes", "yes", "no", "yes", "no", "no", "no", "yes"],
    }
    model = place.fit(DecisionTree("mate"), rows, "flu")
    assert lines(model) == [
        "temperature = high: yes",
        "temperature = medium: no",
        "temperature = normal",
        "aches = no: no",
        "aches = yes: yes",
    ]
    np.testing.assert_allclose(model.feature_importances_, [0.344361, 0.655639], atol=1e-6)


def test_the_grower_judges_a_column_by_its_own_counts():
    """The second column is known on two rows, which it separates: a gain of a whole bit."""

    def count(tree, frontier):
        return [
            Tally.of(
                frontier,
                2,
                [0] * 6,
                [0, 0, 0, 0, 1, 1],
                [0, 0, 1, 1, 0, 2],
                [0, 1, 0, 1, 0, 1],
                [4, 1, 1, 4, 1, 1],
            )
        ]

    tree = grow(count, [Column(2), Column(3)], np.array([5.0, 5.0]), Mate())
    assert tree.column[0] == 1
    assert tree.end[tree.seen].tolist() == [0, 2]
