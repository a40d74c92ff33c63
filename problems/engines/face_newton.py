"""Newton's method on the face, for any penalty with a direct prox.

The prox gives exact zeros and ties, so the face is read from x, and only its curvature from the set. With P a basis of
the face, u a subgradient at x, and H and S the Hessians of the loss and the penalty, the step P d solves

    P'(H + S) P d = -P'(gradient + u).

A long proximal step from x + P d along u leaves on a kink whatever would have crossed it, and then the smaller face is
solved in turn. Gradient steps between such rounds release what should not be tied.
"""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Sparse, dense, largest
from polarfit.penalties.linalg.saddle import cholesky, cholesky_solve
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.base import halvings
from polarfit.problems.engines.prox_steps import ProxSteps

# The faces tried in one round. Two or three are usual.
_MOST_FACES = 8
# The long step is this many times the largest coefficient. It costs as many times the round-off.
_LONG_STEP = 100.0
# A kink that is not a zero or a tie is held by a spring of this many times the loss's curvature.
_STIFFEST = 1e7
# Objectives that agree to this share are equal but for round-off.
_SAME_VALUE = 1e-14
# The damping, as a share of the diagonal, is the error within these bounds. That keeps quadratic convergence.
_LEAST_DAMPING, _MOST_DAMPING = 1e-13, 1e-3


def classes(x: Array, count: int) -> Array:
    """A label for each variable, shared by those of the first `count` that have one magnitude, and -1 for a zero."""
    moving = np.flatnonzero(x[:count])
    moving = moving[np.abs(x[moving]).argsort()]
    labels, sizes = np.full(len(x), -1), np.abs(x[moving])
    labels[moving[:1]], labels[moving[1:]] = 0, np.cumsum(sizes[1:] != sizes[:-1])
    labels[count:] = labels.max() + 1 + np.arange(len(x) - count)
    return labels


def _basis(x: Array, labels: Array) -> Sparse:
    moving = labels >= 0
    data = np.where(x[moving] < 0, -1.0, 1.0), labels[moving], np.concatenate([[0], np.cumsum(moving)])
    return sparse.csr_array(data, shape=(len(x), labels.max() + 1))


class FaceNewton:
    """`steps` counts the factorizations, and `least_pivot` is that of the last one, relative to its diagonal."""

    def __init__(self, prox: ProxSteps) -> None:
        self.prox, self.objective, self.count, self.steps = prox, prox.objective, prox.count, 0
        C, self.least_pivot = prox.form.C, 1.0
        self._curved = None if C.polyhedral or not prox.lam else C.scaled(np.full(len(C.sizes), prox.lam))
        self._face, self._gram = np.zeros(0), np.zeros((0, 0))

    def _curvature(self, point: Point, basis: Sparse) -> Array | float:
        """P'S P."""
        if (C := self._curved) is None:
            return 0.0
        L, M = self.prox.L, self.prox.form.M
        rows, compliance, radial = C.face(point.v + L * (M @ point.x[: self.count]), np.zeros(len(C.sizes)))
        roots = np.sqrt(L / np.maximum(compliance, 1 / _STIFFEST))
        G = rows._replace(value=rows.value * roots[rows.row]).tocsr() @ (M @ basis[: self.count])
        rays = radial.value * roots[radial.row]
        rays /= np.sqrt(np.bincount(radial.column, rays * rays))[radial.column] + 1e-300
        along = radial._replace(value=rays).transposed().tocsr() @ G
        return dense(G.T @ G) - dense(along.T @ along)

    def _direction(self, anchor: Array, point: Point, labels: Array, damping: float) -> Array:
        """To the minimizer on the point's face, under the loss's quadratic model at the anchor."""
        basis, face = _basis(point.x, labels), np.where(point.x < 0, -labels - 2, labels)
        if not basis.shape[1]:
            return 0 * anchor
        if not (self.objective.loss.is_quadratic and np.array_equal(face, self._face)):
            root = self.objective.root(anchor, basis)
            self._face, self._gram = face, dense(root.T @ root)
        matrix, self.steps = self._gram + self._curvature(point, basis), self.steps + 1
        floor = _LEAST_DAMPING * self.prox.least_curvature
        matrix.flat[:: len(matrix) + 1] += np.maximum(damping * self._gram.diagonal(), floor)
        if (factor := cholesky(matrix)) is None:
            self.least_pivot = 0.0
            return 0 * anchor
        self.least_pivot = float((factor.diagonal() ** 2 / matrix.diagonal()).min())
        force = -self.objective.gradient(anchor, None if point.x is anchor else point.x - anchor)
        force -= self.prox.subgradient(point)
        return basis @ cholesky_solve(factor, np.bincount(basis.indices, basis.data * force[labels >= 0]))

    def _merged(self, point: Point, direction: Array) -> Point:
        prox, pull = self.prox, self.prox.subgradient(point)
        L = largest(pull) / (_LONG_STEP * largest(point.x[: self.count]) or 1.0) or prox.L
        return prox.step(point.x + direction, pull, L)

    def improved(self, start: Point, error: float) -> Array:
        """The best point of one round, which ends with a step that meets no kink."""
        point, best, level, labels = start, start.x, self.prox.value(start.x), classes(start.x, self.count)
        damping = min(max(error, _LEAST_DAMPING), _MOST_DAMPING)
        for _ in range(_MOST_FACES):
            direction, blocked = self._direction(start.x, point, labels, damping), None
            for length in halvings():
                merged = self._merged(point, length * direction)
                if crosses := (fewer := classes(merged.x, self.count)).max() < labels.max():
                    blocked = merged, fewer
                x = merged.x if crosses else point.x + length * direction
                if (value := self.prox.value(x)) <= level + _SAME_VALUE * abs(level):
                    best, level = x, value
                    break
            if blocked is None or best is not x:
                break
            point, labels = blocked  # the nearest kink, even if the step stopped short of it
        return best
