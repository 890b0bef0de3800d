"""k-means against scikit-learn, worked examples, and its own promises."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import cluster, preprocessing

import insitu
from insitu.errors import DataError, LimitError, ParameterError

POINTS = np.array([(2, 10), (2, 5), (8, 4), (3, 8), (7, 5), (6, 4), (1, 2), (4, 9), (6, 2), (1, 9)])


def columns(x):
    return {f"x{j}": column for j, column in enumerate(np.transpose(x))}


def blobs(rows, width=4, count=5, spread=2.0, seed=0):
    random = np.random.default_rng(seed)
    centres = spread * random.normal(size=(count, width))
    return centres[random.integers(count, size=rows)] + random.normal(size=(rows, width))


def test_the_worked_example(place):
    model = place.fit(insitu.KMeans(3, init=[(1, 2), (7, 5), (2, 10)]), columns(POINTS))
    assert model.cluster_centers_.tolist() == [[1.5, 3.5], [6.75, 3.75], [2.5, 9]]
    assert model.inertia_ == 19.5
    assert model.cluster_sizes_.tolist() == [2, 4, 4]
    scored = place.predict(model, columns(POINTS), errors=True)
    assert scored["prediction"] == [2, 0, 1, 2, 1, 1, 0, 2, 1, 2]
    assert sum(scored["squared_error"]) == 19.5


@pytest.mark.parametrize("offset", [0, 1e9])
def test_from_the_same_centres_it_is_lloyds_algorithm(place, offset):
    x = (blobs(500) + 1e9) - 1e9
    theirs = cluster.KMeans(5, init=x[:5], tol=0, max_iter=8).fit(x)
    ours = place.fit(insitu.KMeans(5, init=x[:5] + offset, tol=0, max_iter=8), columns(x + offset))
    # Doubles near 1e9 are 1.2e-7 apart; the inertia shows that the model itself holds its centres more finely.
    assert ours.cluster_centers_ - offset == pytest.approx(
        theirs.cluster_centers_, abs=6e-8 if offset else 1e-9
    )
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert ours.n_iter_ == theirs.n_iter_
    assert place.predict(ours, columns(x + offset))["prediction"] == theirs.labels_.tolist()


@pytest.mark.parametrize("budget", [0, 5_000_000, 1 << 30], ids=["none", "half", "ample"])
@pytest.mark.parametrize(("k", "tol"), [(7, 1e-4), (40, 0)])
def test_bounds_and_budgets_change_nothing(duck, budget, k, tol):
    x = blobs(100_000, 9, spread=1)
    weights = np.random.default_rng(1).uniform(0.1, 3, len(x))
    options = {"init": x[:k], "tol": tol, "max_iter": 25}
    theirs = cluster.KMeans(k, **options).fit(x, sample_weight=weights)
    table = insitu.connect(memory_budget=budget).read(pa.table(columns(x) | {"w": weights}))
    ours = insitu.KMeans(k, **options).fit(table, weights="w")
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_, abs=1e-9)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-9)


def test_ties_go_to_the_lowest_cluster(place):
    model = place.fit(insitu.KMeans(init=[[4], [0]], max_iter=1), {"x": [0, 2, 4, 6]})
    assert model.cluster_centers_.tolist() == [[4], [0]]
    assert place.predict(model, {"x": [2.0, None, np.nan, -np.inf]})["prediction"] == [0, None, None, None]


def test_close_clusters_stay_apart_beside_a_far_one(place):
    x = np.array([0, 0.25, 1, 1.25, 1e12, 1e12 + 1])
    model = place.fit(insitu.KMeans(init=[[0], [1], [1e12]]), {"x": x})
    assert model.cluster_centers_.ravel().tolist() == [0.125, 1.125, 1e12 + 0.5]
    assert model.inertia_ == 0.5625


def test_tiny_values_do_not_underflow(place):
    rows = {"x": [0.0, 1, 10, 11], "tiny": [1e-200, 0, 2e-200, 1e-200], "w": [1e-200, 1, 1, 1]}
    model = place.fit(insitu.KMeans(2), rows, columns=["x", "tiny"], weights="w")
    assert sorted(model.cluster_centers_[:, 0]) == [1, 10.5]
    assert place.predict(model, rows, errors=True)["squared_error"] == [1, 0, 0.25, 0.25]


@pytest.mark.parametrize(
    "init", ["k-means++", "random", [(0, 0), (1, 1), (2, 2)]], ids=["seeded", "random", "given"]
)
def test_more_clusters_than_distinct_points_are_refused(place, init):
    with pytest.raises(DataError, match="only 2 distinct points"):
        place.fit(insitu.KMeans(3, init=init), {"a": [0, 1] * 5, "b": [0, 1] * 5})


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_there_can_be_a_cluster_for_every_distinct_point(duck, init):
    points = np.random.default_rng(2).standard_cauchy((23, 2)) / 3
    model = duck.fit(insitu.KMeans(23, init=init), columns(np.repeat(points, 7, axis=0)))
    assert model.cluster_sizes_.tolist() == [7] * 23
    assert model.inertia_ < 1e-20


@pytest.mark.parametrize("max_iter", [1, 300])
def test_empty_clusters_are_repaired(place, max_iter):
    model = insitu.KMeans(init=[(3, 5), (3, 5), (500, 500)], max_iter=max_iter)
    assert place.fit(model, columns(POINTS)).cluster_sizes_.all()
    assert max_iter == 1 or model.inertia_ == 19.5


def _hard_shapes():
    random = np.random.default_rng(3)
    grid = 8.0 * np.array([(i, j) for i in range(7) for j in range(7)])
    return {
        "grid": (np.repeat(grid, 30, axis=0) + random.normal(size=(1470, 2)), 49),
        "many": (blobs(2_000, 30, 25, 3), 25),
        "outliers": (np.vstack([blobs(2_000, spread=6), 1e5 * random.normal(size=(4, 4))]), 9),
        "skewed": (np.exp(2 * random.normal(size=(2_000, 5))), 10),
        "binary": (1.0 * (random.random((2_000, 10)) < 0.15), 12),
    }


@pytest.mark.parametrize("shape", list(_hard_shapes()))
def test_the_seeding_is_as_good_as_k_means_plus_plus_in_few_passes(duck, shape):
    x, k = _hard_shapes()[shape]
    table = duck.load(columns(x))
    ours = [insitu.KMeans(k, random_state=seed).fit(table) for seed in range(4)]
    theirs = [cluster.KMeans(k, random_state=seed).fit(x) for seed in range(4)]
    assert np.mean([one.inertia_ for one in ours]) <= 1.001 * np.mean([one.inertia_ for one in theirs])
    assert max(one.run_.passes - one.n_iter_ for one in ours) <= 10


def test_every_place_seeds_alike(place, duck):
    x = blobs(300, 3, 3)
    here, there = place.fit(insitu.KMeans(3), columns(x[::-1])), duck.fit(insitu.KMeans(3), columns(x))
    assert here.cluster_centers_ == pytest.approx(there.cluster_centers_, abs=1e-9)


def test_scaling_is_clustering_the_standardised_columns(place):
    x = blobs(400, 3) * [1, 1e4, 1e-3] + [0, 5e4, 0]
    scaler = preprocessing.StandardScaler().fit(x)
    theirs = cluster.KMeans(3, init=scaler.transform(x[:3])).fit(scaler.transform(x))
    ours = place.fit(insitu.KMeans(init=x[:3], scale=True), columns(x))
    assert scaler.transform(ours.cluster_centers_) == pytest.approx(theirs.cluster_centers_, abs=1e-9)
    assert ours.evaluate(place.load(columns(x)))["inertia"] == pytest.approx(theirs.inertia_, rel=1e-9)


def test_the_report_profiles_the_clusters_and_names_a_dominant_column(shared_data):
    penguins = insitu.read(shared_data("penguins.csv"))
    raw, scaled = (
        str(insitu.KMeans(3, scale=scale).fit(penguins, exclude="year")) for scale in (False, True)
    )
    assert "'body_mass_g' has 100.0% of the variance" in raw
    assert "dominates" not in scaled
    assert "high flipper_length_mm (+1.2 sd)" in " ".join(scaled.split())


@pytest.mark.parametrize("counts", [range(1, 7), "1-6", [6, 5, 4, 3, 2, 1]], ids=type)
def test_a_range_of_k_is_compared_in_shared_passes(duck, counts):
    x = blobs(600, 4, 1) + np.tile(9 * np.eye(4), (150, 1))
    model = duck.fit(insitu.KMeans(counts), columns(x))
    assert list(model.sweep_) == [1, 2, 3, 4, 5, 6]
    assert model.sweep_[1]["inertia"] == pytest.approx(len(x) * x.var(axis=0).sum())
    first, second = np.sort(np.linalg.norm(x[:, None] - model.cluster_centers_, axis=2))[:, :2].T
    assert model.n_clusters_ == 4
    assert model.sweep_[4] == pytest.approx(
        {"inertia": first @ first, "silhouette": np.mean(1 - first / second)}
    )
    assert (
        model.run_.passes < sum(duck.fit(insitu.KMeans(k), columns(x)).run_.passes for k in range(1, 7)) / 2
    )
    assert all(title in model.to_html() for title in ("Elbow", "Simplified silhouette", "principal axes"))


def test_mini_batches_end_at_a_fixed_point_of_lloyds(place, duck):
    x = blobs(600, 3, 3, spread=3)
    options = {"init": x[:3], "algorithm": "online", "batch_size": 200, "tol": 0}
    model = place.fit(insitu.KMeans(**options), columns(x))
    again = cluster.KMeans(3, init=model.cluster_centers_, max_iter=1).fit(x)
    assert model.cluster_centers_ == pytest.approx(again.cluster_centers_, abs=1e-9)
    assert model.run_.passes >= 3 * (model.n_iter_ - 1)
    assert model.n_iter_ == duck.fit(insitu.KMeans(**options), columns(x)).n_iter_


def test_an_online_model_continues_with_new_rows(place, tmp_path):
    x = blobs(600, 3, 3, spread=15)
    x[400:] += 1
    place.fit(insitu.KMeans(3, algorithm="online"), columns(x[:400])).save(tmp_path / "model.json")
    model = insitu.load(tmp_path / "model.json").update(
        place.load(columns(np.vstack([x[400:], [np.nan] * 3])))
    )
    whole = cluster.KMeans(3, init=model.cluster_centers_).fit(x)
    assert model.cluster_centers_ == pytest.approx(whole.cluster_centers_, abs=1e-9)
    assert model.inertia_ == pytest.approx(whole.inertia_, rel=1e-9)
    assert (model.run_.rows_used, model.run_.rows_dropped) == (600, 1)


def test_one_new_row_moves_only_its_own_centre():
    model = insitu.KMeans(init=[[0], [10]], algorithm="online").fit({"x": [0, 2, 10, 12]})
    assert model.update({"x": [4]}).cluster_centers_.tolist() == [[2], [11]]
    assert model.update(insitu.read({"x": [4]}).where("x > 9")).cluster_sizes_.tolist() == [3, 2]


def test_a_batch_model_refuses_new_rows():
    with pytest.raises(ParameterError, match="algorithm='online'"):
        insitu.KMeans(2).fit(columns(POINTS)).update(columns(POINTS))


@pytest.mark.parametrize("named", [None, ["x0", "x1", "same"]])
def test_a_constant_column_changes_nothing(named):
    model = insitu.KMeans(init=[(1, 2, 0.1), (7, 5, 0.1), (2, 10, 0.1)])
    model.fit(columns(POINTS) | {"same": [0.1] * 10}, columns=named)
    assert model.inertia_ == 19.5
    assert model.cluster_centers_[0].tolist() == [1.5, 3.5, 0.1][: 3 if named else 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters cannot be 0"),
        ({"n_clusters": "5-2"}, "must rise"),
        ({"n_clusters": range(1, 900)}, "numbers of clusters to compare"),
        ({"n_clusters": 3, "init": [[0, 0]]}, "init has 1 centres"),
        ({"init": [[0, 0], [1]]}, "needs 2 values"),
        ({"init": [[0, np.nan]]}, "must be finite"),
        ({"init": "best"}, "init cannot be"),
    ],
)
def test_senseless_parameters_are_refused(options, message):
    with pytest.raises((ParameterError, LimitError), match=message):
        insitu.KMeans(**options).fit(columns(POINTS))
