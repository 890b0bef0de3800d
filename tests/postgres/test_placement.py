"""The suggestion of where to run. How close its estimates come is measured in `benchmarks/placement.py`."""

import json

import pytest

import insitu
from insitu.algorithms.registry import ALGORITHMS
from insitu.placement.costs import Prices
from insitu.tables.spec import Spec
from tests.contract.test_contract import Algorithm, rows
from tests.support.cli import run
from tests.support.proxy import Proxy


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_is_estimated_everywhere(place, name):
    algorithm = Algorithm(name)
    suggestion = algorithm.type().suggest(place.load(rows()), algorithm.target, algorithm.columns)
    options = {option.mode: option for option in suggestion.options}
    assert list(options) == ["local", "hybrid", "cloud"]
    assert all(option.seconds > 0 for option in options.values())
    assert options[suggestion.best].obstacle is None
    assert options["cloud"].obstacle


def test_rows_leave_only_where_that_is_allowed(cluster, big):
    """Many passes of plain SQL take dozens of times longer than one export."""
    with insitu.connect(cluster.url()) as db:
        assert insitu.KMeans(40).suggest(db.table(big)).best == "hybrid"
    with insitu.connect(cluster.url(), allow_rows_out=True) as db:
        assert insitu.KMeans(40, max_iter=3).fit(db.table(big)).run_.mode == "cloud"


def test_a_slow_link_keeps_the_work_in_the_database(cluster, big):
    with Proxy(cluster.port, megabits=5) as link:
        with insitu.connect(cluster.url(port=link.port), allow_rows_out=True) as db:
            suggestion = insitu.PCA().suggest_spec(db.table(big), Spec(), Prices(per_gb=10))
        assert link.received < 300_000, "probes are short"
    local, _, cloud = suggestion.options
    assert (suggestion.best, suggestion.rows) == ("hybrid", 150_000)
    assert "not installed" in local.obstacle
    assert cloud.bytes_out == pytest.approx(150_000 * 20 * 12, rel=0.05)
    assert cloud.cost == pytest.approx(cloud.bytes_out / 1e8)


def test_the_command(cluster, big):
    printed = run(
        "suggest", "ssvs", cluster.url("routines"), "--table", big, "--target", "x0", "--json"
    ).stdout
    assert [bool(option["obstacle"]) for option in json.loads(printed)["options"]] == [False, False, True]
