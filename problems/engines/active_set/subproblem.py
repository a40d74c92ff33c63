"""A problem cut down to the blocks that have been seen to matter."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, aligned_zeros, dense, times
from polarfit.problems.engines.kernels.float32 import gather_columns, gram_product
from polarfit.problems.engines.kernels.sweeps import block_dots
from polarfit.problems.objective import Objective
from polarfit.problems.separable import Layout

# One entry in k of a variable's column is not 0, so past this many outputs the columns are held as sparse.
_MANY_OUTPUTS = 50


def _apply(columns: Matrix, slots: Array, outputs: int, x: Array) -> Array:
    coef = np.zeros(columns.shape[1] * outputs, dtype=columns.dtype)
    coef[slots] = x
    return columns @ coef.reshape(-1, outputs)


class Subproblem:
    """The chosen blocks, their columns of X, and the present point on them.

    Attributes:
        variables: the problem's variables in the chosen `blocks`, in the order of `x`.
        starts, owner: where each block begins in x, and the block of each entry.
        bounds: each block's interval at the present lam. A ball's is on its length.
    """

    def __init__(self, objective: Objective, layout: Layout) -> None:
        self.objective, self.layout, self.loss, self.k = objective, layout, objective.loss, objective.outputs
        self.is_quadratic = self.loss.is_quadratic
        self.is_plain = self.is_quadratic and bool((self.loss.weights == 1).all())
        self.chosen, self._place = np.zeros(len(layout.sizes), dtype=bool), np.full(len(objective.norms), -1)
        self.blocks = self.sizes = self.variables = self.owner = self._slots = self._features = np.zeros(
            0, dtype=np.intp
        )
        self.starts, self.has_balls, self.lam = np.zeros(1, dtype=np.intp), False, 0.0
        self.x = self.force = self.ridge = self.norms = np.zeros(0)
        self.bounds, self.ridge_level, self._valued = (np.zeros(0), np.zeros(0)), objective.ridge, (self.x, 0.0)
        rows = objective.design.rows
        self._buffer: Matrix = sparse.csc_array((rows, 0)) if objective.design.is_sparse else np.zeros((rows, 0))
        self.columns = self._buffer
        self._single = np.zeros(0, dtype=np.intp), np.zeros((rows, 0), dtype=np.float32)
        self.move_to(self.x)

    @property
    def is_linear(self) -> bool:
        """Whether the optimality conditions are linear once the signs are known."""
        return self.is_quadratic and not self.has_balls

    def add(self, blocks: Array) -> None:
        if not len(blocks := blocks[~self.chosen[blocks]]):
            return
        # In this order the variables usually match their columns, which can then be used without a copy.
        blocks = blocks[np.argsort(self.layout.variables[self.layout.starts[blocks]])]
        self.chosen[blocks] = True
        variables, old = self.layout.variables_of(blocks), self.columns.shape[1]
        features = np.unique(variables // self.k)
        features = features[self._place[features] < 0]
        self._place[features], width = old + np.arange(len(features)), old + len(features)
        self._features = np.concatenate([self._features, features])
        new = self.objective.feature_columns(features)
        if sparse.issparse(new):
            self.columns = sparse.hstack([self.columns, new], format="csc")
        else:
            if width > self._buffer.shape[1]:
                self._buffer = np.empty((len(new), min(max(3 * width, 128), len(self._place))), order="F")
                self._buffer[:, :old] = self.columns
            self._buffer[:, old:width] = new
            self.columns = self._buffer[:, :width]
        sizes, zeros = self.layout.sizes[blocks], np.zeros(len(variables))
        self.owner = np.concatenate([self.owner, np.repeat(len(self.blocks) + np.arange(len(blocks)), sizes)])
        self.starts = np.concatenate([self.starts, self.starts[-1] + np.cumsum(sizes)])
        self.blocks, self.variables = np.concatenate([self.blocks, blocks]), np.concatenate([self.variables, variables])
        self.sizes = np.diff(self.starts)
        self._slots = self._place[self.variables // self.k] * self.k + self.variables % self.k
        self.x, self.has_balls = np.concatenate([self.x, zeros]), len(self.variables) > len(self.blocks)
        self.ridge = self.ridge_level * (self.variables < self.objective.coef_count)
        self.norms = self.objective.norms[self.variables // self.k]
        self.force = self.adjoint(self.residual) - self.ridge * self.x
        self.set_lam(self.lam)

    def set_lam(self, lam: float) -> None:
        self.lam = lam
        self.bounds = times(lam, self.layout.lower[self.blocks]), times(lam, self.layout.upper[self.blocks])

    def set_ridge(self, level: float) -> None:
        ridge = level * (self.variables < self.objective.coef_count)
        self.force, self.ridge, self.ridge_level = self.force - (ridge - self.ridge) * self.x, ridge, level

    def apply(self, x: Array) -> Array:
        return _apply(self.columns, self._slots, self.k, x)

    def adjoint(self, residual: Array) -> Array:
        return (self.columns.T @ residual).ravel()[self._slots]

    def force_sizes(self) -> Array:
        return self.objective.force_sizes(self.residual, self._features).ravel()[self._slots]

    def _unit_columns(self, wanted: Array) -> tuple[Array, Array]:
        """A single-precision copy of the wanted columns, and perhaps a few more, scaled to unit norm."""
        have, copy = self._single
        missing = wanted[np.bincount(have, minlength=self.columns.shape[1])[wanted] == 0]
        if len(have) + len(missing) > min(copy.shape[1], 1.15 * len(wanted)):
            have, missing, copy = have[:0], wanted, aligned_zeros(len(copy), 3 * len(wanted) // 2, np.float32)
        norms = np.ones(self.columns.shape[1])
        norms[self._slots // self.k] = self.norms + (self.norms == 0)
        gather_columns(self.columns.T, missing, 1 / norms[missing], copy, len(have))
        self._single = np.concatenate([have, missing]), copy
        return self._single

    def curvature(self, active: Array, single: bool) -> Callable[[Array], Array]:
        """The product with the loss's Hessian in the active variables, in single precision if asked."""
        hessian = self.loss.hessian(self.eta)
        if not single or sparse.issparse(self.columns):
            return lambda x: active * self.adjoint(hessian(self.apply(x)))
        have, copy = self._unit_columns(np.flatnonzero(np.bincount(self._slots[active] // self.k)))
        place, columns = np.zeros(self.columns.shape[1], dtype=np.intp), copy[:, : len(have)]
        place[have] = np.arange(len(have))
        slots = np.where(active, place[self._slots // self.k] * self.k + self._slots % self.k, 0)
        norms, used = self.norms * active, np.flatnonzero(active)
        if self.k == 1 and self.loss.pointwise:
            return partial(
                gram_product, copy, len(have) + -len(have) % 32, self.loss.variance(self.eta)[:, 0].copy(), slots, norms
            )

        def product(x: Array) -> Array:
            change = hessian(_apply(columns, slots[used], self.k, (norms * x)[used]))
            return norms * (columns.T @ change.astype(np.float32)).ravel()[slots]

        return product

    def move_to(self, x: Array, eta: Array | None = None) -> None:
        self.x, self.eta = x, self.apply(x) if eta is None else eta
        self.residual = self.loss.residual(self.eta)
        self.force = self.adjoint(self.residual) - self.ridge * x

    def along(self, rays: Array, vector: Array) -> Array:
        """Each block's component along its ray."""
        return block_dots(self.starts, rays, vector) if self.has_balls else vector.copy()

    def lengths(self, vector: Array) -> Array:
        """The norm of each ball's part, and the signed value of each single variable."""
        if not self.has_balls:
            return vector
        return np.where(self.sizes > 1, np.sqrt(block_dots(self.starts, vector, vector)), vector[self.starts[:-1]])

    def rays(self) -> Array:
        """A unit direction in each block: that of x, or for a ball at 0, that of the force."""
        if not self.has_balls:
            return np.ones(len(self.x))
        heading = np.where(self.lengths(self.x)[self.owner] != 0, self.x, self.force)
        lengths = self.lengths(heading)[self.owner]
        return np.divide(heading, lengths, out=(self.sizes**-0.5)[self.owner], where=lengths != 0)

    def value(self, x: Array, eta: Array) -> float:
        lengths = self.lengths(x)
        slopes = np.where(lengths > 0, self.bounds[1], np.where(lengths < 0, self.bounds[0], 0.0))
        if self._valued[0] is not eta:  # a search starts where the last one ended
            self._valued = eta, self.loss.value(eta)
        return self._valued[1] + float(slopes @ lengths + 0.5 * (self.ridge * x) @ x)

    def variable_columns(self, first: int) -> Matrix:
        """The change of the flattened predictor for each variable from `first` on."""
        slots = self._slots[first:]
        if self.k == 1:
            in_order = np.array_equal(slots, np.arange(first, len(self.x)))
            return self.columns[:, first:] if in_order else self.columns[:, slots]
        if sparse.issparse(self.columns) or self.k > _MANY_OUTPUTS:
            return sparse.kron(self.columns, sparse.eye_array(self.k), format="csc")[:, slots]
        spread = np.zeros((len(self.columns), self.k, len(slots)))
        spread[:, slots % self.k, np.arange(len(slots))] = self.columns[:, slots // self.k]
        return spread.reshape(-1, len(slots))

    def ray_columns(self, rays: Array, first: int) -> Matrix:
        """The change of the flattened predictor along the ray of each block from `first` on."""
        start = self.starts[first]
        if not self.has_balls:
            return self.variable_columns(start)
        slots, width, count = self._slots[start:], self.columns.shape[1], len(self.blocks) - first
        if self.k == 1:
            mixing = sparse.csr_array((rays[start:], slots, self.starts[first:] - start), shape=(count, width))
            return dense(mixing @ self.columns.T).T
        places = slots // self.k, slots % self.k * count + self.owner[start:] - first
        mixing = sparse.csr_array((rays[start:], places), shape=(width, self.k * count))
        return dense(self.columns @ mixing).reshape(-1, count)
