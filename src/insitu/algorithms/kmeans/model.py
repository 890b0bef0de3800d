"""k-means, as a model."""

import math
import re
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from insitu import limits
from insitu.algorithms.kmeans import report
from insitu.algorithms.kmeans.cells import Cells
from insitu.algorithms.kmeans.clustering import Clustering
from insitu.algorithms.kmeans.lloyd import Lloyd, together
from insitu.algorithms.kmeans.seeding import best_seeds, dissect, too_few_points
from insitu.algorithms.matrix import Matrix
from insitu.algorithms.metrics import Distortion, row_counts
from insitu.algorithms.model import Fit, Model
from insitu.algorithms.parameters import Count, Seed, Size, doc
from insitu.algorithms.predictor import Source, Wanted
from insitu.algorithms.projection import oriented
from insitu.arrays import Floats
from insitu.errors import DataError, ParameterError, listing
from insitu.placement.workload import Shape, Workload
from insitu.reports.blocks import Grid, Section
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.clusters.clusters_of import ClustersOf
from insitu.summaries.clusters.nearest import Batch, Nearest, Space
from insitu.summaries.moments import Moments
from insitu.summaries.profile import ProfileOf
from insitu.summaries.terms import Inputs
from insitu.tables.dataset import Dataset
from insitu.tables.spec import Needs

USUAL_CLUSTERS = 8
MOST_CANDIDATES = 50
USUAL_BATCHES, SMALLEST_BATCH = 8, 1_024
# Movement below this share of the variance is the rounding of the sums.
AT_REST = 1e-22

K = Annotated[int, Meta(ge=1, le=limits.CLUSTERS)]
Span = Annotated[str, Meta(pattern=r"^[0-9]{1,4}(-|\.\.)[0-9]{1,4}$")]


