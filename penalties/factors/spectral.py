"""Sets of matrices that are defined by singular values or eigenvalues."""

from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.factors.base import SOFTEST, Face, Factor
from polarfit.penalties.factors.cones import Cone
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sizes import check_semidefinite

# A face is a dense square matrix with this many rows.
LARGEST_FACE = 3600


def _check_face(dim: int) -> None:
    if dim > LARGEST_FACE:
        raise ValueError(
            f"Newton's method and exact degrees of freedom are limited to matrices of {LARGEST_FACE:,} entries, and "
            f"this one has {dim:,}; randomized_divergence estimates the degrees of freedom at any size"
        )


def _outer(left: Array, right: Array, i: Array, j: Array) -> Array:
    """A row for each pair: the outer product of the columns left[:, i] and right[:, j]."""
    _check_face(len(left) * len(right))
    return np.einsum("ak,bk->kab", left[:, i], right[:, j]).reshape(len(i), len(left) * len(right))


def _dense_face(rows: Array, remainder: Array, projected: Array) -> Face:
    """A face from eigenvectors of the projection's derivative, along which w splits in the given ratio."""
    moves = (projected > 0) | (remainder == 0)
    ratio = np.divide(remainder, projected, out=np.zeros(len(rows)), where=projected > 0)
    return Face.of(Triplets.of(rows[moves]), np.minimum(ratio[moves], SOFTEST))


class SingularValueBall(Factor):
    def __init__(self, shape: tuple[int, ...], radius: float) -> None:
        self.sizes, self.shape, self.radius = np.array([shape[0] * shape[1]]), shape, radius
        self.has_small_faces, self.matrix_side = self.dim <= 400, sum(shape)

    @property
    def extents(self) -> Array:
        return np.array([self.radius])

    @property
    def growth(self) -> Array:
        return self.extents / np.sqrt(self.dim)

    def scaled(self, by: Array) -> "SingularValueBall":
        return SingularValueBall(self.shape, self.radius * by[0])

    def support(self, t: Array) -> float:
        matrix = t.reshape(self.shape)
        if min(self.shape) > 200:
            # A matrix of low rank lies, to round-off, in the span of a few combinations of its columns.
            span = np.linalg.qr(matrix @ np.random.default_rng(0).normal(size=(self.shape[1], min(self.shape) // 10)))[
                0
            ]
            if largest(matrix - span @ (reduced := span.T @ matrix)) <= 1e-14 * largest(t):
                matrix = reduced
        return self.radius * float(np.linalg.norm(matrix, "nuc"))

    def _wide(self, v: Array) -> Array:
        return v.reshape(self.shape) if self.shape[0] <= self.shape[1] else v.reshape(self.shape).T

    def gauges(self, v: Array) -> Array:
        # The Gram matrix gives the largest singular value as accurately as an SVD, and sooner.
        matrix = self._wide(v) / (unit := largest(v) or 1.0)
        return np.array([np.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1]) * unit / self.radius])

    def excess(self, v: Array) -> Array:
        if min(self.shape) > 200 and largest(matrix := self._wide(v) / self.radius) <= 1:
            with suppress(np.linalg.LinAlgError):
                np.linalg.cholesky((1 + 1e-12) * np.eye(len(matrix)) - matrix @ matrix.T)
                return np.array([5e-13 * largest(v)])
        return super().excess(v)

    def _project_by_gram(self, w: Array) -> Array | None:
        """Only the singular values above the radius are needed. Squaring is harmless unless they differ widely."""
        matrix = self._wide(w) / self.radius
        if not np.linalg.norm(matrix) < 1e100 or np.linalg.norm(gram := matrix @ matrix.T) > 3e4:
            return None
        squares, vectors = linalg.eigh(gram, subset_by_value=(1, np.inf), check_finite=False)
        if len(squares) and squares[-1] > 200 * np.sqrt(squares[0]):
            return None
        over = (vectors * (self.radius - self.radius / np.sqrt(squares))) @ (vectors.T @ matrix)
        return w - (over if self.shape[0] <= self.shape[1] else over.T).ravel()

    def project(self, w: Array) -> Array:
        if w.ndim == 1 and min(self.shape) > 200 and (found := self._project_by_gram(w)) is not None:
            return found
        left, values, right = np.linalg.svd(w.reshape(w.shape[:-1] + self.shape), full_matrices=False)
        clipped = (left * np.minimum(values, self.radius)[..., None, :]) @ right
        return np.where(values[..., :1] <= self.radius, w, clipped.reshape(w.shape))

    def face(self, w: Array, slack: Array) -> Face:
        left, values, right = np.linalg.svd(w.reshape(self.shape), full_matrices=self.dim <= LARGEST_FACE)
        over = np.where(values > self.radius + slack[0], values - self.radius, 0.0)
        if not over.any():
            return Face.pinning(np.arange(self.dim), self.dim)
        _check_face(self.dim)
        kept, rank = np.minimum(values, self.radius), len(values)
        i, j = np.triu_indices(rank, 1)
        ij, ji = _outer(left, right.T, i, j), _outer(left, right.T, j, i)
        both_over = over[j] > 0  # then h is linear along the symmetric pair, tied or not
        a, b = np.indices(self.shape).reshape(2, -1)
        single = (a == b) | (np.maximum(a, b) >= rank)
        a, b, k = a[single], b[single], np.minimum(a, b)[single]
        return _dense_face(
            np.vstack([(ij + ji) / np.sqrt(2), (ij - ji) / np.sqrt(2), _outer(left, right.T, a, b)]),
            np.r_[np.where(both_over, 1.0, over[i]), over[i] + over[j], over[k]],
            np.r_[np.where(both_over, 0.0, kept[i] - kept[j]), kept[i] + kept[j], kept[k] * (a != b)],
        )

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        check_semidefinite(self.matrix_side)
        return self.radius * cp.normNuc(cp.reshape(t, self.shape, order="C")), []

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        check_semidefinite(self.matrix_side)
        return [cp.sigma_max(cp.reshape(v, self.shape, order="C")) <= scale * self.radius]


