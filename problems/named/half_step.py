"""The convex half-step of a penalized matrix decomposition: maximize a'u over a set."""

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array, as_scale
from polarfit.penalties.sets.atoms import Ball
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.queries import support_program
from polarfit.penalties.solver.solve import polish, solve_certified
from polarfit.penalties.solver.witness import Witness


def _soft_threshold(a: Array, bound: float) -> tuple[Array, float]:
    """The maximizer of a'u with ||u||_2 <= 1 and ||u||_1 <= bound, and the threshold that gives it."""
    sizes = np.abs(a)
    top = sizes == sizes.max()
    if bound**2 <= top.sum():
        return np.sign(a) * top * bound / top.sum() + 0.0, float(sizes.max())
    if sizes.sum() <= bound * np.linalg.norm(a):
        return a / (np.linalg.norm(a) or 1), 0.0
    # The l1 to l2 ratio grows as the threshold falls. On the right stretch it meets the bound at a quadratic's root.
    depth = sizes.max() - np.sort(sizes)[::-1]
    count, floor = np.arange(1, len(a) + 1), np.append(depth[1:], sizes.max())
    mean = np.cumsum(depth) / count
    spread = np.cumsum(depth**2) / count - mean**2
    k = np.argmax((floor > 0) & ((count - bound**2) * (floor - mean) ** 2 >= bound**2 * spread))
    level = mean[k] + bound * np.sqrt(np.var(depth[: k + 1]) / (k + 1 - bound**2))
    u = np.sign(a) * np.maximum(level - (sizes.max() - sizes), 0)
    return u / np.linalg.norm(u) + 0.0, float(sizes.max() - level)


class HalfStep:
    """Maximize a'u over the unit ball cut by a set, or by an l1 ball of the given radius."""

    def __init__(self, bound: float | ConvexSet, dim: int, name: str, orthogonal_to: Array | None = None) -> None:
        self.radius: float | None = None
        self.symmetric = not isinstance(bound, ConvexSet)
        if not isinstance(bound, ConvexSet):
            self.radius = min(as_scale(bound, name, positive=True, infinite=True), 2 * np.sqrt(dim))
            bound = Ball(dim, q=1, radius=self.radius)
        if bound.dim != dim:
            raise ValueError(f"{name} has dimension {bound.dim}, but its factor has length {dim}")
        K = bound & Ball(dim)
        if orthogonal_to is not None and orthogonal_to.any():
            basis = linalg.orth(orthogonal_to)
            self.radius, K = None, K & Ball(basis.shape[1], radius=0).preimage(basis.T)
        self.form = K.normal_form
        self._last: Point | None = None

    def certify(self, a: Array) -> Witness:
        program, start = support_program(self.form, a), self._last
        if self.radius is not None:
            u, threshold = _soft_threshold(a, self.radius)
            start = Point(np.sign(a) * np.maximum(np.abs(a) - threshold, 0), np.r_[u, u])
        witness = None if start is None else polish(program, program.from_natural(start), rounds=2)
        if witness is None or not witness.certificate.ok:
            witness = solve_certified(program, "a half-step")
        self._last = witness.natural
        return witness

    def __call__(self, a: Array) -> Array:
        if self.radius is not None:
            return _soft_threshold(a, self.radius)[0]
        return self.form.A.T @ self.certify(a).natural.v if a.any() else a
