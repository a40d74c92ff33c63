"""The linear step of a splitting method: minimize  f(x) + 0.5 sum_i steps_i (M x)_i^2 - pull'x  for many pulls."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from polarfit.penalties.arrays import EPS, Array, Matrix, dense, largest, scale_rows
from polarfit.penalties.linalg.saddle import cholesky, cholesky_solve
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sizes import MOST_DENSE
from polarfit.penalties.solver.program import ScaledProgram

# Relative to the diagonal. It makes the matrix definite, and moves no solution, since steps are taken from forces.
_DAMPING = 1e-9
# Past this share of nonzeros, or below this order, dense arithmetic is faster.
_DENSE_SHARE, _SMALL_ORDER = 0.15, 150
# A row with more entries than this puts a dense block in the Gram matrix that costs more than the rest of a step.
_LONG_ROW = 100
# The share of the force that a solve may leave, and the share past which a Hessian counts as stale.
_LEFT, _STALE = 1e-3, 0.2
# Until x has moved this far, in units of order 1, a new Hessian would be the old one, and the matrix is near singular.
_MOVED = 1e-3
_MOST_STEPS = 40

Solve = Callable[[Array], Array]


def _is_dense(matrix: Matrix) -> bool:
    count = matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)
    return bool(count > _DENSE_SHARE * matrix.shape[0] * matrix.shape[1])


def _fills(matrix: Matrix) -> bool:
    """Whether a sparse factor would be nearly dense, going by the envelope of a good order, and a dense one fits."""
    if (count := matrix.shape[0]) ** 2 > MOST_DENSE:
        return False
    place = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    envelope = place - np.minimum.reduceat(place[matrix.indices], matrix.indptr[:-1])
    return bool(envelope.sum() > _DENSE_SHARE * count**2 / 2)


class _Gram(NamedTuple):
    """matrix + apart'apart, where the rows that are kept `apart` would fill the matrix."""

    matrix: Matrix
    apart: Matrix

    @classmethod
    def of(cls, root: Matrix) -> "_Gram":
        """root'root."""
        root, count = sparse.csr_array(root), root.shape[1]
        lengths = np.diff(root.indptr)
        long = lengths > _LONG_ROW
        # A row kept apart costs an unknown, so there must be fewer of them than the variables that they join.
        long &= 2 * long.sum() < lengths.max(initial=0)
        short, used = root[~long], np.unique(root.indices)
        if not _is_dense(block := short[:, used]):
            return cls(short.T @ short, root[long])
        spread, block = Triplets.picking(used, count).tocsr(), dense(block)
        return cls(spread.T @ sparse.csr_array(block.T @ block) @ spread, root[long])

    def factor_plus(self, other: "_Gram") -> Solve:
        matrix, apart = self.matrix + other.matrix, sparse.vstack([self.apart, other.apart], format="csr")
        diagonal, (extra, count) = matrix.diagonal() + apart.power(2).sum(axis=0), apart.shape
        matrix = matrix + sparse.diags_array(_DAMPING * np.where(diagonal > 0, diagonal, 1.0))
        if count <= _SMALL_ORDER or _fills(sparse.csr_array(matrix)):
            if (factor := cholesky(dense(matrix) + dense(apart).T @ dense(apart))) is None:
                raise np.linalg.LinAlgError("the matrix of the splitting method is not definite")
            return lambda right: cholesky_solve(factor, right)
        quasidefinite = sparse.block_array([[matrix, apart.T], [apart, -sparse.eye_array(extra)]])
        solve = qdldl.Solver(sparse.csc_matrix(quasidefinite)).solve
        return lambda right: solve(np.concatenate([right, np.zeros(extra)]))[:count]


class Augmented:
    """Newton's method that keeps its factorization while that works. A quadratic f takes one step for each pull."""

    def __init__(self, program: ScaledProgram | None, M: Matrix, x: Array) -> None:
        """f is the smooth part of `program`, or 0 without one."""
        self._program, self._M, self._MT, self.x = program, M, M.T.tocsr(), x
        self._hessian = self._hessian_here()

    def _hessian_here(self) -> _Gram:
        self._built_at = self.x
        identity = sparse.eye_array(len(self.x), format="csr")
        return _Gram.of(identity[:0] if self._program is None else self._program.root(self.x, identity))

    def set_steps(self, steps: Array) -> None:
        self._steps, self._coupling = steps, _Gram.of(scale_rows(np.sqrt(steps), self._M))
        self._solve = self._hessian.factor_plus(self._coupling)
        self._gradient, self._image = self._evaluate(self.x)

    def _evaluate(self, x: Array) -> tuple[Array, Array]:
        return np.zeros(len(x)) if self._program is None else self._program.gradient(x), self._M @ x

    def minimize(self, rows: Array) -> Array:
        """Move x to the minimizer for the pull M'rows, and return M x."""

        def force(gradient: Array, image: Array) -> Array:
            return self._MT @ (rows - self._steps * image) - gradient

        left = force(self._gradient, self._image)
        first = largest(left)
        for _ in range(_MOST_STEPS):
            step, before = self._solve(left), largest(left)
            descent = left @ step
            # Round-off in the force is no sign of curvature.
            settled = largest(step) <= np.sqrt(EPS) * largest(self.x)
            for _ in range(_MOST_STEPS):
                left = force(*(found := self._evaluate(self.x + step)))
                if settled or left @ step >= -0.5 * descent:
                    break
                step, descent = step / 2, descent / 2
            self.x, (self._gradient, self._image) = self.x + step, found
            if not largest(left) > _LEFT * first or (settled and largest(left) > _STALE * before):
                break
            if largest(left) > _STALE * before:
                if largest(self.x - self._built_at) <= _MOVED:
                    break
                self._hessian = self._hessian_here()
                self._solve = self._hessian.factor_plus(self._coupling)
        return self._image