class KMeans(Model[Clustering]):
    """Minimises the inertia: the sum over rows of the squared distance to the nearest centre."""

    name = "kmeans"
    title = "k-means"
    needs: ClassVar[Needs] = Needs(categories=False)
    result_type = Clustering
    offers = frozenset({"errors"})

    n_clusters: Annotated[
        K | Span | Annotated[tuple[K, ...], Meta(min_length=1)] | None,
        doc(
            "How many clusters; or several numbers, such as 2-10, to compare. By default 8, or those of init."
        ),
    ] = None
    init: Annotated[
        Literal["k-means++", "random"] | tuple[tuple[float, ...], ...],
        doc("How to start: 'k-means++' (on summaries), 'random', or the centres themselves."),
    ] = "k-means++"
    n_init: Annotated[int, Meta(ge=1, le=1_000), doc("How many k-means++ seedings to compare.")] = 10
    max_iter: Annotated[Count, doc("The most sweeps through the rows.")] = 300
    tol: Annotated[
        Size, doc("Stop when the centres' squared movement is at most this share of a column's variance.")
    ] = 1e-4
    algorithm: Annotated[
        Literal["batch", "online"],
        doc("'batch' is Lloyd's; 'online' takes mini-batches, and can be updated."),
    ] = "batch"
    batch_size: Annotated[Count | None, doc("Rows in a mini-batch; by default, an eighth of them.")] = None
    scale: Annotated[bool, doc("Give every column unit variance first, so that its units do not matter.")] = (
        False
    )
    random_state: Annotated[Seed | None, doc("The seed for the starting centres and the mini-batches.")] = 0

    def _check_parameters(self) -> None:
        given: object = self.n_clusters
        if isinstance(given, range):
            self.n_clusters = tuple(given[: limits.CLUSTERS])
        super()._check_parameters()
        counts = self._counts
        if not counts or counts[0] < 1 or counts[-1] > limits.CLUSTERS:
            raise ParameterError(f"n_clusters must rise from at least 1 to at most {limits.CLUSTERS:,}.")
        limits.check(len(counts), MOST_CANDIDATES, "numbers of clusters to compare", "Take larger steps.")
        if not isinstance(self.init, str) and counts != [len(self.init)]:
            raise ParameterError(f"init has {len(self.init):,} centres, but n_clusters is {self.n_clusters}.")

    @property
    def _counts(self) -> list[int]:
        given = self.n_clusters
        if given is None:
            return [USUAL_CLUSTERS if isinstance(self.init, str) else len(self.init)]
        if isinstance(given, str):
            first, last = map(int, re.findall("[0-9]+", given))
            return list(range(first, last + 1))
        return [given] if isinstance(given, int) else sorted(set(given))

    def _workload(self, shape: Shape) -> Workload:
        """Seeding takes about six passes, and an ordinary table about as many iterations."""
        k, passes = (
            self._counts[-1],
            6 * isinstance(self.init, str) + min(self.max_iter, 8) * len(self._counts),
        )
        distances = shape.numbers * k
        each = Workload(
            1,
            0,
            2.2 * distances + 9 * shape.numbers,
            5 * distances + 20 * shape.numbers,
            3 * distances,
            6 * distances,
            0.001,
        )
        return Workload.of_moments(shape).then(passes, each, shape)

    def _solve(self, data: Dataset) -> Clustering:
        offered = [column.name for column in data.design.columns]
        moments = Matrix(data, keep=True).moments
        space = self._space(data, moments)
        mean, scatter = _placed(moments, space)
        whole = Cells(moments.rows[None], moments.n[None], mean[None], scatter.diagonal()[None])
        random = np.random.default_rng(self.random_state)
        lloyd = self._lloyd(data, space, whole, float(moments.rows), random)
        if isinstance(self.init, str):
            starts = self._seeds(data, lloyd, whole, random)
        else:
            starts = [(self._given_centres(data, offered) - space.origin) * space.stretch]
        several = len(self._counts) > 1
        runs = [lloyd.run(start, i, "silhouette" if several else "spread") for i, start in enumerate(starts)]
        outcomes = together(data.scan, runs)
        best = max(outcomes, key=lambda outcome: outcome.silhouette)
        sweep = np.array([(len(o.centres), o.inertia, o.silhouette) for o in outcomes]) if several else None
        nearest = Nearest(replace(space, numbers=data.design.scoring_inputs()[0]), best.centres)
        return Clustering(nearest, best.cells, best.iterations, best.converged, *_first_axes(scatter), sweep)

    def _solve_more(self, data: Dataset, earlier: Fit[Clustering]) -> Clustering:
        if self.algorithm != "online":
            raise ParameterError(
                "Batch k-means cannot be updated, since new rows may move old ones to other clusters. "
                "Fit it again on all the rows, or use algorithm='online'."
            )
        old, moments = earlier.result, data.scan.summarize(data.moments_of(data.design), keep=True)
        data.count_rows(float(moments.rows), float(moments.seen))
        if not np.isfinite(moments.scatter).all():
            raise DataError("The new rows hold values too large to square.")
        if not moments.rows:
            return old
        space = replace(old.nearest.space, numbers=data.inputs(data.design.numbers))
        random = np.random.default_rng(self.random_state)
        lloyd = self._lloyd(data, space, old.cells.pooled(), float(moments.rows), random)
        (new,) = together(data.scan, [lloyd.run(old.nearest.centres, earlier=old.cells)])
        nearest, iterations = replace(old.nearest, centres=new.centres), old.iterations + new.iterations
        return Clustering(nearest, new.cells, iterations, new.converged, old.axes, old.axis_shares)

    def _space(self, data: Dataset, moments: Moments) -> Space:
        """The origin is a round number near the mean, so that whole numbers keep exact sums and exact ties."""
        spread = np.sqrt(moments.variance)
        grid = 2.0 ** np.floor(np.log2(np.where(spread > 0, spread, 1)))
        # It is never 0, which would need a guard against underflow in SQL.
        origin = np.where(spread > 0, (np.floor(moments.mean / grid) + 0.5) * grid, moments.mean)
        stretch = 1 / np.where(self.scale & (spread > 0), spread, 1)
        return Space(data.inputs(data.design.numbers), origin + 0.0, stretch)

    def _lloyd(
        self, data: Dataset, space: Space, whole: Cells, rows: float, random: np.random.Generator
    ) -> Lloyd:
        variance = whole.variance[0]
        tolerance = max(self.tol, AT_REST) * float(variance.mean())
        size = self.batch_size or max(rows / USUAL_BATCHES, SMALLEST_BATCH)
        count = min(math.ceil(rows / size), limits.BATCHES) if self.algorithm == "online" else 1
        if count == 1:
            return Lloyd(space, data.weight, self.max_iter, tolerance)
        mixing = random.uniform(1e4, 2e4, len(variance)) / np.sqrt(np.where(variance > 0, variance, 1))
        return Lloyd(
            space, data.weight, self.max_iter, tolerance, [Batch(mixing, count, i) for i in range(count)]
        )

    def _seeds(self, data: Dataset, lloyd: Lloyd, whole: Cells, random: np.random.Generator) -> list[Floats]:
        counts = self._counts
        if counts == [1]:
            return [whole.mean]
        if self.init == "random":
            spread = np.sqrt(whole.variance)
            return [whole.mean + spread * random.standard_normal((k, spread.size)) for k in counts]

        def measure(centres: Floats) -> Cells:
            return Cells.about(centres, data.scan.summarize(lloyd.request(centres, "spread"), keep=True))

        cells = dissect(whole, counts[-1], measure, random)
        if len(cells) < counts[0]:
            raise too_few_points(len(cells), counts[0])
        return [best_seeds(cells, k, self.n_init, random) for k in counts if k <= len(cells)]

    def _given_centres(self, data: Dataset, offered: list[str]) -> Floats:
        """They may have a value for each column in use, or also for those that turned out to be constant."""
        used, widths = [column.name for column in data.design.columns], {len(centre) for centre in self.init}
        if widths not in ({len(used)}, {len(offered)}):
            raise ParameterError(f"Each centre in init needs {len(used):,} values, for {listing(used)}.")
        centres = np.array(self.init, float)
        if not (abs(centres) < 1e150).all():
            raise ParameterError("The centres in init must be finite, and small enough to square.")
        return centres if widths == {len(used)} else centres[:, [offered.index(name) for name in used]]

    @property
    def cluster_centers_(self) -> Floats:
        """In the table's own units, with `scale` too."""
        return self.result_.in_units(self.result_.nearest.centres)

    @property
    def n_clusters_(self) -> int:
        return self.result_.nearest.size

    @property
    def cluster_sizes_(self) -> Floats:
        """The total weight of each cluster's rows."""
        return self.result_.cells.n

    @property
    def inertia_(self) -> float:
        """With `scale`, in standard deviations."""
        return float(self.result_.squares.sum())

    @property
    def n_iter_(self) -> int:
        return self.result_.iterations

    @property
    def converged_(self) -> bool:
        return self.result_.converged

    @property
    def sweep_(self) -> dict[int, dict[str, float]]:
        """For each k that was compared, its `inertia` and simplified `silhouette`."""
        rows = [] if self.result_.sweep is None else self.result_.sweep.tolist()
        return {int(k): {"inertia": inertia, "silhouette": silhouette} for k, inertia, silhouette in rows}

    def _score(self, frame: Frame, wanted: Wanted) -> dict[str, Sql]:
        nearest = self.result_.nearest
        if not wanted.errors:
            return {"prediction": nearest.code(frame)}
        return {"prediction": frame.let(nearest.code(frame)), "squared_error": nearest.squared_error(frame)}

    @property
    def _metrics(self) -> Distortion:
        return Distortion("inertia")

    def _measure(self, source: Source, weight: Sql | None) -> dict[str, Any]:
        """One of Lloyd's passes, which a kernel takes several times faster than the scoring query would."""
        assert source.table
        nearest, inputs = self.result_.nearest, self._scoring_inputs(source)
        source.frame.inputs = [*inputs, weight] if weight else inputs
        requests = ClustersOf(nearest, Inputs((len(inputs),)) if weight else None, "spread"), ProfileOf(())
        with source.table.engine.scan(source.frame) as scan:
            found, every = scan.summarize_all(requests)
        counts = row_counts(found.rows.sum(), every.rows)
        return counts | self._metrics.of(float(found.n.sum()), float(found.squares.sum()))

    def table(self) -> Grid:
        return report.centres(self.result_, self.feature_names_)

    def _report(self) -> list[Section]:
        return report.sections(self.result_, self.feature_names_, self.scale)


def _placed(moments: Moments, space: Space) -> tuple[Floats, Floats]:
    """The mean and the scatter matrix, in the space's coordinates."""
    mean = ((moments.origin - space.origin) + moments.offset) * space.stretch
    return mean, moments.scatter * space.stretch * space.stretch[:, None]


def _first_axes(scatter: Floats) -> tuple[Floats, Floats]:
    """The first two principal axes, and their shares of the variance."""
    squares, vectors = np.linalg.eigh(scatter)
    lacking = (0, max(2 - len(squares), 0))
    axes, shares = oriented(vectors.T[::-1][:2]), squares[::-1][:2].clip(0) / (squares.sum() or 1.0)
    return np.pad(axes, [lacking, (0, 0)]), np.pad(shares, lacking)
