"""What a k-means fit leaves behind."""

from insitu.algorithms.kmeans.cells import Cells
from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.summaries.clusters.nearest import Nearest


class Clustering(Record, frozen=True):
    """Everything is in the coordinates of `nearest.space`."""

    nearest: Nearest
    cells: Cells
    iterations: int
    converged: bool
    axes: Floats
    """The first two principal axes; of a single column, the second is 0."""
    axis_shares: Floats
    sweep: Floats | None = None
    """For each k that was tried: k, the inertia and the simplified silhouette."""

    def __post_init__(self) -> None:
        shape = self.nearest.centres.shape
        require(self.cells.mean.shape == shape and self.axes.shape == (2, shape[1]), "sizes differ")
        require(self.axis_shares.shape == (2,), "each axis needs its share")
        require(self.sweep is None or self.sweep.shape[1:] == (3,), "each k needs two measures")

    def in_units(self, z: Floats) -> Floats:
        """Points in the table's own units."""
        return self.nearest.space.origin + z / self.nearest.space.stretch

    @property
    def squares(self) -> Floats:
        """Each cluster's part of the inertia."""
        return self.cells.squares_about(self.nearest.centres)
