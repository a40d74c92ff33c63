"""Conformance properties of a set, and of a proximal operator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from polarfit.inference.arguments import require_function, require_set
from polarfit.inference.checks.verdict import Verdict
from polarfit.inference.risk.degrees import degrees_of_freedom
from polarfit.penalties.arrays import Array, as_count, as_scale, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.custom import Atom
from polarfit.penalties.solver.conic import run
from polarfit.problems.problem import Problem

_TOLERANCE = 1e-5
Property = Callable[[Array], tuple[Any, Any]]


@dataclass(frozen=True, eq=False, repr=False)
class PropertyReport(Verdict):
    """A row for each property: whether it held, and if not, a witness and the two sides that differ.

    >>> import polarfit as pf
    >>> check_prox(lambda v, t: v, pf.lasso(2)).to_frame().query("ok").index.tolist()
    ['t = 0']
    """

    subject: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        lines = [f"{self.subject}: {'passed' if self.ok else 'FAILED'}"]
        for name, row in self.table.iterrows():
            lines.append(
                f"  ok      {name}" if row.ok else f"  FAILED  {name}: {row.detail}\n          at {row.witness}"
            )
        return "\n".join(lines)


def try_property(name: str, sides: Property, points: Any, tolerance: float) -> dict[str, Any]:
    """Compare the two sides at each point, and keep the first at which they differ."""
    for point in points:
        try:
            found, expected = sides(point)
        except Exception as error:
            return {
                "property": name,
                "ok": False,
                "witness": point,
                "detail": f"{type(error).__name__}: {error}",
            }
        if np.shape(found) != np.shape(expected) or not np.allclose(found, expected, rtol=0, atol=tolerance):
            return {
                "property": name,
                "ok": False,
                "witness": point,
                "detail": f"got {found}, expected {expected}",
            }
    return {"property": name, "ok": True, "witness": None, "detail": ""}


def _optimal_value(problem: cp.Problem) -> float:
    if (status := run(problem)) not in ("optimal", "optimal_inaccurate"):
        raise ConvergenceError(f"the conic solver reports {status}")
    return float(problem.solution.opt_val)


def _description_properties(K: Atom) -> Iterator[tuple[str, Property]]:
    def against_membership(project: Callable[[Array], Any]) -> Property:
        return lambda y: (project(y.copy()) / (largest(y) or 1), K.descriptions[1].project(y) / (largest(y) or 1))

    yield "penalty is the support function of membership", against_membership(lambda y: K.descriptions[0].project(y))
    if type(K).projection is not Atom.projection:
        yield "projection is the nearest member", against_membership(K.projection)


def _properties(K: ConvexSet) -> Iterator[tuple[str, Property]]:
    def moreau(y: Array) -> tuple[float, float]:
        b = K.prox(y)
        return K.support(b) / (y @ y), K.project(y) @ b / (y @ y)

    def duality(y: Array) -> tuple[Array, Array]:
        problem = Problem(None, y, K)
        with cvxpy_lock:
            values = np.array([_optimal_value(problem.primal(1)), _optimal_value(problem.dual(1))])
        return values / max(1.0, float(y @ y)), np.full(2, problem.solve(1).objective / max(1.0, float(y @ y)))

    def divergence(y: Array) -> tuple[float, float]:
        step = 1e-6 * largest(y)
        bumps = (step * (np.arange(K.dim) == j) for j in range(K.dim))
        slopes = [(K.prox(y + bump) - K.prox(y - bump))[j] for j, bump in enumerate(bumps)]
        return degrees_of_freedom(Problem(None, y, K).solve(1)) / K.dim, np.mean(slopes) / (2 * step)

    yield "the set contains 0", lambda y: (K.contains(0 * y), True)
    yield (
        "a projection is a member",
        lambda y: (K.contains(K.project(y)) and K.gauge(K.project(y) * 0.999) <= 1, True),
    )
    yield "the Moreau identity", moreau
    yield "primal value = dual value", duality
    yield "df agrees with finite differences", divergence


def _is_finite(K: ConvexSet, y: Array) -> tuple[bool, bool]:
    return bool(np.isfinite(K.project(y)).all()), True


def check_set(K: ConvexSet, trials: int = 4, rng: Any = 0) -> PropertyReport:
    """Test a set, such as your own `Atom`, at random points of several sizes.

    The report names each property that fails, with a point at which it does.

    >>> import polarfit as pf
    >>> check_set(pf.Ball(2)).ok
    True
    """
    require_set(K)
    sizes = np.geomspace(0.3, 30, as_count(trials, "trials"))
    points = sizes[:, None] * np.random.default_rng(rng).normal(size=(trials, K.dim))
    # A projection that divides by a norm fails only where a block is 0 or tied.
    last, place = points[-1], np.arange(K.dim)
    special = [0 * last, last * (place < K.dim // 2), last * (place == K.dim - 1), np.full(K.dim, last[0])]
    described = _description_properties(K) if isinstance(K, Atom) else ()
    rows = [try_property(*item, [*points, *special], _TOLERANCE) for item in described]
    if all(row["ok"] for row in rows):
        rows += [try_property(*item, points, _TOLERANCE) for item in _properties(K)]
        rows.append(try_property("zeros and ties have a projection", partial(_is_finite, K), special, _TOLERANCE))
    return PropertyReport(f"check_set({K!r})", pd.DataFrame(rows).set_index("property"))


def check_prox(
    prox: Callable[[Array, float], Any], K: ConvexSet, tolerance: float = 1e-7, rng: Any = 0
) -> PropertyReport:
    """Compare `prox(v, t)` with the exact minimizer of 0.5 ||x - v||^2 + t h_K(x), on several kinds of input.

    A failure's witness is the pair (v, t). The tolerance is relative to the size of v.

    >>> import polarfit as pf
    >>> check_prox(lambda v, t: np.sign(v) * np.maximum(np.abs(v) - t, 0), pf.lasso(4)).ok
    True
    """
    require_function(prox, "prox", "(v, t)")
    require_set(K)
    rng, tolerance = np.random.default_rng(rng), as_scale(tolerance, "tolerance", positive=True)
    draws = rng.normal(size=(6, K.dim)) * np.geomspace(0.3, 10, 6)[:, None]
    # A formula that divides by a norm or by t gives NaN only where they vanish.
    sparse = [0 * draws[0], *(draws[-1] * (np.arange(K.dim) == end) for end in (0, K.dim - 1))]
    inputs = {
        "t = 1": [(v, 1.0) for v in draws],
        "other steps": [(v, t) for v in draws for t in (0.3, 4.0)],
        "t = 0": [(v, 0.0) for v in (*draws[-2:], np.ones(K.dim))],
        "zeros in v": [(v * (rng.random(K.dim) < share), 0.5) for v in draws for share in (0.5, 0)]
        + [(v, t) for v in sparse for t in (0.5, 0.0)],
        "ties in v": [(np.round(v) + 0.0, 1.0) for v in draws]
        + [(np.full(K.dim, level), 0.5) for level in (-3.0, 3.0)],
        "v on the boundary of t K": [(K.project(3 * v), 1.0) for v in draws[-3:]],
        "tiny and huge scales": [(scale * v, scale) for v in draws[-3:] for scale in (1e-9, 1e9)],
    }

    def sides(point: Any) -> tuple[Array, Array]:
        v, t = point
        return np.asarray(prox(v.copy(), t), dtype=float) / (largest(v) or 1), K.prox(v, t) / (largest(v) or 1)

    rows = [try_property(name, sides, points, tolerance) for name, points in inputs.items()]
    return PropertyReport(f"check_prox for {K!r}", pd.DataFrame(rows).set_index("property"))
