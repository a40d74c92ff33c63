"""The bound on the estimation error, with each constant labelled by how well it is known."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polarfit.inference.geometry.monte_carlo import Effort
from polarfit.inference.geometry.noise_level import concentration_lam, concentration_terms, noise_problem
from polarfit.penalties.arrays import Array, as_fraction, as_scale
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.spectral import SingularValueBall
from polarfit.penalties.labels import flat, in_order
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.decompositions import active_blocks
from polarfit.penalties.sizes import check_dense
from polarfit.penalties.solver.conic import run
from polarfit.problems.results import Result

EXACT, UPPER, LOWER = "exact", "certified upper bound", "certified lower bound"
OPTIMISTIC, SIMULATED = "optimistic estimate, not a guarantee", "Monte Carlo estimate"
_MOST_SIGNS = 9


@dataclass(frozen=True, eq=False, repr=False)
class ErrorBound(Result):
    """A `table` of quantities, each with its `value` and `status`. `bound["error"]` gives a value.

    "error" bounds ||b - truth||, and "prediction_error" bounds ||X (b - truth)||^2. Both hold whenever lam is at
    least twice the noise's gauge, which has probability 1 - delta, up to the Monte Carlo error of the width.

    >>> import polarfit as pf
    >>> error_bound(None, pf.lasso(4), [1, 0, 0, 0], sigma=1).table.loc["psi", "status"]
    'exact'
    """

    table: pd.DataFrame

    def __getitem__(self, name: str) -> float:
        return float(self.table.loc[name, "value"])

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.6g}".format)


def _decompose(K: ConvexSet, truth: Array) -> tuple[Callable[[Array], Array] | None, float, str]:
    """The projection on the inactive subspace, where the norm decomposes, and psi = sup h_A(d) / ||d||."""
    form, factor = K.normal_form, K.normal_form.C.factors[0]
    if form.separable and all(isinstance(each, Intervals | Balls) for each in form.C.factors):
        active = active_blocks(form, truth)
        inactive = abs(form.A).T @ ~active[form.C.block]
        return (lambda d: d * inactive), float(np.linalg.norm(form.C.extents[active])), EXACT
    if form.separable and isinstance(factor, SingularValueBall) and factor.dim == K.dim:
        check_dense(max(factor.shape), max(factor.shape), "error_bound", "theoretical_lambda needs none")
        left, values, right = np.linalg.svd((form.A @ truth).reshape(factor.shape))
        rank = np.count_nonzero(values > 1e-12 * values[0])
        rows, columns = left[:, rank:] @ left[:, rank:].T, right[rank:].T @ right[rank:]
        psi = factor.radius * min(2 * int(rank), min(factor.shape)) ** 0.5
        return (lambda d: form.A.T @ (rows @ (form.A @ d).reshape(factor.shape) @ columns).ravel()), psi, UPPER
    # Any norm is its own active part, and K lies in the box that its supports give.
    check_dense(K.dim, K.dim, "error_bound, for a norm that does not decompose,", "theoretical_lambda needs none")
    return None, float(np.linalg.norm(access.supports(K, np.eye(K.dim)))), UPPER


def _searched_curvature(X: Array, K: ConvexSet, inactive: Callable[[Array], Array], rng: np.random.Generator) -> float:
    """The least ||X d||^2 / ||d||^2 found in the cone h_I(d) <= 3 h_A(d), which is at least the true minimum."""
    best, step = np.inf, 1 / np.linalg.norm(X, 2) ** 2
    for d in rng.normal(size=(5, K.dim)):
        for _ in range(200):
            d, rest = d - inactive(d), inactive(d)
            d += rest * min(1, 3 * K.support(d) / (K.support(rest) or 1))
            d /= np.linalg.norm(d)
            best = min(best, float(np.sum((X @ d) ** 2)))
            d -= 0.9 * step * (X @ d) @ X
    return best


def _lasso_compatibility(X: Array, support: Array) -> float:
    """s times the least ||X d||^2 with ||d_S||_1 = 1 and ||d_notS||_1 <= 3: a convex program for each sign pattern."""
    count, size, values = int(support.sum()), np.linalg.norm(X[:, support]), []
    X = np.asarray(np.linalg.qr(X / (size or 1), mode="r"))
    for signs in product((1, -1), repeat=count - 1):
        with cvxpy_lock:
            d = cp.Variable(len(support))
            signed = cp.multiply((1, *signs), d[support])
            needs = [signed >= 0, cp.sum(signed) == 1, cp.norm1(cp.multiply(~support, d)) <= 3]
            search = cp.Problem(cp.Minimize(cp.sum_squares(X @ d)), needs)
        if run(search) != "optimal":
            raise ConvergenceError("the compatibility constant could not be computed")
        values.append(search.value)
    return max(count * (min(values) - 1e-9) * size**2, 0.0)


def _require_norm(K: ConvexSet, rng: np.random.Generator) -> None:
    points = rng.normal(size=(4, K.dim))
    sizes = access.supports(K, np.vstack([points, -points])).reshape(2, -1)
    if not (
        np.isfinite(sizes).all()
        and np.allclose(sizes[0], sizes[1], rtol=1e-5, atol=0)
        and np.isfinite(access.gauges(K, points)).all()
    ):
        raise ValueError(f"the error bound needs a norm, so K must be bounded, symmetric and solid; {K!r} is not")


def error_bound(
    X: Any,
    K: ConvexSet,
    truth: ArrayLike,
    sigma: float,
    delta: float = 0.05,
    rng: Any = None,
    n_jobs: int | None = None,
) -> ErrorBound:
    """Bound the error of the fit at `theoretical_lambda`, when y = X @ truth + noise and h_K is a norm.

    The bound is 1.5 lam psi / kappa, where psi is the compatibility constant of the active part of K, and kappa
    the restricted strong convexity constant. Finding kappa is not convex, so the guarantee uses a lower bound on
    it, and is inf if that is 0. For a lasso with at most 9 nonzeros, the exact constant c2 often gives one when p > n.

    >>> import polarfit as pf
    >>> round(error_bound(None, pf.lasso(100), 50.0 * (np.arange(100) < 5), sigma=1)["error"], 3)
    34.847
    """
    problem, rng = noise_problem(X, K), np.random.default_rng(rng)
    K, truth = access.with_argument(
        problem.K, in_order(flat(truth), problem.axes.variables, "truth", 0, or_position=True), "truth"
    )
    X = problem.program.least_squares_data("error_bound")[0]
    _require_norm(K, rng)
    inactive, psi, psi_status = _decompose(K, truth)
    width, radius, exact_radius = concentration_terms(problem, Effort(0.005, rng, n_jobs))
    lam = concentration_lam(width, radius, as_scale(sigma, "sigma", positive=True), as_fraction(delta, "delta")).value
    values = np.linalg.svd(X, compute_uv=False)
    kappa = max(values[-1] - 1e-14 * values[0], 0) ** 2 if len(values) == K.dim else 0.0
    known = SIMULATED if width.stderr else EXACT
    rows = {"width": (width.value, known), "radius": (radius, EXACT if exact_radius else UPPER), "lam": (lam, known)}
    rows["psi"], prediction = (psi, psi_status), 1.5 * lam * K.support(truth)
    box, count = problem.program.form.C.factors[0], np.count_nonzero(truth)
    if (
        problem.program.form.separable
        and isinstance(box, Intervals)
        and box.dim == K.dim
        and not np.ptp(box.upper)
        and 0 < count <= _MOST_SIGNS
    ):
        rows["c2"] = ((c2 := _lasso_compatibility(X, truth != 0)), EXACT)
        kappa = max(kappa, c2 / (10 * count))
        rows["l1_error"] = (2 * lam * box.upper[0] * count / c2 if c2 else np.inf, UPPER)
        prediction = min(prediction, 2.25 * (lam * psi) ** 2 / c2 if c2 else np.inf)
    rows["kappa"] = (kappa, EXACT if inactive is None else LOWER)
    rows["error"] = (0.0 if not psi else 1.5 * lam * psi / kappa if kappa else np.inf, UPPER)
    rows["prediction_error"] = (min(prediction, 2.25 * (lam * psi) ** 2 / kappa if kappa else np.inf), UPPER)
    if inactive is not None and psi and X.any():
        searched = _searched_curvature(X, K, inactive, rng)
        rows["kappa_searched"] = (searched, OPTIMISTIC)
        rows["error_searched"] = (1.5 * lam * psi / searched if searched else np.inf, OPTIMISTIC)
    return ErrorBound(pd.DataFrame(rows.values(), list(rows), ["value", "status"]))
