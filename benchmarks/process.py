"""Whole processes: how long a small job takes from the shell, and how much memory a large one adds."""

import compileall
import os
import re
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb

import insitu
from benchmarks.harness import Bench, Peer, timed
from insitu import limits

SCRIPT = """
import sys, pandas
from sklearn.{module} import {name}
rows = pandas.read_csv(sys.argv[1]).drop(columns="home_id").dropna()
y = rows.pop({target!r}) if {target!r} else None
print({name}().fit(rows.select_dtypes("number") if y is None else pandas.get_dummies(rows), y))
"""
PEERS = {
    "linear": ("linear_model", "LinearRegression", "price"),
    "logistic": ("linear_model", "LogisticRegression", "sold_fast"),
    "pca": ("decomposition", "PCA", None),
    "svd": ("decomposition", "TruncatedSVD", None),
    "kmeans": ("cluster", "KMeans", None),
    "naive-bayes": ("naive_bayes", "GaussianNB", "sold_fast"),
    "tree": ("tree", "DecisionTreeClassifier", "sold_fast"),
}
CAP_BYTES, CAP_SECONDS = 2 << 30, 60
PAST_LIMITS = {
    "columns": "pca wide",
    "levels of a category": "tree t --target label --columns x,huge",
    "features": "linear t --target y --columns x,large",
    "classes": "naive-bayes t --target many --columns x",
    "a million classes": "tree t --target huge --columns x",
    "groups": "linear t --target y --columns x --by huge",
    "cells of a summary": "linear t --target y --columns x,many --by large",
    "clusters": "kmeans t --columns x,y --n-clusters 1001",
}
# Prints the process's peak memory in MB, and the seconds that the work took.
MEASURED = """
import re, sys, time, insitu
db = insitu.connect(sys.argv[1], read_only=True, memory_budget={budget})
db.engine.fetch("SET memory_limit = '500MB'")
table, x = db.table("t").where("rowid < {rows}"), [f"x{{j}}" for j in range(20)]
started = time.perf_counter()
{work}
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024, time.perf_counter() - started)
"""


def _run(*arguments: object) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


def start_up(bench: Bench) -> None:
    compileall.compile_dir(Path(insitu.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        insitu.example(344).write(path := Path(folder, "homes.csv"))
        for algorithm, (module, name, target) in PEERS.items():
            script = SCRIPT.format(module=module, name=name, target=target)
            bench.race(
                f"A CSV of 344 rows, insitu fit {algorithm}",
                partial(
                    _run, "-m", "insitu", "fit", algorithm, path, *(["--target", target] if target else [])
                ),
                Peer("a pandas and scikit-learn script", partial(_run, "-c", script, path), 1.5),
            )


def past_limits(bench: Bench) -> None:
    """Each refusal from the command line, in a process that is killed at 2 GB or 60 s of processor time."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))

    rows = bench.rows(5_000_000)
    with tempfile.TemporaryDirectory() as folder:
        with duckdb.connect(path := Path(folder, "past.duckdb")) as connection:
            connection.execute(
                "SET enable_progress_bar = false; CREATE TABLE t AS SELECT random() AS x, random() AS y, "
                "range % 2 AS label, 'v' || range % 1000000 AS huge, 'v' || range % 4001 AS large, "
                f"'v' || range % 1001 AS many FROM range({rows})"
            )
            columns = ", ".join(f"random() AS x{j}" for j in range(limits.COLUMNS + 1))
            connection.execute(f"CREATE TABLE wide AS SELECT {columns} FROM range(1000)")
        for what, arguments in PAST_LIMITS.items():
            algorithm, *flags = arguments.split()
            command = [sys.executable, "-m", "insitu", "fit", algorithm, path, "--table", *flags]
            seconds, done = timed(
                partial(subprocess.run, command, capture_output=True, text=True, preexec_fn=cap)
            )
            line = f"{what}: {seconds:.1f} s. {done.stderr.strip()[-200:]}"
            bench.verdict(line, done.returncode == 2 and bool(re.search("limit|<= ", done.stderr)))


def memory(bench: Bench) -> None:
    """Peak memory on a DuckDB file, less that of a bare scan of it; and the time at a tenth of the rows."""
    rows, budget = bench.rows(50_000_000), 400_000_000
    works = {
        "linear": "insitu.LinearRegression().fit(table, 'y', x)",
        "PCA": "insitu.PCA().fit(table, columns=x)",
        "naive Bayes": "insitu.NaiveBayes().fit(table, 'label', x)",
        "k-means, 3 iterations, budget 400 MB": "insitu.KMeans(2, max_iter=3).fit(table, columns=x)",
        "tree, depth 3, budget 400 MB": "insitu.DecisionTree('cart', max_depth=3).fit(table, 'label', x)",
    }
    with tempfile.TemporaryDirectory() as folder:
        with duckdb.connect(path := Path(folder, "large.duckdb")) as connection:
            columns = ", ".join(f"random()::FLOAT AS x{j}" for j in range(20))
            connection.execute("SET force_compression = 'uncompressed'; SET enable_progress_bar = false")
            connection.execute(
                "CREATE TABLE t AS SELECT *, x0 + random() AS y, x1 > 0.5 AS label "
                f"FROM (SELECT {columns} FROM range({rows}))"
            )

        def measure(work: str, count: int) -> list[float]:
            return [
                float(part)
                for part in _run("-c", MEASURED.format(budget=budget, rows=count, work=work), path).split()
            ]

        floor, _ = measure("db.engine.fetch('SELECT sum(COLUMNS(* EXCLUDE label)) FROM t')", rows)
        print(f"A bare scan of {rows:,} x 20 peaks at {floor:.0f} MB")
        for name, work in works.items():
            if bench.wants(name):
                (_, tenth), (peak, whole) = measure(work, rows // 10), measure(work, rows)
                allowed = 300 + budget / 1e6 * ("budget" in name)
                bench.verdict(
                    f"  {name} adds {peak - floor:.0f} MB (at most {allowed:.0f})", peak - floor <= allowed
                )
                bench.verdict(
                    f"    {whole:.1f} s, {whole / tenth:.1f}x the time on a tenth (at most 12x)",
                    whole <= 12 * tenth,
                )
