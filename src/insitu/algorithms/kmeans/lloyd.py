"""Lloyd's iterations, whole or in mini-batches. Runs are generators of requests, so several share their passes."""

from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from insitu.algorithms.kmeans.cells import Cells
from insitu.algorithms.kmeans.seeding import too_few_points
from insitu.arrays import Floats
from insitu.engines.scan import Summarizer
from insitu.errors import DataError
from insitu.summaries.clusters.clusters_of import Clusters, ClustersOf
from insitu.summaries.clusters.nearest import Batch, Detail, Nearest, Space
from insitu.summaries.terms import Inputs

# Two centres this close, in standard deviations, share out one cell's rows and take none of another's.
HAIR = 1e-2
MOST_REPAIRS = 50


@dataclass(frozen=True)
class Outcome:
    centres: Floats
    cells: Cells
    """The rows nearest to each centre."""
    iterations: int
    converged: bool
    silhouette: float

    @property
    def inertia(self) -> float:
        return float(self.cells.squares_about(self.centres).sum())


Run = Generator[ClustersOf, Clusters, Outcome]


@dataclass(frozen=True)
class Lloyd:
    space: Space
    weight: Inputs | None
    most_iterations: int
    tolerance: float
    """Iterations stop once one has moved the centres by no more than this, in summed squares."""
    batches: Sequence[Batch | None] = (None,)

    def request(
        self, centres: Floats, detail: Detail, batch: Batch | None = None, series: int = 0
    ) -> ClustersOf:
        return ClustersOf(Nearest(self.space, centres), self.weight, detail, batch, series)

    def run(
        self, centres: Floats, series: int = 0, last: Detail = "spread", earlier: Cells | None = None
    ) -> Run:
        """Move each centre to the mean of the rows nearest to it, and of its `earlier` rows, until they rest.

        With mini-batches the centres move after each one, and its sums replace those of its last visit. The
        first sweep is thus Sculley's mini-batch k-means, and later ones converge to a fixed point of Lloyd's.
        """
        count, converged, steps = len(self.batches), False, 0
        n, sums = (earlier.n, earlier.n[:, None] * earlier.mean) if earlier else (0.0, 0.0)
        latest, path = deque[Clusters](maxlen=count), deque([centres], count + 1)
        for batch in islice(cycle(self.batches), self.most_iterations * count):
            steps += 1
            latest.append((yield self.request(centres, "means", batch, series)))
            weights = np.sum([part.n for part in latest], axis=0) + n
            if len(latest) == count and not weights.all():
                centres = yield from self._repaired(centres, series)
                latest, path = deque(maxlen=count), deque([centres], count + 1)
                continue
            totals = np.sum([part.sums for part in latest], axis=0) + sums
            centres = np.divide(totals, weights[:, None], out=centres.copy(), where=weights[:, None] > 0)
            path.append(centres)
            if converged := len(path) > count and bool(((centres - path[0]) ** 2).sum() <= self.tolerance):
                break
        spread = yield self.request(centres, last, series=series)
        if not earlier and not spread.n.all():
            centres = yield from self._repaired(centres, series)
            spread = yield self.request(centres, last, series=series)
        cells = Cells.about(centres, spread)
        silhouette = float(spread.silhouettes.sum() / spread.n.sum())
        return Outcome(
            centres, earlier + cells if earlier else cells, -(-steps // count), converged, silhouette
        )

    def _repaired(self, centres: Floats, series: int) -> Generator[ClustersOf, Clusters, Floats]:
        """Centres that all have rows: those that had none go to halve the widest clusters."""
        were_points = False
        for _ in range(MOST_REPAIRS):
            cells = Cells.about(centres, (yield self.request(centres, "spread", series=series)))
            empty, widths = np.flatnonzero(cells.n == 0), cells.scatter.sum(axis=1)
            if not len(empty):
                return centres
            if were_points and not widths.any():
                raise too_few_points(len(cells) - len(empty), len(cells))
            centres, were_points = cells.mean.copy(), not widths.any()
            for spare, wide in zip(
                empty, np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)], strict=False
            ):
                column = cells.scatter[wide].argmax()
                step = max(
                    HAIR * np.sqrt(cells.variance[wide, column]), np.spacing(abs(centres[wide, column]))
                )
                centres[spare] = centres[wide]
                centres[[wide, spare], column] += [-step, step]
        raise DataError(f"The rows are too alike to fill {len(centres):,} clusters. Ask for fewer.")


def together(scan: Summarizer, runs: Sequence[Run]) -> list[Outcome]:
    """Each pass answers the next request of every run that is still going."""
    asked, outcomes = {i: next(run) for i, run in enumerate(runs)}, {}
    while asked:
        for i, answer in zip(list(asked), scan.summarize_all(list(asked.values()), keep=True), strict=True):
            try:
                asked[i] = runs[i].send(answer)
            except StopIteration as end:
                outcomes[i] = end.value
                del asked[i]
    return [outcomes[i] for i in range(len(runs))]
