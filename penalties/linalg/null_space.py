"""The null space of a sparse matrix, without forming it densely."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from polarfit.penalties.arrays import Array, Matrix, scale_rows
from polarfit.penalties.linalg.quasidefinite import factor_unpivoted
from polarfit.penalties.linalg.ties import Ties
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sizes import MOST_DENSE

# With rows and columns of size 1, a direction that they change by less than this is null to round-off.
_NULL = 1e-14
# Random directions beyond those that must be null. Their number grows until some of them are not.
_FIRST_PROBES = 8
# From this many rows a column, pivoting fills the factors, and the Gram matrix is tried first.
_TALL = 2
# A shift of the Gram matrix well above its round-off. Against a singular value of `_CLEAR`, four steps with it
# shrink a direction by 1e-16.
_GRAM_SHIFT, _CLEAR, _GRAM_STEPS = 1e-10, 1e-3, 4


def _search(G: Matrix, shrink: Callable[[Array], Array], steps: int, most: int, clear: float) -> Array | None:
    """Subspace iteration, on more and more probes until one keeps a singular value over `clear`."""
    (height, width), rng = G.shape, np.random.default_rng(0)
    count = max(width - height, 0) + _FIRST_PROBES
    while True:
        basis = rng.normal(size=(width, min(count, width)))
        for _ in range(steps):
            basis = np.linalg.qr(shrink(basis))[0]
        _, values, right = np.linalg.svd(G @ basis, full_matrices=height < basis.shape[1])
        if count > width or values[0] > clear:
            return basis @ right[np.count_nonzero(values > _NULL) :].T
        if count > most:
            return None
        count *= 4


def _by_gram(G: Matrix, most: int) -> Array | None:
    """d - (G'G + e I)^-1 G'(G d) shrinks a singular direction by e / (e + value^2), and is accurate where G d is."""
    solve = factor_unpivoted(G.T @ G + _GRAM_SHIFT * sparse.eye_array(G.shape[1]))

    def shrink(basis: Array) -> Array:
        return basis - np.column_stack([solve(column) for column in (G @ basis).T @ G])

    return _search(G, shrink, _GRAM_STEPS, most, _CLEAR)


def _by_inverse_iteration(G: Matrix, most: int) -> Array | None:
    """Solving [[e I, G'], [G, -e I]] shrinks a singular direction of G by e^2 / (e^2 + value^2)."""
    height, width = G.shape
    if width - height > most:
        return None
    if height > _TALL * width and width * width <= MOST_DENSE and (null := _by_gram(G, most)) is not None:
        return null
    blocks = [[_NULL * sparse.eye_array(width), G.T], [G, -_NULL * sparse.eye_array(height)]]
    factor = splu(sparse.block_array(blocks, format="csc"))
    return _search(G, lambda basis: factor.solve(np.pad(basis, ((0, height), (0, 0))))[:width], 2, most, _NULL)


def null_space(M: Matrix, most_dense: int) -> tuple[Matrix, bool]:
    """A basis of {x : M x = 0} in which zeros and ties are exact, and whether it is complete.

    The directions that are more than zeros and ties are dense. They are left out if there are over `most_dense`.
    """
    ties = Ties(M, np.ones(M.shape[0], dtype=bool), np.ones(M.shape[1]))
    if ties.settled.all():
        return ties.basis, True
    G = M[np.flatnonzero(~ties.settled)] @ ties.basis
    G.eliminate_zeros()
    G = G[np.flatnonzero(np.diff(G.indptr))]
    touched = np.bincount(G.indices, minlength=G.shape[1]) > 0
    untouched = ties.basis[:, np.flatnonzero(~touched)]
    if not touched.any():
        return untouched, True
    G = scale_rows(1 / abs(G).max(axis=1).toarray().ravel(), G)
    sizes = abs(G).max(axis=0).toarray().ravel()
    balanced = Triplets.picking(np.flatnonzero(touched), len(touched), 1 / sizes[touched]).tocsr().T
    if (null := _by_inverse_iteration(G @ balanced, most_dense)) is None:
        return untouched, False
    return sparse.hstack([untouched, sparse.csr_array(ties.basis @ (balanced @ null))], format="csr"), True


def independent_rows(matrix: Matrix) -> bool:
    """Whether every row starts in a column of its own, which proves full row rank. Differences do."""
    matrix = matrix.sorted_indices()
    if (np.diff(matrix.indptr) == 0).any():
        return False
    return len(np.unique(matrix.indices[matrix.indptr[:-1]])) == matrix.shape[0]
