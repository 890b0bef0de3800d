"""Two executor processes, on which insitu is not installed."""

import json
import subprocess
import sys

import numpy as np
import pytest

import insitu
from tests.spark.cluster import ROWS, X, fit
from tests.support.compare import assert_same_model


@pytest.fixture(scope="module")
def run(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("cluster")
    command = [sys.executable, "-m", "tests.spark.cluster", folder]
    # From the folder that holds `tests` but not `insitu`, which the executors must not find.
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-5_000:]
    return json.loads(result.stdout.splitlines()[-1]), lambda name: insitu.load(folder / f"{name}.json")


def test_killing_an_executor_in_mid_fit_leaves_the_same_model(run):
    seen, model = run
    assert len(seen["before"]) == len(seen["holders"]) == 2
    assert seen["killed"] in set(seen["before"]) - set(seen["after"])
    assert model("shaken").run_.passes > 4
    assert_same_model(model("shaken"), model("calm"), 1e-13)
    assert_same_model(model("shaken"), fit(ROWS))


def test_the_package_is_shipped_by_both_clients(run):
    seen, model = run
    assert [name for name in seen["shipped"] if name.endswith(f"insitu-{insitu.__version__}.zip")]
    assert seen["mean"] == pytest.approx(np.mean(ROWS["a"]))
    assert_same_model(model("remote"), insitu.PCA().fit(ROWS, columns=X))


def test_the_test_cluster_listens_on_loopback_only(run):
    assert {address.removeprefix("::ffff:") for address in run[0]["listening"]} == {"127.0.0.1"}
