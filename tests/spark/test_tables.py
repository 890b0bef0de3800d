"""Ways in and out of Spark, and its SQL."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import insitu
from insitu.engines.spark import clients
from insitu.errors import EngineError, ParameterError
from tests.support.compare import assert_close, assert_same_model
from tests.support.spark import connect_url


def line(table):
    return insitu.LinearRegression().fit(table, "y", ["a", "b", "label"])


def test_every_kind_of_source(db, spark, path, rows):
    stored = db.read(path).save("stored_blobs")
    joined = db.sql("SELECT * FROM stored_blobs JOIN (SELECT id AS shop FROM range(3)) USING (shop)")
    for source in (spark.read.parquet(path), db.table(f"parquet.`{path}`"), stored, joined):
        model = line(source)
        assert_same_model(model, line(rows))
        assert (model.run_.mode, model.run_.bytes_out < 5_000) == ("hybrid", True)
    assert "stored_blobs" in db.tables()
    assert not [name for name in db.tables() if name.startswith("insitu_rows")]
    assert 0.5 < db.engine.estimate_rows(stored.relation) / len(rows) < 2


def test_modes(db, path, rows):
    table = db.read(path)
    copied = insitu.PCA().fit(table, columns=["a", "b"], mode="cloud")
    assert_same_model(copied, insitu.PCA().fit(rows, columns=["a", "b"]))
    assert copied.run_.bytes_out >= 16 * len(rows)
    with pytest.raises(EngineError, match="hybrid"):
        insitu.PCA().fit(table, mode="local")
    advice = insitu.PCA().suggest(table, columns=["a", "b"])
    assert advice.best == "hybrid"
    assert 0.1 < advice.options[1].seconds < 2


def test_a_cached_data_frame_stays_cached(db, spark):
    frame = spark.range(50).selectExpr("sin(id) AS x").cache()
    insitu.KMeans(2, init=[[-1], [1]], max_iter=1).fit(db.read(frame, "own"))
    db.sql("DROP VIEW own")
    assert frame.storageLevel.useMemory
    frame.unpersist()


def test_scores_are_saved_in_spark_and_replaced_whole_or_not_at_all(db, spark, path, rows):
    model = line(rows)
    saved = model.predict(db.read(path), keep=["y"]).save("scores")
    assert spark.table("scores").columns == ["y", "prediction"]
    with pytest.raises(EngineError, match="already exists"):
        saved.save("scores")
    with pytest.raises(EngineError, match="DIVIDE_BY_ZERO"):
        db.sql("SELECT y / (y - y) AS y FROM scores").save("scores", replace=True)
    assert saved.count() == len(rows)
    assert saved.where("y > 0").save("scores", replace=True).count() == sum(
        y > 0 for y in rows["y"].to_pylist()
    )
    assert not [name for name in db.tables() if name.startswith(("insitu_draft", "insitu_former"))]
    db.read(path, "a_view")
    with pytest.raises(EngineError, match="is a view"):
        saved.save("a_view", replace=True)


def test_streamed_rows_follow_the_sessions_settings(spark, monkeypatch):
    monkeypatch.setattr(clients, "COLLECTED_BYTES", 0)
    own = spark.newSession()
    own.conf.set("spark.sql.legacy.timeParserPolicy", "LEGACY")  # read by the tasks themselves
    own.conf.set("spark.sql.execution.arrow.useLargeVarTypes", "true")
    own.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    table = insitu.connect(own).sql(
        "SELECT string(to_date('2024-02-29 at noon', IF(id < 9, 'yyyy-MM-dd', 'yyyy'))) AS day, "
        "timestamp_seconds(id) AS moment FROM range(0, 3, 1, 2) ORDER BY id DESC"
    )
    assert table.to_arrow().to_pylist() == [
        {"day": "2024-02-29", "moment": datetime.datetime.fromtimestamp(i, datetime.UTC)} for i in (2, 1, 0)
    ]
    assert spark.sparkContext.getLocalProperty("spark.sql.legacy.timeParserPolicy") is None


@pytest.mark.parametrize("way", ["streamed", "collected", "connect"])
def test_rows_of_every_type_come_out_in_order(db, spark, tmp_path, monkeypatch, request, way):
    monkeypatch.setattr(clients, "COLLECTED_BYTES", 0 if way == "streamed" else 1 << 40)
    if way == "connect":
        request.addfinalizer((db := insitu.connect(connect_url(spark))).close)
    table = db.sql(
        "SELECT id AS `a.b`, 1.50 AS price, 'é' AS word, id > 1 AS flag, DATE'2024-02-29' AS day, "
        "TIMESTAMP'2024-01-01 12:00:00Z' AS moment, array(id) AS list, NULL AS nothing FROM range(0, 4, 1, 2)"
    )
    assert list(table.schema.values()) == [
        "integer",
        "number",
        "text",
        "boolean",
        "time",
        "time",
        "other",
        "other",
    ]
    table.write(tmp_path / "rows.parquet")
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    expected = [
        [i, Decimal("1.50"), "é", i > 1, datetime.date(2024, 2, 29), noon, [i], None] for i in range(4)
    ]
    for found in (table.to_arrow(), pq.read_table(tmp_path / "rows.parquet")):
        assert [list(row.values()) for row in found.to_pylist()] == expected
    assert table.where("price < 0").to_arrow().equals(table.to_arrow()[:0])
    with pytest.raises(EngineError, match="DIVIDE_BY_ZERO"):
        db.sql("SELECT 1 / (3 - id) AS x FROM range(0, 4, 1, 2)").write(tmp_path / "never.csv")
    assert not (tmp_path / "never.csv").exists()


def test_a_level_is_never_taken_for_one_of_sparks_variables(db, spark):
    levels = ["${env:HOME}", "${x}", "\\${x}", "$"]
    frame = spark.createDataFrame(
        [(level, float(i)) for i, level in enumerate(levels)] * 2, "g string, y double"
    )
    scored = insitu.LinearRegression().fit(frame, "y").predict(frame).rows()
    assert_close([prediction for *_, prediction in scored], [y for _, y, _ in scored])
    with pytest.raises(ParameterError, match="variable"):
        insitu.PCA().fit(frame.withColumnRenamed("y", "y${x}"))


def test_splits_folds_and_descriptions(db, path, rows):
    table = db.read(path).where("a > 4")
    train, test = table.split(0.25, stratify="label")
    assert test.count() == pytest.approx(table.count() / 4, abs=2)
    assert train.count() + test.count() == table.count()
    assert_close(dict(table.describe()), dict(insitu.read(rows).where("a > 4").describe()))


def test_mistakes_are_explained(db, spark, path, capfd):
    db.read(path, "sales")
    for mistake, message in [
        (lambda: db.table("sale"), "Did you mean 'sales'"),
        (lambda: db.read("/no/such/folder"), "Path does not exist"),
        (lambda: db.table("sales").where("nope > 1").count(), "`nope` cannot be resolved"),
        (lambda: db.read({"x": [1]}), "createDataFrame"),
        (lambda: db.read(path, separator=";"), "Spark's own reader"),
        (lambda: insitu.read(spark.readStream.format("rate").load()), "no end"),
        (lambda: insitu.connect().read(spark.range(1)), "insitu.read"),
    ]:
        with pytest.raises(insitu.InsituError, match=message) as raised:
            mistake()
        assert "\n" not in str(raised.value)
    assert "stacktrace" not in capfd.readouterr().err


@pytest.mark.parametrize("classes", [2, 3])
def test_the_auc_is_exact_though_rows_are_sorted_in_bands(db, spark, classes):
    random = np.random.default_rng(0)
    x, w = random.normal(size=600).round(1), random.uniform(1, 3, 600)
    label = np.digitize(x + random.normal(size=600) / 3, [0, 1][: classes - 1])
    rows = pa.table({"x": pa.array(x, mask=np.arange(600) < 9), "label": label, "w": w})
    model = insitu.LogisticRegression().fit(rows, "label", weights="w")
    chances = model.predict(rows[9:], keep=[], probabilities=True).to_pandas().to_numpy()[:, 1:]
    each = [roc_auc_score(label[9:] == k, chances[:, k], sample_weight=w[9:]) for k in range(classes)]
    assert model.evaluate(spark.createDataFrame(rows))["auc"] == pytest.approx(np.mean(each), rel=1e-12)
