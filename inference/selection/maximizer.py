"""The local geometry of the problem  max z'e subject to h(e) <= 1,  whose value is the gauge of z."""

from typing import Protocol

import cvxpy as cp
import numpy as np

from polarfit.inference.selection.free_part import by_rows, free_fits, orthonormal, without
from polarfit.penalties.arrays import EPS, Array, Matrix, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import generated_cone
from polarfit.penalties.linalg.null_space import independent_rows
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sizes import check_dense
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.conic import run
from polarfit.penalties.solver.derivative import factor_jacobian, prox_root
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Distance

# Within a block, maximizers whose values are this close, relatively, count as tied.
TIE = 1e-7
# The block of the maximizer stays on the boundary of t * K, so it is given this much room for round-off.
_SLACK = 1e-11
# The same room for a conic solver.
_WIDENING = 1e-8


class Geometry(Protocol):
    resolution: float  # the error in the ends of `interval`

    def maximize(self, z: Array) -> tuple[float, Array]:
        """The gauge of z, and a maximizer e."""

    def interval(self, start: Array, rate: Array, far: float) -> tuple[float, float]:
        """The t in [0, far] around 1 for which start + t * rate lies in t * K."""

    def prox_root(self, e: Array, u: Array) -> Array:
        """R with R R' the derivative of the proximal operator at e + u, where u is a subgradient at e."""


class ProductGeometry:
    """Closed forms, for a product of simple sets."""

    def __init__(self, C: Factor) -> None:
        self.C, self.resolution = C, _SLACK if C.sizes.max() > 1 else 4 * EPS

    def maximize(self, z: Array) -> tuple[float, Array]:
        if not (gauge := largest(gauges := self.C.gauges(z))):
            return 0.0, z
        # What sticks out of a slightly smaller set is normal to it there.
        # A second projection, from farther out, clears the round-off of the first.
        u = z / gauge * (self.C.block == np.argmax(gauges))
        e = TIE * u
        for _ in range(2):
            e = u + e - self.C.project(u + e)
            e[np.abs(e) < 1e-13 * np.abs(u)] = 0
            e *= np.linalg.norm(u) / np.linalg.norm(e)
        return gauge, e / (u @ e)

    def interval(self, start: Array, rate: Array, far: float) -> tuple[float, float]:
        def excess(t: float) -> Array:
            return self.C.gauges(start + t * rate) - t

        # A copy of the maximizer's block stays on the boundary with it. Any other block crosses, and gets no room.
        stays = np.minimum(np.abs(excess(1 - 1e-4)), np.abs(excess(1 + 1e-4))) <= _SLACK
        stays[np.argmax(excess(1.0))] = True

        def holds(t: float) -> bool:
            return bool((excess(t) <= _SLACK * stays).all())

        def edge(inside: float, outside: float) -> float:
            for _ in range(0 if holds(outside) else 60):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if holds(middle) else (inside, middle)
            return outside

        return edge(1.0, 0.0), edge(1.0, far)

    def prox_root(self, e: Array, u: Array) -> Array:
        moving = np.flatnonzero((self.C.block_max(e) > 0)[self.C.block])
        check_dense(len(e), len(moving), "kac_rice_test, for the curvature of the largest block,", "use smaller blocks")
        values, vectors = np.linalg.eigh(np.eye(len(moving)) - factor_jacobian(self.C, e + u, moving, slack=1e-8))
        root = np.zeros((len(e), len(moving)))
        root[moving] = vectors * np.sqrt(np.maximum(values, 0))
        return root


class ConicGeometry:
    """Exact solves, for any set."""

    def __init__(self, form: NormalForm) -> None:
        self.form, self.resolution = form, _WIDENING

    def maximize(self, z: Array) -> tuple[float, Array]:
        gauge, e = queries.gauge_with_maximizer(self.form, z)
        if gauge == np.inf:
            raise ConvergenceError("the gauge of X'y could not be computed")
        return gauge, e

    def interval(self, start: Array, rate: Array, far: float) -> tuple[float, float]:
        program = ScaledProgram(Distance.euclidean(start, largest(start + rate)), self.form.M, self.form.C)
        start, rate = (np.pad(u, (0, self.form.hidden)) * program.units / program.value_unit for u in (start, rate))
        ends = []
        for sense in (cp.Minimize, cp.Maximize):
            # The whole line lies on the boundary of its set, so the set is widened a little.
            with cvxpy_lock:
                t, v = cp.Variable(), cp.Variable(program.C.dim)
                needs = [t >= 0, t <= far, program.MT @ v == start + t * rate, *program.C.constraints(v, t + _WIDENING)]
                search = cp.Problem(sense(t), needs)
            if run(search) not in ("optimal", "optimal_inaccurate"):
                raise ConvergenceError("the limits of the Kac-Rice statistic could not be computed")
            ends.append(float(t.value))
        return min(max(ends[0], 0.0), 1.0), max(ends[1], 1.0)

    def prox_root(self, e: Array, u: Array) -> Array:
        return prox_root(self.form, e + u)


def _null_directions(form: NormalForm) -> Matrix | None:
    """Columns that span {b : h(b) = 0}, or None if that is not a subspace."""
    if form.C.holds_origin:
        cones = [generated_cone(factor) for factor in form.C.factors]
        if all(isinstance(cone, Intervals) and (cone.lower == -cone.upper).all() for cone in cones):
            return form.free_directions
    # Cones can hide more such directions than the normal form shows, so they are searched for.
    cone, found, rng = queries.generated_form(form), orthonormal(form.free_directions), np.random.default_rng(0)
    while found.shape[1] < form.dim:
        point = without(found, rng.normal(size=form.dim))
        part, opposite = (queries.moreau(cone, sign * point)[1] for sign in (1, -1))
        if largest(part + opposite) > 1e-8:
            return None
        if largest(part) <= 1e-8:
            break
        found = np.column_stack([found, part / np.linalg.norm(part)])
    return found


def residualized(form: NormalForm, X: Array, y: Array) -> tuple[Array, Array, Geometry] | None:
    """X and y less the unpenalized directions, in coordinates that suit the geometry, or None if h is no seminorm."""
    if (null := _null_directions(form)) is None:
        return None
    basis = free_fits(X, null)
    X, y = without(basis, X), without(basis, y)
    if form.hidden or not form.C.holds_origin or form.C.has_curved_cones or not independent_rows(form.A):
        # Round-off along a free direction would make the gauge infinite.
        return without(orthonormal(null), X.T).T, y, ConicGeometry(form)
    # With t = A b free to take any value, the penalty is that of the product C itself.
    X = X @ form.A.T if form.separable else by_rows(X, form.A)
    return X * ((form.C.extents > 0)[form.C.block]), y, ProductGeometry(form.C)
