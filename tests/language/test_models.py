import json

import pytest

import insitu
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.errors import EngineError, FileError, ParameterError
from tests.contract.test_contract import SETTINGS, rows
from tests.language.examples import also_on
from tests.support.compare import assert_close, assert_same_model
from tests.support.postgres import PASSWORD

LINE = "CREATE MODEL line USING linear (target = 'y') AS SELECT x, y FROM points"


@pytest.fixture
def points(db):
    db.load({"id": [1, 2, 3, 4], "x": [0.0, 1, 2, 3], "y": [1.0, 3, 5, 7]}, "points")
    return db


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_gives_what_python_gives(db, name):
    algorithm, table = algorithm_named(name), db.load(rows())
    target = {"number": "amount", "class": "label", None: None}[algorithm.needs.target]
    options = SETTINGS.get(name, {}) | {"target": target, "columns": ["a", "b", "c"]}
    spelled = ", ".join(f"{key} = {json.dumps(value)}".replace('"', "'") for key, value in options.items())
    db.sql(f"CREATE MODEL m USING {name} ({spelled}) AS SELECT * FROM {table}")
    source = db.database.table(table)
    model = algorithm(**SETTINGS.get(name, {})).fit(source, target, ["a", "b", "c"])

    assert_same_model(db.database.load_model("m"), model)
    assert db.rows("SHOW MODELS")[0][:4] == ("m", name, target, model.run_.rows_used)
    scored = model.predict(source, keep=["a"]).to_arrow().sort_by("a").to_pydict()
    assert_close(
        db.sql(f"SELECT * FROM PREDICT(m, {table}, keep = [a]) ORDER BY a").to_arrow().to_pydict(), scored
    )
    measures = {key: value for key, value in model.evaluate(source).items() if isinstance(value, int | float)}
    [evaluated] = db.sql(f"SELECT * FROM EVALUATE(m, {table})").to_arrow().to_pylist()
    assert {key: evaluated[key] for key in measures} == pytest.approx(measures)
    assert_close(db.sql("DESCRIBE MODEL m").to_arrow().to_pydict(), model.table().to_columns())
    db.sql("DROP MODEL m")
    assert db.rows("SHOW MODELS") == []


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT prediction FROM predict(LINE, points) WHERE id = 2", [3]),
        ("SELECT predict.prediction FROM PREDICT(line, (SELECT 10 AS x))", [21]),
        ("SELECT p.prediction FROM points JOIN PREDICT(line, points) p USING (id) WHERE id = 3", [5]),
        (
            "SELECT q.prediction FROM points, (PREDICT(line, (SELECT 1 AS x)) AS q CROSS JOIN points z) LIMIT 1",
            [3],
        ),
        ("WITH a AS (SELECT 4 AS x), b AS (SELECT * FROM PREDICT(line, a)) SELECT prediction FROM b", [9]),
        ("WITH points AS (SELECT 1 AS x, 5 AS y) SELECT (SELECT rmse FROM EVALUATE(line, points))", [2]),
        ("SELECT prediction_2 FROM PREDICT(line, PREDICT(line, points)) WHERE id = 1", [1]),
        ("SELECT count(*) FROM PREDICT(line, points) MATE BY id, x WITH prediction", [12]),
        ("SELECT max(prediction) FROM PREDICT(line, (SELECT * FROM points MATE BY x, id WITH y))", [7]),
        ("SELECT prediction INTO scored FROM PREDICT(line, points) WHERE id = 4", [7]),
    ],
)
def test_table_functions_stand_wherever_a_table_does(points, statement, expected):
    points.sql(LINE)
    assert [value for (value,) in points.rows(statement)] == pytest.approx(expected)


@also_on("spark")
def test_a_model_is_replaced_only_on_request_and_only_by_a_good_one(points):
    points.sql(LINE)
    with pytest.raises(ParameterError, match="CREATE OR REPLACE"):
        points.sql(LINE)
    with pytest.raises(insitu.InsituError, match="no rows"):
        points.sql(LINE.replace("CREATE", "CREATE OR REPLACE") + " WHERE x > 9")
    points.sql("CREATE MODEL IF NOT EXISTS line USING pca AS SELECT x, y FROM points")
    assert points.database.load_model("line").coef_ == pytest.approx([2])
    points.sql("CREATE OR REPLACE MODEL line USING linear (target => x) AS SELECT x, y FROM points")
    assert points.database.load_model("line").coef_ == pytest.approx([0.5])
    assert points.database.models() == ["line"]


