"""From how a number is spread to its bins, and from a cut between bins back to a threshold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from insitu.arrays import Floats
from insitu.summaries.trees.spread import Spread

# Every decimal of this many digits survives a round trip through a double.
FAITHFUL_DIGITS = 15


@dataclass(frozen=True)
class Binning:
    """Bin i holds the values above `tops[i - 1]`, up to `tops[i]`. None of them is below `bottoms[i]`."""

    bottoms: Floats
    tops: Floats
    exact: bool
    """Whether each bin holds one value."""

    @classmethod
    def of(cls, spread: Spread, most: int | None) -> Self:
        """Every value if there are at most `most`, and otherwise bins of about equal weight."""
        order = np.argsort(spread.values, kind="stable")
        near, far = spread.values[order], np.where(spread.values == 0, 0, spread.far_ends)[order]
        if not spread.shift and (most is None or len(near) <= most):
            return cls(near, near, True)
        last = _last_cells(spread.weights[order], most or len(near))
        low, high = np.minimum(near, far), np.maximum(near, far)
        if not spread.shift:
            return cls(low[np.append(0, last[:-1] + 1)], high[last], False)
        # The cells' own ends are long binary fractions. A short decimal close by does as well, and reads better.
        starts, stops = (high - (high - low) / 4)[last[:-1]], low[last[:-1] + 1]
        edges = np.unique(np.where(starts == 0, 0.0, between(starts, stops)))
        return cls(np.append(low[0], edges), np.append(edges, high[-1]), False)

    @property
    def edges(self) -> Floats:
        return self.tops[:-1]

    def threshold(self, left: int, right: int, at_a_value: bool) -> float:
        """Halfway between two bins; or, as C4.5 has it, the greatest value in the table that is not past that."""
        low, high = float(self.tops[left]), float(self.bottoms[right])
        middle = low / 2 + high / 2
        middle = middle if low <= middle < high else low
        if not at_a_value:
            short = float(f"{middle:.{FAITHFUL_DIGITS}g}")
            return short if low <= short < high else middle
        at = min(max(int(self.tops.searchsorted(middle, "right")) - 1, left), right - 1)
        value = float(self.tops[at])
        # A longer value may be the double nearest to a DECIMAL, which a rule would compare with the DECIMAL itself.
        is_short = float(f"{value:.{FAITHFUL_DIGITS}g}") == value
        return value if is_short else float(between(self.tops[at], self.bottoms[at + 1]))


def between(low: Floats, high: Floats) -> Floats:
    """For each pair, a short decimal above `low` and below `high`; or `low`, if there is no room."""
    middle, gap = low / 2 + high / 2, high / 2 - low / 2
    found = np.where((middle == 0) & (gap > 0), 0.0, low)
    with np.errstate(all="ignore"):
        size, finest = np.floor(np.log10(np.abs([middle, gap])))
        for place in (np.minimum(finest, size), np.minimum(finest + 1, size)):
            # Powers of ten are exact and their inverses are not, so each side has its own formula.
            power = 10.0 ** np.abs(place)
            short = np.where(place < 0, np.round(middle * power) / power, np.round(middle / power) * power)
            found = np.where((low < short) & (short < high), short, found)
    return found


def _last_cells(weights: Floats, bins: int) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
    """The last cell of each bin. A heavy cell takes only one bin's worth, which leaves more for the others."""
    ranked = np.sort(weights)[::-1][:bins]
    shares = (weights.sum() - np.cumsum(ranked) + ranked) / (bins - np.arange(len(ranked)))
    share = shares[np.argmax(ranked <= shares * (1 + 1e-9))] if len(weights) > bins else weights.min()
    filled = np.cumsum(np.minimum(weights, share)) / share
    # A cell goes to the bin that holds its middle. The nudge keeps rounding from deciding exact ties.
    middles = np.floor(filled - np.minimum(weights, share) / share / 2 + 1e-7)
    return np.append(np.flatnonzero(np.diff(np.minimum(middles, bins - 1))), len(weights) - 1)
