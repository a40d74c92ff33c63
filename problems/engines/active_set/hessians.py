"""Quadratic models of the loss on a working set. They find the active blocks, and precondition Newton's method."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows
from polarfit.penalties.linalg.saddle import cholesky
from polarfit.problems.engines.kernels import active_set, sweeps

if TYPE_CHECKING:
    from polarfit.problems.engines.active_set.subproblem import Subproblem

# More variables than this are factored at once by LAPACK, and not one at a time.
_FEW = 30
# A squared pivot above this share of its diagonal is no round-off of a dependent column.
_INDEPENDENT = 1e-7
# At this cosine between a ball's ray and that of the model, the model's steps stop descending well.
_TURNED = 0.9


class Factored:
    """A growing matrix H, and a Cholesky factor of its active part."""

    def __init__(self, H: Array) -> None:
        self.H, self.size, self.rank = np.ascontiguousarray(H), len(H), 0
        self.U, self.order = np.empty_like(self.H), np.empty(len(H), dtype=np.intp)

    def extend(self, rows: Array) -> None:
        """Add variables, given their rows of the larger H."""
        old, self.size = self.size, rows.shape[1]
        if self.size > len(self.H):
            H, U, room = self.H, self.U, max(2 * self.size, 64)
            self.H, self.U, self.order = np.empty((room, room)), np.empty((room, room)), np.resize(self.order, room)
            self.H[:old, :old], self.U[: self.rank, : self.rank] = H[:old, :old], U[: self.rank, : self.rank]
        self.H[old : self.size, : self.size], self.H[:old, old : self.size] = rows, rows[:, :old].T

    def shift(self, change: Array | float) -> None:
        """Add to the diagonal, which voids the factor."""
        self.H[np.diag_indices(self.size)] += change
        self.rank = 0

    def cover(self, x: Array) -> None:
        if not self.rank and len(active := np.flatnonzero(x)) > _FEW:
            block = self.H[np.ix_(active, active)]
            if (factor := cholesky(block)) is not None and (
                np.diag(factor) ** 2 > active_set.LEAST_PIVOT * np.diag(block)
            ).all():
                self.rank = len(active)
                self.U[: self.rank, : self.rank], self.order[: self.rank] = factor, active
        if self.rank != np.count_nonzero(x) or not x[self.order[: self.rank]].all():
            self.rank = active_set.synchronize(self.H, self.U, self.order, self.rank, x)

    def minimize(self, x: Array, force: Array, lower: Array, upper: Array, tolerance: Array) -> None:
        """Update x and force to the minimum of the model plus the penalty."""
        self.cover(x)
        self.rank = active_set.minimize(self.H, self.U, self.order, self.rank, x, force, lower, upper, tolerance)

    @property
    def is_independent(self) -> bool:
        return self.least_pivot > _INDEPENDENT

    @property
    def least_pivot(self) -> float:
        return float((self.U.diagonal()[: self.rank] ** 2 / self.H.diagonal()[self.order[: self.rank]]).min(initial=1))


class RadialModel:
    """The exact Hessian at one point, along one ray in each block. For the lasso that is all of it."""

    def __init__(self, working: Subproblem, rays: Array) -> None:
        self.working, self.eta, self.rays = working, working.eta, rays[:0]
        self.whitened: Matrix = None
        self.ridge_level = working.ridge_level
        self.factored = Factored(np.zeros((0, 0)))
        self.extend(rays)

    def extend(self, rays: Array) -> None:
        working, old = self.working, self.factored.size
        if working.is_linear and self.ridge_level != working.ridge_level:  # this model must stay exact
            penalized = working.variables[:old] < working.objective.coef_count
            self.factored.shift((working.ridge_level - self.ridge_level) * penalized)
            self.ridge_level = working.ridge_level
        if old == len(working.blocks):
            return
        columns, self.rays = working.ray_columns(rays, old), np.concatenate([self.rays, rays[len(self.rays) :]])
        if working.is_linear:
            weighted = columns if working.is_plain else scale_rows(np.repeat(working.loss.weights, working.k), columns)
            earlier = working.ray_columns(rays, 0)[:, :old]
        else:
            if old and self.whitened is None:
                self.whitened = working.ray_columns(rays, 0)[:, :old]
            weighted = columns = working.loss.whiten(self.eta, columns)
            earlier = self.whitened[:, :old] if old else columns[:, :0]
            self._keep(columns, old)
        rows = np.hstack([dense(weighted.T @ earlier), dense(weighted.T @ columns)])
        rows[:, old:] += np.diag(working.ridge[working.starts[old:-1]])
        self.factored.extend(rows)

    def _keep(self, columns: Matrix, old: int) -> None:
        """Append to the first `old` whitened columns. Dense ones get room to grow, since few come at a time."""
        if not old:
            self.whitened = columns
        elif sparse.issparse(columns):
            self.whitened = sparse.hstack([self.whitened, columns], format="csc")
        else:
            if (width := old + columns.shape[1]) > self.whitened.shape[1]:
                kept, self.whitened = self.whitened, np.empty((len(columns), 3 * width // 2), order="F")
                self.whitened[:, :old] = dense(kept[:, :old])
            self.whitened[:, old:width] = columns

    def is_turned(self, rays: Array) -> bool:
        """Whether some ball has turned well away from the ray on which the model was built."""
        self.extend(rays)
        return bool(self.working.along(rays, self.rays).min() < _TURNED)

    def step(self, rays: Array, tolerance: Array) -> Array:
        working = self.working
        self.extend(rays)
        lengths = working.along(rays, working.x)
        self.factored.minimize(lengths, working.along(rays, working.force), *working.bounds, tolerance)
        return rays * lengths[working.owner]

    def prepare(self, rays: Array, lengths: Array) -> None:
        self.extend(rays)
        self.factored.cover(lengths)

    def solve(self, radial: Array) -> Array:
        active_set.precondition(self.factored.U, self.factored.order, self.factored.rank, radial)
        return radial


class CoordinateModel:
    """The loss's Hessian by its diagonal, solved by coordinate descent. It stays sparse at any size."""

    def __init__(self, working: Subproblem, count: int = 6) -> None:
        self.working, self.count = working, count
        self._key: tuple[int, Array | None] = (0, None)

    def _refresh(self) -> None:
        working = self.working
        if self._key[0] == len(working.x) and (working.is_quadratic or self._key[1] is working.eta):
            return
        self._key = len(working.x), working.eta
        root = np.sqrt(working.loss.variance(working.eta)).ravel()
        Z = sparse.csc_array(
            working.variable_columns(0) if working.is_plain else scale_rows(root, working.variable_columns(0))
        )
        self.columns = Z.indptr.astype(np.intp), Z.indices.astype(np.intp), Z.data
        self.curvatures = np.add.reduceat(Z.power(2).sum(axis=0) + working.ridge, working.starts[:-1])
        for block in np.flatnonzero(np.diff(working.starts) > 1):
            part = Z[:, working.starts[block] : working.starts[block + 1]]
            self.curvatures[block] = np.linalg.eigvalsh(dense(part.T @ part))[-1] + working.ridge[working.starts[block]]

    def step(self, rays: Array, tolerance: Array) -> Array:
        self._refresh()
        working = self.working
        problem = self.columns, working.eta.size, working.starts, self.curvatures, working.bounds, working.ridge
        return sweeps.block_sweeps(*problem, working.force, working.x, self.count)

    def prepare(self, rays: Array, lengths: Array) -> None:
        self._refresh()

    def solve(self, radial: Array) -> Array:
        return radial / np.maximum(self.curvatures, 1e-300)
