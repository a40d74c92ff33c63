"""The exact test of the global null for any norm or seminorm (Taylor, Loftus and Tibshirani, 2016)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import expit

from polarfit.inference.arguments import require_fixed_model
from polarfit.inference.selection.maximizer import TIE, Geometry, residualized
from polarfit.inference.selection.truncated import log_integral
from polarfit.penalties.arrays import Array, as_scale, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.problems.problem import Problem
from polarfit.problems.results import Result

# The error allowed in the log of a p-value, unless that is below minus _NEGLIGIBLE in any case.
_LOG_ERROR, _NEGLIGIBLE = 0.01, 50.0


@dataclass(frozen=True, eq=False, repr=False)
class TestResult(Result):
    """A `statistic` and its `p_value`.

    >>> TestResult(2.0, 0.5)
    TestResult(statistic=2, p_value=0.5)
    """

    __test__ = False  # not a pytest class
    statistic: float
    p_value: float

    def _facts(self) -> dict[str, Any]:
        return {"statistic": self.statistic, "p_value": self.p_value}


def _curvature(geometry: Geometry, e: Array, u: Array, tangent: Array | None = None) -> tuple[Array, Array]:
    """A basis of the directions along the face of {h = 1} at e, and the second derivative of h in them."""
    vectors, values, _ = np.linalg.svd(geometry.prox_root(e, u), full_matrices=False)
    face, bends = vectors[:, values > 1e-5], values[values > 1e-5] ** -2 - 1
    tangent = face @ linalg.null_space((u @ face)[None]) if tangent is None else tangent
    return tangent, (tangent.T @ face * bends) @ (face.T @ tangent)


def _require_resolved(gap: float, error: float, spread: float) -> None:
    """Far in the tail, the log of the p-value is about -gap / spread^2, which magnifies any error in the gap."""
    if error > _LOG_ERROR * spread**2 and gap - 2 * error < _NEGLIGIBLE * spread**2:
        raise ConvergenceError(
            f"the statistic is {1 / spread:.3g} standard deviations out, and too nearly tied with the next knot "
            "for its p-value to be computed; check sigma"
        )


def _p_value(X: Array, z: Array, e: Array, sigma: float, geometry: Geometry) -> float:
    """Everything is in units in which the gauge of z is 1."""
    # The proximal operator sees e and z together, so they are brought to one size.
    anchor = e * np.linalg.norm(z) / np.linalg.norm(e)
    tangent, bend = _curvature(geometry, anchor, z)
    left, values, right = np.linalg.svd(X @ tangent, full_matrices=len(X) < tangent.shape[1])
    faint = 1e-7 * np.linalg.norm(X @ e) / np.linalg.norm(e)
    rank, (sizes, axes) = np.count_nonzero(values > faint), np.linalg.eigh(bend)
    # Maximizers that X can tell apart tie with probability 0. Just before they do, the p-value tends to 1.
    if largest(X @ tangent @ axes[:, sizes <= 1e-7]) > 100 * faint:
        _require_resolved(0.0, TIE, sigma * float(np.linalg.norm(X @ e)))
        return 1.0
    direction = X @ e - left[:, :rank] @ (X @ e @ left[:, :rank])
    spread, rate = sigma * np.linalg.norm(direction), direction @ X / (direction @ direction)
    low, high = geometry.interval(z - rate, rate, 1 + spread * (40 + np.sqrt(rank)))
    _require_resolved(1 - low, geometry.resolution, float(spread))
    growth, powers = np.zeros(0), np.zeros(0)
    if rank:
        # The Hessian is affine in t, so one more point gives it. Directions that X cannot see are divided out.
        t = (1 + (min(high, 2) if min(high, 2) - 1 > 1 - low else low)) / 2
        change = (t * _curvature(geometry, anchor, (z + (t - 1) * rate) / t, tangent)[1] - bend) / (t - 1)
        for part, power in [(np.eye(len(bend)), 1), (right[rank:].T, -1)]:
            sizes, axes = np.linalg.eigh(part.T @ bend @ part)
            axes = part @ axes[:, sizes > 1e-7] / np.sqrt(sizes[sizes > 1e-7])
            growth = np.append(growth, np.linalg.eigvalsh(axes.T @ change @ axes))
            powers = np.append(powers, np.full(axes.shape[1], power))

    def log_density(past: Array) -> Array:
        return np.log(np.maximum(1 + past[:, None] * growth, 1e-300)) @ powers - past * (1 + past / 2) / spread**2

    return float(expit(log_integral(log_density, 0, high - 1) - log_integral(log_density, low - 1, 0)))


def kac_rice_test(problem: Problem, sigma: float) -> TestResult:
    """Test whether X explains anything beyond the directions that the penalty leaves free.

    The statistic is lambda_max. For Gaussian noise with a known sigma, the p-value is exactly uniform under
    the null, for any X and any K whose penalty is a norm or a seminorm, with or without sign constraints.

    >>> import polarfit as pf
    >>> round(kac_rice_test(pf.Problem(None, [1, 3, 2, 6], pf.fused_lasso(4)), sigma=1).p_value, 6)
    0.006389
    """
    require_fixed_model(problem, "kac_rice_test")
    if not problem.loss.is_quadratic:
        raise ValueError(
            f"kac_rice_test assumes the squared loss, not {problem.loss.name}; stability_selection works with any loss"
        )
    problem.program.require_plain("kac_rice_test", allow=("toward",))
    sigma = as_scale(sigma, "sigma", positive=True)
    X, y = problem.replace(ridge=0).program.least_squares_data("kac_rice_test", stacked=True)
    if problem.program.form.C.conic or (reduced := residualized(problem.program.form, X, y)) is None:
        raise ValueError(
            f"kac_rice_test needs a norm or a seminorm, and the penalty of {problem.K!r} is 0 on a cone that is not a "
            "subspace, or is a pure constraint; cone_test tests against a cone"
        )
    X, y, geometry = reduced
    z, round_off = y @ X, 1e-14 * np.linalg.norm(X, axis=0) * np.linalg.norm(y)
    if (np.abs(z) <= round_off).all() or not (found := geometry.maximize(z))[0]:
        return TestResult(0.0, 1.0)
    statistic, e = found
    return TestResult(statistic, _p_value(X, z / statistic, e, sigma / statistic, geometry))
