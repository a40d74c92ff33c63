"""The matrix  H + M'D M  of a Newton step, where H is the Hessian of f and D has a small model for each block of C."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.linalg.quasidefinite import Solve
from polarfit.penalties.linalg.systems import system_for
from polarfit.penalties.solver import blockwise
from polarfit.penalties.solver.program import ScaledProgram

# What 4 GB allows: entries of the matrix and its factor, and pairs of entries within the blocks of M.
_MOST_STORED, _MOST_PAIRS = 200_000_000, 10_000_000
# A large block fills the matrix, where the conic solver would keep it apart. That is allowed for few pairs, or for this
# many to each entry of M.
_FEW_PAIRS, _FILL = 100_000, 100
# A row with more entries than this many times the root of the order stays apart, since it would fill a Gram matrix.
_LONG_ROW = 3
# The damping, relative to the diagonal, must outweigh the round-off of the stiff rows. These are tried in turn.
_DAMPINGS = 1e-16, 1e-14, 1e-12
# The sparse part must be definite by itself, so each entry of its diagonal counts as at least this many units.
_LEAST_DIAGONAL = 1e8


def _long_rows(matrix: Matrix) -> Array:
    return np.diff(matrix.indptr) > _LONG_ROW * np.sqrt(matrix.shape[1])


class Root(NamedTuple):
    """A square root of the Hessian, as its sparse rows and its dense ones."""

    short: Matrix
    long: Array


def sparse_root(program: ScaledProgram, x: Array) -> Root:
    return Root(sparse.csr_array(program.root(x, sparse.eye_array(len(x), format="csr"))), np.zeros((0, len(x))))


def _kept_apart(program: ScaledProgram, refined: bool) -> Array:
    """Woodbury's identity can take the long rows of M, but leaves an error in them unless solutions are `refined`."""
    apart = _long_rows(program.M) & (program.C.sizes == 1)[program.C.block] & refined
    return apart & (2 * apart.sum() < program.M.shape[1])


def can_hold(program: ScaledProgram, dense_rows: int, refined: bool) -> bool:
    """Whether the blocks are small enough to list their curvature by entries, beside a root with such rows."""
    M, apart, lead = program.M, _kept_apart(program, refined), program.lead
    pairs = np.sum(program.C.block_sum(np.diff(M.indptr) * ~apart) ** 2.0)
    # Beside hidden variables, the Gram matrix of a tall X would be listed by entries.
    listed = min(lead, dense_rows) * lead if M.shape[1] > lead else 0
    fits = (dense_rows + apart.sum()) * M.shape[1] <= _MOST_STORED and listed <= _MOST_PAIRS
    return bool(fits and 0 < pairs <= min(_MOST_PAIRS, _FEW_PAIRS + _FILL * M.nnz + 2 * dense_rows * lead))


class NormalMatrix:
    """What all lams share: the Hessian at one point, and where each part of the matrix is stored.

    Attributes:
        least_curvature: of f, if its sparse part is diagonal, and otherwise 0.
        diagonal: that of the Hessian if it has nothing else, and otherwise None.
        apart: the rows of M that Woodbury's identity takes.
        steps: the number of factorizations.
    """

    def __init__(self, program: ScaledProgram, H: Matrix, root: Array, refined: bool) -> None:
        self.M, count, apart = program.M, H.shape[0], _kept_apart(program, refined)
        self.apart, self._long = np.flatnonzero(apart), dense(self.M[apart])
        M = sparse.diags_array(~apart * 1.0) @ self.M if apart.any() else self.M
        starts = M.indptr[np.append(program.C.starts, program.C.dim)].astype(np.intp)
        pairs = blockwise.entry_pairs(starts, M.indices.astype(np.intp), int(np.sum(np.diff(starts) ** 2)))
        self._rows = np.repeat(np.arange(M.shape[0], dtype=np.uint32), np.diff(M.indptr))[pairs]
        self._H, self._root, self._products, places = H, root, M.data[pairs].prod(axis=0), M.indices[pairs]
        self.system = system_for(H, root, places, program.lead)
        self.least_curvature = min(H.diagonal().min(), 1.0) if H.count_nonzero() <= count else 0.0
        self.diagonal = H.diagonal() if self.least_curvature and not len(root) else None
        self._slots, self.steps = self.system.slots(*places).astype(np.uint32), 0
        self._diagonal_slots = self.system.slots(np.arange(count), np.arange(count))

    @classmethod
    def of(
        cls, program: ScaledProgram, root: Root, refined: bool, last: "NormalMatrix | None" = None
    ) -> "NormalMatrix | None":
        """None if it would not fit in memory. The `last` one is updated if only the dense rows have changed."""
        (short, rows), long = root, _long_rows(root.short)
        if np.sum(np.diff(short.indptr)[~long] ** 2.0) + long.sum() * short.shape[1] > _MOST_STORED / 4:
            return None
        if long.any():
            short, rows = short[~long], np.vstack([rows, dense(short[long])])
        H = sparse.csr_array(short.T @ short)
        if last and last.M is program.M and not (H != last._H).nnz and last.system.set_root(rows):
            last._root = rows
            return last
        matrix = cls(program, H, rows, refined)
        return matrix if matrix.system.storage <= _MOST_STORED else None

    def hessian_times(self, step: Array) -> Array:
        return self._H @ step + (self._root @ step) @ self._root

    def factor(self, stiffness: Array, model: Array, unit: float, right: Array) -> tuple[Array, Solve]:
        """The solution for one right side, which is NaN if the matrix is not definite, and a solver for others."""
        self.steps += 1
        values = self.system.base.copy()
        blockwise.add_curvature(self._rows, self._products, self._slots, stiffness, model, values)
        diagonal, rows = values[self._diagonal_slots], np.sqrt(stiffness * model[0])[self.apart, None] * self._long
        for damping in _DAMPINGS:
            values[self._diagonal_slots] = diagonal + damping * (_LEAST_DIAGONAL * unit + diagonal)
            if np.isfinite(solution := (solve := self.system.factor(values, rows))(right)).all():
                break
        return solution, solve
