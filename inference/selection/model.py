"""The selected model: the affine set in which a fit's zeros and ties hold."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from polarfit.penalties.arrays import Array, Matrix, largest, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.linalg.null_space import null_space
from polarfit.penalties.sizes import MOST_DENSE, dense_within_limit
from polarfit.problems.fit import Fit

# With directions of length 1 in the program's units, a difference below this is round-off.
_SAME = 1e-8
_TOO_LARGE = "raise lam, so that the selected model is smaller"


def is_disjoint(columns: Matrix) -> bool:
    """Whether no two sparse columns share a row."""
    return sparse.issparse(columns) and bool((np.diff(columns.tocsr().indptr) <= 1).all())


def dense_columns(columns: Matrix) -> Array:
    return dense_within_limit(columns, "inference in the selected model", _TOO_LARGE)


def _has_kink_at_zero(factor: Factor) -> Array:
    """For each coordinate, whether the face changes wherever it passes 0."""
    if isinstance(factor, Intervals):
        return factor.lower < factor.upper
    return np.full(factor.dim, isinstance(factor, SortedBall) and factor.weights.all())


class Model:
    """A fit's selection. It depends on the coefficients alone, not on the multiplier or the hidden variables.

    Attributes:
        rows: the rows of the face that pin a zero or a tie. Those that turn with the solution are left out, such
            as the tangent of a curved constraint, but the ones that hold the rank of a matrix stay.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.witness = fit, fit.solution.witness()
        self.program, face = self.witness.program, self.witness.face
        C, rows = self.program.C, face.rows.tocsr()
        whole = np.repeat([f.polyhedral or f.matrix_side > 0 for f in C.factors], [f.dim for f in C.factors])
        first = rows.indices[rows.indptr[:-1]]
        kept = (face.compliance == 0) & (whole[first] | (np.diff(rows.indptr) == 1))
        if not fit.problem.loss.is_smooth:  # a residual at a kink of the loss is no part of the model
            kept &= ~self.program.fixed[C.block[first]]
        self.rows = rows if kept.all() else rows[kept]

    @cached_property
    def pinned(self) -> Matrix:
        """The same rows, on the variables in the program's units."""
        return self.rows @ self.program.M

    @cached_property
    def directions(self) -> Matrix:
        """A sparse basis of the moves that keep the zeros and ties, hidden variables included, in natural units."""
        natural = self.pinned.copy()
        natural.data /= self.program.units[natural.indices]
        basis, complete = null_space(natural, MOST_DENSE // sum(natural.shape))
        if not complete:
            raise ValueError(f"a basis of the selected model needs over {MOST_DENSE:,} entries; {_TOO_LARGE}")
        return basis

    @cached_property
    def basis(self) -> Matrix:
        """The same directions in the program's units, each of length 1."""
        basis = scale_rows(1 / self.program.units, self.directions)
        basis.data /= np.sqrt(np.bincount(basis.indices, basis.data**2))[basis.indices]
        return basis

    @cached_property
    def _frame(self) -> Matrix:
        """An orthonormal basis of the coefficients and intercepts that the model allows, in the program's units."""
        leading = self.basis[: self.program.lead]
        if is_disjoint(leading):
            lengths = np.sqrt(np.bincount(leading.indices, leading.data**2, leading.shape[1]))
            leading.data /= lengths[leading.indices]
            return leading if lengths.all() else leading[:, lengths > 0]
        left, values, _ = np.linalg.svd(dense_columns(leading), full_matrices=False)
        hides = self.program.lead < len(self.program.units)
        left = left[:, values > _SAME * hides]
        return sparse.csr_array(left * (np.linalg.norm(left, axis=1, keepdims=True) > 1e-4 * _SAME))

    @cached_property
    def span(self) -> Matrix:
        """Independent sparse columns that span the model's working coefficients and intercepts."""
        return scale_rows(self.program.units[: self.program.lead], self._frame)

    def _allows(self, move: Array, floor: float = 0.0) -> bool:
        move = move / self.program.units[: self.program.lead]
        return largest(move - self._frame @ (move @ self._frame)) <= _SAME * max(largest(move), floor)

    def same_as(self, other: "Model") -> bool:
        """Whether the model that the same problem selects for another y is this one."""
        parts = ("indptr", "indices", "data")
        if all(np.array_equal(getattr(self.rows, part), getattr(other.rows, part)) for part in parts):
            return True
        if other.span.shape != self.span.shape:
            return False
        if not self._allows(other.span @ np.random.default_rng(0).normal(size=self.span.shape[1])):
            return False
        if not self.program.offset.any():
            return True
        # A coefficient that is held at its lower bound is in another model than one at its upper bound.
        count = self.fit.problem.program.coef_count
        there, here = (fit.problem.program.absolute(fit.solution.x)[:count] for fit in (other.fit, self.fit))
        return self._allows(np.pad(there - here, (0, self.program.lead - count)), largest(self.witness.point.x))

    def held_signs(self, contrasts: Matrix) -> Array:
        """Each contrast's sign in the fit, if the penalty has a kink where that changes, and otherwise 0."""
        program, C = self.fit.problem.program, self.program.C
        moves = self.basis @ np.random.default_rng(0).normal(size=(self.basis.shape[1], 2))
        kinked = np.concatenate([_has_kink_at_zero(factor) for factor in C.factors])
        rows = np.column_stack([self.witness.t, self.program.M @ moves])[kinked]
        changes = [program.in_units_of_X((move * self.program.units)[: program.coef_count]) for move in moves.T]
        coef = np.column_stack([np.ravel(part) for part in (program.coefficients(self.fit.solution.x), *changes)])
        values, signs = contrasts @ coef, np.zeros(contrasts.shape[0])
        live = values.all(axis=1)

        def marks(values: Array) -> Array:
            """Linear functions on the model are proportional when these agree."""
            ratios = values[:, 1:] / values[:, :1]
            return np.hstack([np.sign(ratios), np.log(np.abs(ratios))])

        distances = KDTree(marks(rows[rows.all(axis=1)])).query(marks(values[live]))[0]
        signs[live] = np.sign(values[live, 0]) * (distances <= 100 * _SAME)
        return signs

    def tied_sets(self) -> list[Array]:
        """The coefficients that the model leaves free, gathered into sets of equal magnitude."""
        span = self.span[: self.fit.problem.program.coef_count]
        free = np.flatnonzero(np.diff(span.indptr))
        values = self.fit.problem.program.absolute(self.fit.solution.x[: span.shape[0]])
        marks = np.abs(np.c_[span @ np.random.default_rng(0).normal(size=(span.shape[1], 2)), values])[free]
        order = np.argsort(marks[:, 0], kind="stable")
        apart = (np.abs(np.diff(marks[order], axis=0)) > 1e-2 * _SAME * marks[order][1:]).any(axis=1)
        sets = [np.sort(members) for members in np.split(free[order], np.flatnonzero(apart) + 1) if len(members)]
        return sorted(sets, key=lambda members: members[0])
