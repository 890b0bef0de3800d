"""Replays Examples 4.1 and 4.2 of George and McCulloch (JASA 88, 1993).

The paper prints no data, so the tables are drawn afresh from the models that it describes.

    python examples/george_mcculloch.py
"""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import insitu

Floats = NDArray[np.float64]

# The rows, the draws, and whether x3 is a proxy for x5.
VARIANTS = {
    "as published": (60, 5000, False),
    "2,500 draws": (60, 2500, False),
    "120 rows": (120, 5000, False),
    "x3 a proxy for x5": (60, 5000, True),
}
TAU, C, TABLES = 0.33, 10, 25
SETTINGS = [(1, 5), (1, 10), (10, 100), (10, 500)]
BETA = np.repeat([0, 1, 2, 3], 15)


def five_predictors(rows: int, proxy: bool, seed: int) -> tuple[Floats, Floats]:
    """y = x4 + 1.2 x5 + N(0, 2.5²). Every variant starts with the same 60 rows."""
    z = np.random.default_rng(seed).normal(size=(rows, 6))
    x = z[:, :5]
    if proxy:
        x[:, 2] = x[:, 4] + 0.15 * x[:, 2]
    return x, x[:, 3] + 1.2 * x[:, 4] + 2.5 * z[:, 5]


def sixty_predictors() -> tuple[Floats, Floats]:
    """The predictors share one term, so that each two have correlation 0.5."""
    random = np.random.default_rng(1993)
    x = random.normal(size=(120, 60)) + random.normal(size=(120, 1))
    return x, x @ BETA + 2 * random.normal(size=120)


def fitted(model: insitu.SSVS, x: Floats, y: Floats) -> insitu.SSVS:
    return model.fit(pa.table({f"x{j + 1}": column for j, column in enumerate(x.T)} | {"y": y}), "y")


def example_4_1(variant: str, seed: int) -> insitu.SSVS:
    rows, draws, proxy = VARIANTS[variant]
    return fitted(
        insitu.SSVS(prior="mixture", tau=TAU, c=C, n_draws=draws), *five_predictors(rows, proxy, seed)
    )


def example_4_2(se_ratio: float, c: float) -> insitu.SSVS:
    return fitted(insitu.SSVS(prior="mixture", se_ratio=se_ratio, c=c, n_draws=30_000), *sixty_predictors())


def main() -> None:
    # One table of 60 rows says more about its luck than about the method, so the results are averaged.
    print("| Example 4.1 | x1 | x2 | x3 | x4 | x5 | Most often the top model |")
    print(f"|{' --- |' * 7}")
    for variant in VARIANTS:
        models = [example_4_1(variant, seed) for seed in range(TABLES)]
        chances = np.mean([model.inclusion_probabilities_ for model in models], axis=0)
        winners = Counter(" ".join(model.top_models_[0][0]) or "none" for model in models)
        top = ", ".join(f"{names} ({count})" for names, count in winners.most_common(3))
        print("|", " | ".join([variant, *(f"{chance:.2f}" for chance in chances), top]), "|")

    print("\n| Example 4.2: se_ratio, c | β = 0 | β = 1 | β = 2 | β = 3 | Wrongly in | Wrongly out |")
    print(f"|{' --- |' * 7}")
    for se_ratio, c in SETTINGS:
        chances = example_4_2(se_ratio, c).inclusion_probabilities_
        means = [f"{block.mean():.2f}" for block in np.split(chances, 4)]
        wrong = [str(np.sum(chances[BETA == 0] >= 0.5)), str(np.sum(chances[BETA > 0] < 0.5))]
        print("|", " | ".join([f"{se_ratio}, {c}", *means, *wrong]), "|")


if __name__ == "__main__":
    main()
