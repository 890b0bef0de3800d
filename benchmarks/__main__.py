import argparse
import os
import sys
from importlib import import_module

# Some machines pin OpenBLAS to an old processor, which slows both sides. It is read once, at import.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

# Each names a function that takes a `Bench`.
WORKLOADS = {
    "duckdb": "moments.on_duckdb",
    "postgres": "moments.on_postgres",
    "iterative": "iterative.on_duckdb",
    "iterative-postgres": "iterative.on_postgres",
    "iterative-flights": "iterative.on_flights",
    "ssvs": "ssvs.against_boom",
    "ssvs-growth": "ssvs.growth",
    "trees": "trees.on_duckdb",
    "trees-postgres": "trees.on_postgres",
    "trees-j48": "trees.against_j48",
    "trees-growth": "trees.growth",
    "trees-shapes": "trees.other_shapes",
    "spark": "spark.against_mllib",
    "mate": "language.against_cube",
    "mate-rules": "language.rules",
    "mate-zoo": "language.zoo",
    "workflow": "workflow.groups_and_folds",
    "scoring": "workflow.scoring",
    "files": "files.csv",
    "service": "service.responsiveness",
    "sweep": "sweep.on_duckdb",
    "sweep-postgres": "sweep.on_postgres",
    "sweep-plain": "sweep.on_plain_postgres",
    "sweep-spark": "sweep.on_spark",
    "placement": "placement.check",
    "placement-calibration": "placement.calibrate",
    "memory": "process.memory",
    "limits": "process.past_limits",
    "start-up": "process.start_up",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time insitu beside its peers.")
    parser.add_argument("workloads", nargs="*", help=f"by default, all: {', '.join(WORKLOADS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiply the rows by this")
    parser.add_argument(
        "--repeats", type=int, default=5, help="timed runs of each side, after one to warm up"
    )
    parser.add_argument("--only", default="", help="run only the races whose title matches this pattern")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    from benchmarks.harness import Bench

    bench = Bench(arguments.scale, arguments.repeats, arguments.only)
    for name in arguments.workloads or WORKLOADS:
        module, _, function = WORKLOADS[name].rpartition(".")
        getattr(import_module(f"benchmarks.{module}"), function)(bench)
    sys.exit(bool(bench.missed))


main()
