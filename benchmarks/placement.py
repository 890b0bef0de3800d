"""How good the cost model is: its estimates beside the real times, over algorithms, shapes and link speeds."""

import statistics
from functools import partial

import insitu
from benchmarks.data import in_postgres, standard
from benchmarks.harness import Bench, timed
from benchmarks.shapes import categories
from tests.support.proxy import Proxy

MODELS = {
    "linear": (insitu.LinearRegression, "y"),
    "pca": (insitu.PCA, None),
    "naive-bayes": (insitu.NaiveBayes, "label"),
    "logistic": (insitu.LogisticRegression, "label"),
    "kmeans": (partial(insitu.KMeans, 4), None),
    "tree": (partial(insitu.DecisionTree, "cart", max_depth=4), "label"),
    "ssvs": (insitu.SSVS, "y"),
}
# The model's constants were set on the first list. Only the second counts.
CALIBRATION = {
    "5,000 x 10": lambda: standard(5_000, 10),
    "100,000 x 20": lambda: standard(100_000, 20),
    "2,000 x 30": lambda: standard(2_000, 30, 1),
    "30,000 x 6 and 4 categories": lambda: categories(30_000, (3, 5, 8, 20)),
    "250,000 x 8": lambda: standard(250_000, 8, 2),
}
CHECK = {
    "8,000 x 14": lambda: standard(8_000, 14, 3),
    "60,000 x 6 and 2 categories": lambda: categories(60_000, (4, 12)),
    "150,000 x 11": lambda: standard(150_000, 11, 4),
}
LINKS = (None, 100, 10)
# A mode that is sure to take this long, and to lose, is not run.
HOPELESS_SECONDS = 1.5


def calibrate(bench: Bench) -> None:
    _grid(bench, CALIBRATION, LINKS[:1])


def check(bench: Bench) -> None:
    _grid(bench, CHECK, LINKS)


def _grid(bench: Bench, shapes: dict, links: tuple) -> None:
    errors, good = [], []
    for shape, make in shapes.items():
        if not any(bench.wants(f"{shape}, {name}") for name in MODELS):
            continue
        with in_postgres(make()) as roles:
            for stored, role in zip(roles, ("routines", "plain"), strict=True):
                port = int(stored.url.rpartition(":")[2].partition("/")[0])
                for megabits in links:
                    with Proxy(port, megabits) as link:
                        url = stored.url.replace(f":{port}/", f":{link.port if megabits else port}/")
                        with insitu.connect(url, allow_rows_out=True) as db:
                            for name in (name for name in MODELS if bench.wants(f"{shape}, {name}")):
                                print(f"{shape}, {role}, {megabits or 'unthrottled'}, {name}: ", end="")
                                case_errors, is_good = _case(db.table("t"), name, megabits)
                                errors, good = errors + case_errors, [*good, is_good]
    share, median = statistics.mean(good), statistics.median(errors)
    bench.verdict(
        f"Within 20% of the fastest in {sum(good)} of {len(good)} cases, {share:.0%} (required 90%)",
        share >= 0.9,
    )
    bench.verdict(f"Median error of {len(errors)} estimates: {median:.0%} (required under 30%)", median < 0.3)


def _case(table: insitu.Table, name: str, megabits: int | None) -> tuple[list[float], bool]:
    make, target = MODELS[name]
    options = {"target": target, "exclude": {"y", "label"} - {target}}
    if not table.engine.why_not_inside():
        for mode in ("hybrid", "local"):  # so that the sessions have loaded what the algorithm needs
            make().fit(table if mode == "hybrid" else table.limit(300), mode=mode, **options)
    make().fit(table.limit(300), mode="cloud", **options)
    suggestion, seconds = make().suggest(table, **options), {}
    estimates = {option.mode: option for option in suggestion.options if not option.obstacle}
    for mode, option in estimates.items():
        carrying = (
            table.count() * 8 * len(table.columns) * 8e-6 / megabits if megabits and mode == "cloud" else 0
        )
        if mode == suggestion.best or carrying < max(
            HOPELESS_SECONDS, 1.2 * min(seconds.values(), default=0)
        ):
            run = partial(make().fit, table, mode=mode, **options)
            seconds[mode] = timed(run, pause=False)[0]
            if option.seconds < 0.15:
                seconds[mode] = statistics.median(
                    [seconds[mode], *(timed(run, pause=False)[0] for _ in range(2))]
                )
    is_good = seconds[suggestion.best] <= 1.2 * min(seconds.values())
    pairs = ", ".join(
        f"{mode} {estimates[mode].seconds:.3f} for {real:.3f}" for mode, real in seconds.items()
    )
    print(f"{pairs}; suggests {suggestion.best}{'' if is_good else ', WRONGLY'}", flush=True)
    return [abs(estimates[mode].seconds / real - 1) for mode, real in seconds.items()], is_good
