"""The local geometry of the problem  max z'e subject to h(e) <= 1,  whose value is the gauge of z."""

from typing import Protocol

import cvxpy as cp
import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.conic_data import cvxpy_lock
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import generated_cone
from polarfit.penalties.normal_form import NormalForm
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.conic import run
from polarfit.penalties.solver.derivative import factor_jacobian, prox_root
from polarfit.penalties.solver.program import Program
from polarfit.penalties.solver.restriction import independent_rows
from polarfit.penalties.solver.smooth import Distance


class Geometry(Protocol):
    def maximize(self, z: Array) -> tuple[float, Array]:
        """The gauge of z, and a maximizer e."""

    def interval(self, start: Array, rate: Array, far: float) -> tuple[float, float]:
        """The t in [0, far] around 1 for which start + t * rate lies in t * K."""

    def prox_root(self, e: Array, u: Array) -> Array:
        """R with R R' the derivative of the proximal operator at e + u, where u is a subgradient at e."""


class ProductGeometry:
    """Closed forms, for a product of simple sets."""

    def __init__(self, C: Factor) -> None:
        self.C = C

    def maximize(self, z: Array) -> tuple[float, Array]:
        if not (gauge := largest(self.C.gauges(z))):
            return 0.0, z
        # What sticks out of a slightly smaller set is normal to it there.
        # A second projection, from farther out, clears the round-off of the first.
        u, e = z / gauge, 1e-7 * z / gauge
        for _ in range(2):
            e = u + e - self.C.project(u + e)
            e[np.abs(e) < 1e-13 * np.abs(u)] = 0
            e *= np.linalg.norm(u) / np.linalg.norm(e)
        return gauge, e / (u @ e)

    def interval(self, start: Array, rate: Array, far: float) -> tuple[float, float]:
        def holds(t: float) -> bool:
            return largest(self.C.gauges(start + t * rate)) <= t + 1e-11

        def edge(inside: float, outside: float) -> float:
            for _ in range(0 if holds(outside) else 42):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if holds(middle) else (inside, middle)
            return outside

        return edge(1.0, 0.0), edge(1.0, far)

    def prox_root(self, e: Array, u: Array) -> Array:
        moving = np.flatnonzero((self.C.block_max(e) > 0)[self.C.block])
        values, vectors = np.linalg.eigh(np.eye(len(moving)) - factor_jacobian(self.C, e + u, moving, slack=1e-8))
        root = np.zeros((len(e), len(moving)))
        root[moving] = vectors * np.sqrt(np.maximum(values, 0))
        return root


class ConicGeometry:
    """Exact solves, for any set."""

    def __init__(self, form: NormalForm) -> None:
        self.form = form

    def maximize(self, z: Array) -> tuple[float, Array]:
        gauge, e = queries.gauge_with_maximizer(self.form, z)
        if gauge == np.inf:
            raise ConvergenceError("the gauge of X'y could not be computed")
        return gauge, e

    def interval(self, start: Array, rate: Array, far: float) -> tuple[float, float]:
        program = Program(Distance.euclidean(start, largest(start + rate)), self.form.M, self.form.C)
        start, rate = (np.pad(u, (0, self.form.hidden)) * program.units / program.value_unit for u in (start, rate))
        ends = []
        for sense in (cp.Minimize, cp.Maximize):
            # The whole line lies on the boundary of its set, so the set is widened a little.
            with cvxpy_lock:
                t, v = cp.Variable(), cp.Variable(program.C.dim)
                needs = [t >= 0, t <= far, program.MT @ v == start + t * rate, *program.C.constraints(v, t + 1e-8)]
                search = cp.Problem(sense(t), needs)
            if run(search) not in ("optimal", "optimal_inaccurate"):
                raise ConvergenceError("the limits of the Kac-Rice statistic could not be computed")
            ends.append(float(t.value))
        return min(max(ends[0], 0.0), 1.0), max(ends[1], 1.0)

    def prox_root(self, e: Array, u: Array) -> Array:
        return prox_root(self.form, e + u)


def _null_directions(form: NormalForm) -> Array | None:
    """A basis of {b : h(b) = 0}, or None if that is not a subspace."""
    if form.C.holds_origin and not form.hidden:
        cones = [generated_cone(factor) for factor in form.C.factors]
        if all(isinstance(cone, Intervals) and (cone.lower == -cone.upper).all() for cone in cones):
            felt = form.A[np.concatenate([cone.upper > 0 for cone in cones if isinstance(cone, Intervals)])]
            if form.separable:
                return (
                    np.eye(form.dim)[:, np.setdiff1d(np.arange(form.dim), felt.indices)]
                    if felt.nnz < form.dim
                    else np.zeros((form.dim, 0))
                )
            return linalg.null_space(dense(felt))
    cone, found = queries.generated_form(form), np.zeros((form.dim, 0))
    for point in np.random.default_rng(0).normal(size=(form.dim + 1, form.dim)):
        point -= found @ (point @ found)
        part, opposite = (queries.moreau(cone, sign * point)[1] for sign in (1, -1))
        if largest(part + opposite) > 1e-8:
            return None
        if largest(part) <= 1e-8:
            break
        found = np.column_stack([found, part / np.linalg.norm(part)])
    return found


def residualized(form: NormalForm, X: Array) -> tuple[Array, Geometry] | None:
    """X less its unpenalized directions, in coordinates that suit the geometry, or None if h is no seminorm."""
    if (null := _null_directions(form)) is None:
        return None
    if null.shape[1]:
        left, values, _ = np.linalg.svd(X @ null, full_matrices=False)
        basis = left[:, values > 1e-12 * np.linalg.norm(X)]
        X = X - basis @ (basis.T @ X)
    if form.hidden or not form.C.holds_origin or form.C.has_curved_cones or not independent_rows(form.A):
        return X, ConicGeometry(form)
    # With t = A b free to take any value, the penalty is that of the product C itself.
    X = X @ form.A.T if form.separable else np.linalg.lstsq(dense(form.A).T, X.T, rcond=1e-15)[0].T
    return X * ((form.C.extents > 0)[form.C.block]), ProductGeometry(form.C)