class SemidefiniteCone(Cone):
    """Symmetric positive semidefinite matrices, among all square ones."""

    def __init__(self, side: int) -> None:
        self.sizes, self.side = np.array([side * side]), side
        self.has_small_faces, self.matrix_side = self.dim <= 400, side

    def _symmetric(self, w: Array) -> Array:
        matrix = w.reshape(w.shape[:-1] + (self.side, self.side))
        return (matrix + np.swapaxes(matrix, -1, -2)) / 2

    def excess(self, v: Array) -> Array:
        return np.maximum(self.domain_excess(-v), largest(v - self._symmetric(v).ravel()))

    def domain_excess(self, t: Array) -> Array:
        return np.maximum(np.linalg.eigvalsh(self._symmetric(t))[-1:], 0.0)

    def project(self, w: Array) -> Array:
        values, vectors = np.linalg.eigh(self._symmetric(w))
        half = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
        return self._symmetric((half @ np.swapaxes(half, -1, -2)).reshape(w.shape)).reshape(w.shape)

    def face(self, w: Array, slack: Array) -> Face:
        values, vectors = np.linalg.eigh(self._symmetric(w))
        under, kept = np.where(values < -slack[0], -values, 0.0), np.maximum(values, 0)
        if not under.any():
            vectors = np.eye(self.side)
        i, j = np.triu_indices(self.side)
        pairs = _outer(vectors, vectors, i, j) + _outer(vectors, vectors, j, i)
        rows = pairs / np.where(i == j, 2, np.sqrt(2))[:, None]
        return _dense_face(rows, under[i] + under[j], kept[i] + kept[j])

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return cp.Constant(0.0), [cp.reshape(t, (self.side, self.side), order="C") << 0]

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        matrix = cp.reshape(v, (self.side, self.side), order="C")
        return [matrix >> 0] + ([cp.upper_tri(matrix) == cp.upper_tri(matrix.T)] if self.side > 1 else [])
