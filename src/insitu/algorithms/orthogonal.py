"""Gram-Schmidt on a table's columns, from their moments, to nearly the accuracy of a QR of the rows.

Cross-products square the condition number. So where a column is nearly a combination of earlier ones, the
table is read again with that column replaced by its residual, which the engine computes row by row.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from insitu.arrays import Bools, Floats, Ints
from insitu.errors import DataError
from insitu.summaries.moments import Moments

# A column's *loss* is the factor by which its residual's sum of squares magnifies rounding errors.
SAFE = 1e5
"""Eleven digits remain, so no further pass is taken."""
BEARABLE = 1e8
"""Eight digits remain, which is accepted from a summary that has no rows to read again."""
HOPELESS = 1e13
"""Nothing remains: the column is a combination of the others, as far as this pass can tell."""
MOST_PASSES = 5
ROUNDING = 4 * float(np.finfo(float).eps)

Measure = Callable[[Floats, Ints], Moments]


@dataclass(frozen=True)
class Orthogonal:
    """X @ basis has orthogonal columns, with these sums of squares. `basis` is unit upper triangular."""

    basis: Floats
    squares: Floats
    redundant: Bools
    needed_rows: bool = False

    @property
    def factor(self) -> Floats:
        """R, with R'R = X'X."""
        lengths: Floats = np.sqrt(self.squares * ~self.redundant)
        return lengths[:, None] * upper_inverse(self.basis)


def orthogonalise(moments: Moments, centre: bool, indicators: Bools, measure: Measure | None) -> Orthogonal:
    """`measure(combinations, columns)` reads the moments with those columns replaced by those combinations."""
    products, rank = moments.products(centre), int(moments.rows) - centre
    if (quick := _by_cholesky(products)) is not None:
        return quick
    sizes = np.sqrt(moments.scatter.diagonal() + moments.n * moments.mean**2)
    mixing, replaced = np.eye(len(products)), np.zeros(len(products), bool)
    for passes in range(1, MOST_PASSES + 1):
        # A residual no larger than the rounding of the values it was made from is no residual.
        noise = np.where(replaced, (ROUNDING * (sizes @ abs(mixing))) ** 2, 0)
        basis, squares, loss, dependent, settled = _gram_schmidt(products, noise, rank)
        if passes == 1:
            first_loss = loss
        # Counts are exact, so an indicator that looks dependent is.
        settled |= dependent & indicators
        basis, doubtful = mixing @ basis, (loss > SAFE) & ~settled
        if measure is None and np.any(doubtful & (loss > BEARABLE) & ~dependent):
            raise DataError(
                "Some columns are so nearly combinations of others that the fit needs a second pass over the "
                "rows, and a summary has none. Fit on the whole table, or leave such columns out."
            )
        if measure is None or passes == MOST_PASSES or not doubtful.any():
            break
        mixing[:, doubtful], replaced = basis[:, doubtful], replaced | doubtful
        products = measure(mixing[:, replaced], np.flatnonzero(replaced)).products(centre)
    return Orthogonal(basis, squares, dependent, bool(np.any((first_loss > BEARABLE) & ~dependent)))


def upper_inverse(upper: Floats) -> Floats:
    """The inverse of a triangular matrix, by halves. NumPy's own does six times the work, and SciPy loads slowly."""
    if len(upper) <= 64:
        return np.linalg.inv(upper).astype(float)
    half, inverse = len(upper) // 2, np.zeros(upper.shape)
    inverse[:half, :half] = first = upper_inverse(upper[:half, :half])
    inverse[half:, half:] = second = upper_inverse(upper[half:, half:])
    inverse[:half, half:] = -(first @ upper[:half, half:]) @ second
    return inverse


def _by_cholesky(products: Floats) -> Orthogonal | None:
    """The usual case, in LAPACK: every column stands well clear of the others."""
    try:
        lower = np.linalg.cholesky(products)
    except np.linalg.LinAlgError:
        return None
    pivots = lower.diagonal()
    basis = upper_inverse((lower / pivots).T)
    squares = pivots * pivots
    is_safe = (products.diagonal() @ (basis * basis) <= SAFE * squares).all()
    return Orthogonal(basis, squares, np.zeros(len(basis), bool)) if is_safe else None


def _gram_schmidt(products: Floats, noise: Floats, rank: int) -> tuple[Floats, Floats, Floats, Bools, Bools]:
    """Each column's residual on the earlier independent ones. `settled` marks those known to be dependent."""
    size = len(products)
    basis, diagonal = np.eye(size), products.diagonal()
    squares, loss, inverse = np.zeros((3, size))
    dependent, settled = np.zeros((2, size), bool)
    for j in range(size):
        along = products[j, :j] @ basis[:j, :j]
        basis[:j, j] = -basis[:j, :j] @ (along * inverse[:j])
        squares[j] = max(diagonal[j] - along**2 @ inverse[:j], 0)
        bulk = diagonal[: j + 1] @ basis[: j + 1, j] ** 2
        loss[j] = bulk / squares[j] if squares[j] > 0 else np.inf
        exhausted = np.count_nonzero(inverse) >= rank
        settled[j] = exhausted or squares[j] + bulk / HOPELESS <= noise[j]
        dependent[j] = settled[j] or loss[j] > HOPELESS
        squares[j] *= not exhausted
        inverse[j] = 0 if dependent[j] else 1 / squares[j]
    return basis, squares, loss, dependent, settled