@also_on("spark")
def test_python_shares_the_catalogue(points, tmp_path):
    database, name = points.database, 'it\'s a \\ "Model"; --'
    model = insitu.LinearRegression().fit(database.table("points"), "y", ["x"])
    database.save_model(name, model)
    database.save_model("Other", model)
    with pytest.raises(ParameterError, match="replace=True"):
        database.save_model("other", model)
    assert sorted(database.models()) == [name, "other"]
    assert points.rows(f"SELECT r2 FROM EVALUATE({points.quoted(name)}, points)") == [(pytest.approx(1),)]
    [(version, text)] = points.rows("SELECT format_version, model FROM insitu_models WHERE name = 'other'")
    model.save(tmp_path / "model.json")
    assert (version, json.loads(text)) == (1, json.loads((tmp_path / "model.json").read_text()))
    database.drop_model(name)
    with pytest.raises(ParameterError, match="Did you mean 'other'"):
        database.load_model("othre")
    with pytest.raises(ParameterError, match="no model"):
        points.sql("DROP MODEL absent")
    points.sql("DROP MODEL IF EXISTS absent")


def test_one_model_per_group(db):
    table = db.load(rows())
    db.sql(
        f"CREATE MODEL m USING linear (target = amount, columns = (a, b), by = shop) AS SELECT * FROM {table}"
    )
    assert (
        {row[0] for row in db.rows("DESCRIBE MODEL m")}
        == set(db.database.load_model("m"))
        == {"north", "south"}
    )


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE MODEL m USING lineer AS SELECT 1", "Did you mean 'linear'"),
        ("CREATE MODEL m USING linear (alfa = 1) AS SELECT 1", "Did you mean 'alpha'"),
        ("CREATE MODEL m USING linear (alpha = -1) AS SELECT 1", "alpha cannot be -1"),
        ("CREATE MODEL m USING pca (mode = [1]) AS SELECT 1", "no mode"),
        ("SELECT * FROM PREDICT(m, symptoms, probability = TRUE)", "Did you mean 'probabilities'"),
        ("SELECT * FROM PREDICT(m, symptoms, explain = 3)", "TRUE or FALSE"),
        ("SELECT * FROM PREDICT(m, symptoms)", "Make one with CREATE MODEL"),
    ],
)
def test_mistakes_are_named(local, statement, message):
    with pytest.raises(ParameterError, match=message):
        local.sql(statement)


def test_a_newer_format_is_refused(local):
    local.sql("CREATE MODEL m USING naive_bayes (target = flu) AS FROM symptoms")
    local.sql(
        """UPDATE insitu_models SET model = replace(model, '"format_version":1', '"format_version":9')"""
    )
    with pytest.raises(FileError, match="Upgrade insitu"):
        local.sql("DESCRIBE MODEL m")


def test_each_role_has_its_own_catalogue_under_the_grants_of_the_database(cluster):
    for role in ("bea", "cy"):
        cluster.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {role}")
    with insitu.connect(cluster.url(user="bea")) as bea, insitu.connect(cluster.url(user="cy")) as cy:
        bea.sql("CREATE MODEL m USING pca AS SELECT x, x % 2 AS z FROM generate_series(1, 9) x")
        assert (bea.models(), cy.models()) == (["m"], [])
        with pytest.raises(EngineError, match="permission denied"):
            cy.load_model("bea.m")
        bea.sql("GRANT USAGE ON SCHEMA bea TO cy; GRANT SELECT ON insitu_models TO cy")
        assert cy.sql("SHOW MODELS FROM bea").count() == 1
        assert cy.sql("SELECT pc1 FROM PREDICT(bea.m, (SELECT 5 AS x, 1 AS z))").count() == 1
        with pytest.raises(EngineError, match="permission denied"):
            cy.sql("DROP MODEL bea.m")
    cluster.run("DROP SCHEMA bea, cy CASCADE")
