"""The unpenalized fit in a selected model, and the estimates of contrasts there."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.inference.selection.contrasts import Contrasts
from polarfit.inference.selection.model import dense_columns, is_disjoint
from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.problems.program import Program

# With columns of length about 1, a singular value below this is round-off.
_COLLINEAR = 1e-10
# What is left of a contrast below this share of the terms that formed it is round-off.
_CANCELLED = 1e-9
# A contrast with this share of its length along collinear columns has no estimate.
_UNDETERMINED = 1e-7
# Contrasts are mapped to the model this many at a time, which bounds the memory.
_BATCH = 256


class Inverse(NamedTuple):
    """`root @ root.T` is a generalized inverse of R'R, and the orthonormal columns of `null` span what R loses."""

    root: Matrix
    null: Array
    sizes: Array

    @classmethod
    def of(cls, R: Matrix, sizes: Array) -> "Inverse":
        """`sizes` has the length that each column of R would have if nothing cancelled in it."""
        count, sizes = R.shape[1], np.where(sizes > 0, sizes, 1)
        if is_disjoint(R) and ((lengths := np.sqrt(R.power(2).sum(axis=0))) > _COLLINEAR * sizes).all():
            return cls(sparse.diags_array(1 / lengths, format="csr"), np.zeros((count, 0)), sizes)
        _, values, right = np.linalg.svd(np.linalg.qr(dense_columns(R) / sizes, mode="r"))
        rank = np.count_nonzero(values > _COLLINEAR)
        return cls(right[:rank].T / values[:rank] / sizes[:, None], right[rank:].T, sizes)


class Target(NamedTuple):
    """A contrast's row, its estimate, its standard error at sigma = 1, and its direction in whitened coordinates."""

    row: int
    estimate: float
    error: float
    direction: Array


class Refit:
    """Least squares on x plus a span, or one Newton step from x for a likelihood. Any ridge is left out.

    Attributes:
        step: the step from x in whitened coordinates, in which the estimate has the covariance sigma^2 I.
    """

    def __init__(self, program: Program, span: Matrix, x: Array) -> None:
        self.program, self.objective, self.span = program, (objective := program.objective), span
        self.x, self.eta, loss = x[: objective.size], objective.predictor(x), objective.loss
        root, self._hessian = loss.whiten(self.eta, objective.predictor_changes(span)), loss.hessian(self.eta)
        self.inverse = Inverse.of(root, np.repeat(objective.norms, loss.outputs) @ abs(span))
        self.step = (objective.forces(loss.residual(self.eta)).ravel() @ span) @ self.inverse.root

    @classmethod
    def on_columns(cls, program: Program, columns: Array, x: Array) -> "Refit":
        """The model of some variables and any intercept."""
        used = np.append(columns, np.arange(program.p, program.objective.size))
        return cls(program, Triplets.picking(used, program.objective.size).tocsr().T.tocsr(), x)

    def move(self, direction: Array) -> Array:
        """The change of the variables along a direction in whitened coordinates."""
        return self.span @ (self.inverse.root @ direction)

    @property
    def errors(self) -> Array:
        """The standard error of each variable, at sigma = 1."""
        return np.linalg.norm(dense(self.span @ self.inverse.root), axis=1)

    def line(self, direction: Array) -> tuple[Array, Array]:
        """The change of y that moves the estimate along a direction, and the change that this makes in X'y."""
        change = self.objective.predictor(self.move(direction))
        return change, self.objective.forces(self._hessian(change)).ravel()

    @cached_property
    def _in_units_of_X(self) -> Matrix:
        count = self.program.coef_count
        return scale_rows(self.program.in_units_of_X(np.ones(count)).ravel(), self.span[:count])

    def _in_model(self, rows: Matrix) -> tuple[Array, Array, Array]:
        """Which contrasts the model leaves free, their lengths in it, and those rows in it, at length 1."""
        span, sizes = self._in_units_of_X, self.inverse.sizes
        mapped = dense(rows @ span)
        lengths = np.linalg.norm(mapped / sizes, axis=1)
        free = np.flatnonzero(lengths > _CANCELLED * np.linalg.norm(dense(abs(rows) @ abs(span)) / sizes, axis=1))
        return free, lengths[free], mapped[free] / lengths[free, None]

    def _undetermined(self, mapped: Array) -> Array:
        """The parts of contrasts along which the columns are collinear."""
        return mapped / self.inverse.sizes @ self.inverse.null

    def targets(self, contrasts: Contrasts) -> Iterator[Target]:
        """Those that the model does not fix."""
        at_start = contrasts.rows @ self.program.coefficients(self.x).ravel()
        for first in range(0, len(at_start), _BATCH):
            free, lengths, mapped = self._in_model(contrasts.rows[first : first + _BATCH])
            if (lost := np.linalg.norm(self._undetermined(mapped), axis=1) > _UNDETERMINED).any():
                (label,) = contrasts.labels[first + free[lost][:1]].tolist()
                raise ValueError(
                    f"the selected columns are collinear, so least squares does not determine the target {label!r}; "
                    "drop collinear columns, raise lam, or pass contrasts that the selected model determines"
                )
            for row, whitened in zip((first + free).tolist(), lengths[:, None] * (mapped @ self.inverse.root)):
                error = float(np.linalg.norm(whitened))
                yield Target(row, at_start[row] + whitened @ self.step, error, whitened / error)

    def joint_target(self, rows: Matrix) -> tuple[int, Array]:
        """The rank that the model loses when all the contrasts are 0, and the whitened fit that it loses with it."""
        free, lengths, mapped = self._in_model(rows)
        left, values, _ = np.linalg.svd(self._undetermined(mapped))
        mixes = left[:, np.count_nonzero(values > _UNDETERMINED) :].T
        left, values, _ = np.linalg.svd(mixes @ mapped / self.inverse.sizes, full_matrices=False)
        mixes = left[:, values > _UNDETERMINED].T @ mixes  # those that the model determines, and that are independent
        whitened = mixes @ mapped @ self.inverse.root
        at_start = (rows @ self.program.coefficients(self.x).ravel())[free] / lengths
        return len(mixes), np.linalg.lstsq(whitened, mixes @ at_start + whitened @ self.step)[0]
