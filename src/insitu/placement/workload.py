"""How much work a fit is, wherever it runs. Each algorithm states this from the table's shape alone."""

from dataclasses import dataclass

from insitu.tables.spec import Needs, Spec
from insitu.tables.table import Table

# Counting these would take a pass, so the estimates assume them.
LEVELS, CLASSES, GROUPS = 8, 2, 10


@dataclass(frozen=True)
class Shape:
    rows: int
    numbers: int
    categories: int
    texts: int
    """Columns whose values are counted, even if the model cannot use them."""
    classes: int
    groups: int
    inputs: int
    """Values read from each row."""

    @classmethod
    def of(cls, table: Table, spec: Spec, needs: Needs, rows: int) -> "Shape":
        kinds = [
            "text" if name in spec.categorical else table.schema[name]
            for name in spec.candidates(table.schema)
        ]
        numbers = sum(kind in ("integer", "number") for kind in kinds)
        texts = sum(kind in ("text", "boolean") for kind in kinds)
        categories = texts * needs.categories
        inputs = numbers + categories + bool(needs.target) + bool(spec.weights) + bool(spec.by)
        return cls(
            rows,
            numbers,
            categories,
            texts,
            CLASSES * (needs.target == "class"),
            GROUPS if spec.by else 1,
            inputs,
        )

    @property
    def columns(self) -> int:
        return self.numbers + self.categories

    @property
    def features(self) -> int:
        return self.numbers + self.categories * LEVELS


@dataclass(frozen=True)
class Workload:
    """Totals over all passes. Seconds are those of the reference machine (see `probes.slowness`)."""

    passes: float = 1
    scans: float = 1
    """The passes that read the table, where kernels keep the rows in between."""
    aggregates: float = 0
    """The work on one row in plain SQL, counted in `SUM(a * b)`s."""
    terms: float = 0
    """The size of those queries' text, in the same unit."""
    flops: float = 0
    """The work on one row in the kernels, counted in multiply-adds."""
    cells: float = 0
    """Numbers in the summaries."""
    solving: float = 0
    model_cells: float = 0
    compiled: bool = False
    """Whether Numba must be loaded."""
    rows_per_cell: float = 0.5
    """How many values plain SQL sends for each cell: few for a symmetric matrix, many for sparse counts."""

    def then(self, count: int, each: "Workload", shape: Shape) -> "Workload":
        """This, and then `count` passes of compiled kernels. Each group has its own queries and answers."""
        times = count * shape.groups
        return Workload(
            self.passes + count,
            self.scans,
            self.aggregates + count * each.aggregates,
            self.terms + times * each.terms,
            self.flops + count * each.flops,
            self.cells + times * each.cells,
            self.solving + times * each.solving,
            self.model_cells,
            compiled=True,
            rows_per_cell=each.rows_per_cell,
        )

    @classmethod
    def of_moments(cls, shape: Shape) -> "Workload":
        dense, width = shape.numbers + 1, shape.features + 1
        products = dense * (dense + 1) / 2 + shape.categories * (dense + 15 * (shape.categories + 1))
        return cls(
            aggregates=products + 2 * dense,
            terms=products + 25 * dense,
            flops=products,
            cells=width**2 * shape.groups,
            solving=(2e-4 + 2e-7 * width**2 + 1e-10 * width**3) * shape.groups,
            model_cells=width**2 * shape.groups,
            compiled=bool(shape.categories or shape.groups > 1),
        )
