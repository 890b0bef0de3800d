"""Passes on the executors: what reaches the driver, what is kept, and what happens when it is lost."""

import shutil
import threading
import time

import numpy as np
import pytest

import insitu
from insitu.engines.spark import scan, shelf
from insitu.errors import EngineError, LimitError
from insitu.summaries.lane import block_rows
from tests.support.compare import assert_same_model
from tests.support.postgres import wait_until
from tests.support.spark import kept_files, python_without

X = ["a", "b", "c"]


def kmeans(table, **options):
    return insitu.KMeans(3, init=[[0, 0, 0], [1, -1, 0], [2, -2, 2]], max_iter=4).fit(
        table, columns=X, **options
    )


def at_pass(number, action):
    """Do something once, as that pass begins."""
    pending = [action]

    def watch(stage, fraction):
        if stage == f"Pass {number}" and pending:
            pending.pop()()

    return insitu.watching(watch)


@pytest.fixture
def counted(spark, path):
    """The table, and a count of the rows that have been read from it."""
    count = spark.sparkContext.accumulator(0)

    def counting(batches):
        for batch in batches:
            count.add(batch.num_rows)
            yield batch

    frame = spark.read.parquet(path)
    return frame.mapInArrow(counting, frame.schema), count


def test_many_passes_read_the_table_once(db, spark, counted, rows):
    frame, count = counted
    seen = []
    with at_pass(3, lambda: seen.extend(kept_files(spark))):
        model = kmeans(db.read(frame))
    assert model.run_.passes > 4
    assert count.value == len(rows)
    assert {file.suffix for file in seen} == {".rows", ".state", ".arrays"}
    assert_same_model(model, kmeans(rows))


@pytest.mark.parametrize(
    "fit",
    [
        lambda table: insitu.DecisionTree("cart", 4).fit(table, "label", X),
        lambda table: kmeans(table, by="shop"),
    ],
    ids=["tree", "groups"],
)
def test_state_that_kernels_keep_gives_the_same_model(db, path, rows, fit):
    assert_same_model(fit(db.read(path)), fit(rows))


def test_rows_that_are_not_found_are_read_again(db, spark, path, rows):
    """So it is for a task that Spark sends to another machine than the one that has its rows."""
    with at_pass(3, lambda: shutil.rmtree(kept_files(spark)[0].parent)):
        assert_same_model(kmeans(db.read(path)), kmeans(rows))


def test_a_partition_that_comes_back_different_is_noticed(db, spark, rows, tmp_path):
    flag, table = tmp_path / "swapped", rows[:4_000].select(X)

    def halves(batches):
        (half,) = next(batches)["id"].to_pylist()
        cut = 1_000 if flag.exists() else 3_000
        yield from (table[cut:] if half else table[:cut]).to_batches()

    def lose_one():
        flag.touch()
        shutil.rmtree(kept_files(spark)[0].parent)

    frame = spark.range(0, 2, 1, 2).mapInArrow(halves, "a double, b double, c double")
    with at_pass(3, lose_one):
        assert_same_model(kmeans(frame), kmeans(table))


@pytest.mark.parametrize("budget", [0, 1_000_000], ids=["neither partition", "one partition"])
def test_the_budget_does_not_change_the_model(db, spark, path, rows, budget):
    seen = []
    with at_pass(3, lambda: seen.extend(file for file in kept_files(spark) if file.suffix == ".rows")):
        assert_same_model(kmeans(insitu.connect(spark, memory_budget=budget).read(path)), kmeans(rows))
    assert len(seen) == bool(budget)


def test_what_reaches_the_driver_does_not_grow_with_the_partitions(db, spark, monkeypatch):
    monkeypatch.setattr(scan, "BRANCHES", 3)
    columns = ["sin(id) AS x", "cos(id) + id % 7 AS y"]
    few, many, again = (
        insitu.LinearRegression().fit(spark.range(0, 3_000, 1, count).selectExpr(columns), "y")
        for count in (3, 24, 24)
    )
    assert_same_model(few, many)
    assert many.run_.bytes_out < 1.1 * few.run_.bytes_out < 2_000
    assert many.coef_ == again.coef_


def test_a_watcher_sees_tasks_end_and_can_stop_the_fit(db, spark):
    def slowly(batches):
        time.sleep(0.3)
        yield from batches

    def watch(stage, fraction):
        if stage == "Pass 1" and fraction:
            assert fraction < 0.5
            raise TimeoutError

    frame = spark.range(0, 1_000, 1, 200).selectExpr("sin(id) AS x").mapInArrow(slowly, "x double")
    with pytest.raises(TimeoutError), insitu.watching(watch):
        insitu.KMeans(2).fit(db.read(frame))
    wait_until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds(), 5)


def test_cancel_stops_our_job_and_no_other(db, spark):
    theirs = []
    sleep = "SELECT java_method('java.lang.Thread', 'sleep', 1500L) FROM range(0, 1, 1, 1)"
    other = threading.Thread(target=lambda: theirs.extend(spark.sql(sleep).collect()))
    other.start()
    threading.Timer(0.7, db.engine.cancel).start()
    with pytest.raises(EngineError, match="cancelled"):
        db.sql("SELECT sum(sin(id)) FROM range(0, 1000000000000, 1, 1)").rows()
    other.join()
    assert len(theirs) == 1
    assert db.sql("SELECT 1").rows() == [(1,)]


def test_cancel_between_two_passes(db, path):
    with pytest.raises(EngineError, match="cancelled"), at_pass(2, db.engine.cancel):
        kmeans(db.read(path))


def test_an_executors_error_is_one_line_of_its_own_kind(db, spark):
    def failing(error):
        def fail(batches):
            raise error
            yield

        return spark.range(0, 1, 1, 1).mapInArrow(fail, "x double")

    with pytest.raises(LimitError, match=r"^Too many\.$"):
        insitu.PCA().fit(failing(LimitError("Too many.")))
    with pytest.raises(EngineError, match=r"^Python failed on an executor. KeyError: 'x'$"):
        insitu.PCA().fit(failing(KeyError("x")))


def test_executors_that_lack_a_library_are_told_what_to_install(db, spark, path, tmp_path, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "pythonExec", python_without(tmp_path, "numba", "msgspec"))
    with pytest.raises(EngineError, match=r"lack msgspec, numba.*pip install msgspec numba$"):
        insitu.PCA().fit(spark.newSession().read.parquet(path), columns=X)


def test_the_shelf_keeps_state_only_from_attempts_that_succeed(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    monkeypatch.setattr(shelf, "FILE_BYTES", 2 * 8 * 2 * block_rows(2))
    blocks = [np.full((2, block_rows(2)), float(i)) for i in range(3)] + [np.ones((2, 5))]
    first, second = shelf.files_in(shelf.put(blocks, "scan", 0, 1 << 30))
    with shelf.blocks_in(second, 2) as found:
        assert [block.values.tolist() for block in found] == [block.tolist() for block in blocks[2:]]
    for turn in range(12):
        with shelf.blocks_in(first, 2) as (block, _):
            block.scratch.setdefault("changed", np.zeros(1_000))[:] += 1
            assert block.scratch["changed"][-1] == turn + 1
            assert block.scratch.get("replaced", [-1])[-1] == turn - 1
            block.scratch["replaced"] = np.full(1_000, turn)
    assert sum(file.stat().st_size for file in first.parent.glob("*.arrays")) < 6 * 8_000
    attempt = shelf.blocks_in(first, 2)
    attempt.__enter__()[0].scratch["changed"][:] = -1
    with shelf.blocks_in(first, 2) as (block, _):
        assert not block.scratch
