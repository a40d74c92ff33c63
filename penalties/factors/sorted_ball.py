"""The signed permutahedron, whose support function is a sorted l1 norm. The l1 ball is one."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import isotonic_regression

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.base import Face, Factor
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sizes import MOST_IN_CVXPY, check_dense


def _descending(t: Array) -> Array:
    return np.sort(np.abs(t))[::-1]


class SortedBall(Factor):
    polyhedral = True

    def __init__(self, weights: Array) -> None:
        """`weights` never increase, and the first is positive."""
        self.sizes, self.weights = np.array([len(weights)]), weights

    @property
    def extents(self) -> Array:
        return self.weights[:1]

    def scaled(self, by: Array) -> "SortedBall":
        return SortedBall(self.weights * by[0])

    def support(self, t: Array) -> float:
        return float(self.weights @ _descending(t))

    def gauges(self, v: Array) -> Array:
        return np.max(np.cumsum(_descending(v)) / np.cumsum(self.weights), keepdims=True)

    def _pool(self, w: Array) -> tuple[Array, Any]:
        order = np.argsort(-np.abs(w))
        return order, isotonic_regression(np.abs(w[order]) - self.weights, increasing=False)

    def _project_one(self, w: Array) -> Array:
        order, pooled = self._pool(w)
        size, first, counts = np.abs(w[order]), pooled.blocks[:-1], np.diff(pooled.blocks)

        def pool_mean(values: Array) -> Array:
            return np.repeat(np.add.reduceat(values, first) / counts, counts)

        # Differences within a pool are as small as the weights, so a far-off w loses no digits.
        relative = size - np.repeat(size[first], counts)
        v = np.empty_like(w)
        v[order] = np.where(pooled.x > 0, relative - pool_mean(relative) + pool_mean(self.weights), size)
        return np.sign(w) * v

    def project(self, w: Array) -> Array:
        return self._project_one(w) if w.ndim == 1 else np.apply_along_axis(self._project_one, -1, w)

    def face(self, w: Array, slack: Array) -> Face:
        order, pooled = self._pool(w)
        count = np.count_nonzero(pooled.x > slack[0])
        tied = -np.diff(pooled.x[:count]) <= slack[0]
        # Magnitudes that meet by chance under equal weights, or vanish under zero ones, meet no kink.
        cluster = np.cumsum(np.r_[True, ~tied])[:count] - 1
        kinked = np.bincount(cluster[1:], tied & (np.diff(self.weights[:count]) < 0), count) > 0
        links = np.flatnonzero(tied & kinked[cluster[1:]])
        left, right, rows = order[links], order[links + 1], np.arange(len(links))
        values = np.r_[np.sign(w[left]), -np.sign(w[right])]
        ties = Triplets(np.r_[rows, rows], np.r_[left, right], values, (len(links), self.dim))
        zeros = order[count:] if self.weights[count:].any() else order[:0]
        return Face.join([Face.of(ties), Face.pinning(zeros, self.dim)], self.dim)

    def _pairs(self, levels: int) -> tuple[Array, Array]:
        """Every level with every entry. Indices stand in for broadcasting, which CVXPY compiles in cubic memory."""
        advice = "with the sorted norm alone, solve, prox and gauge need none"
        check_dense(levels, self.dim, "a sorted l1 norm in CVXPY", advice, MOST_IN_CVXPY)
        return np.divmod(np.arange(levels * self.dim), self.dim)

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        if not self.weights[1:].any():
            return self.weights[0] * cp.norm_inf(t), []
        # The dual of assigning weights to entries.
        weights, repeats = np.unique(self.weights[self.weights > 0], return_counts=True)
        row, column = self._pairs(len(weights))
        by_weight, by_entry = cp.Variable(len(weights), nonneg=True), cp.Variable(self.dim, nonneg=True)
        covered = cp.multiply(weights[row], cp.abs(t)[column]) <= by_weight[row] + by_entry[column]
        return repeats @ by_weight + cp.sum(by_entry), [covered]

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        # Only the partial sums at which the weights step down give facets, beside the first and last.
        totals = np.cumsum(self.weights)
        found = [cp.norm1(v) <= scale * totals[-1]]
        counts = np.flatnonzero(self.weights[1:] > 0) + 1
        counts = counts[(counts == 1) | (self.weights[counts] < self.weights[0])]
        if len(counts):
            # The k largest entries sum to at most s when k * level + sum (entry - level)_+ <= s for some level.
            level = cp.Variable(len(counts))
            row, column = self._pairs(len(counts))
            above = Triplets.picking(row, len(counts)).tocsr().T @ cp.pos(cp.abs(v)[column] - level[row])
            found.append(cp.multiply(counts, level) + above <= scale * totals[counts - 1])
        return found
