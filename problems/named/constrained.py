"""Minimize a penalty subject to a constraint on the residual."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_scale, as_weights, frozen
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.lowering.conic_data import Homogeneous, cvxpy_lock, lower_constraints
from polarfit.penalties.lowering.normal_form import Lowered, multiply
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.solver.certificate import Certificate
from polarfit.penalties.solver.queries import fixed_last
from polarfit.penalties.solver.smooth import Linear
from polarfit.penalties.solver.solve import solve_certified
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.data.tables import new_rows, read_matrix
from polarfit.problems.named.linear_forms import BoxedData, Lasso, linear_basis_pursuit, linear_dantzig
from polarfit.problems.problem import Problem
from polarfit.problems.results import Result


class _Pursuit(NamedTuple):
    problem: Problem
    noise: float

    def restrictions(self, residual: cp.Expression) -> list[cp.Constraint]:
        return [cp.norm(residual) <= self.noise if self.noise else residual == 0]

    def dual(self) -> cp.Problem:
        r = cp.Variable(self.problem.n, name="multiplier")
        gain = cp.Constant(self.problem.y, name="y") @ r
        inside = self.problem.K.constraints(multiply(self.problem.X.T, r, "X.T"))
        return cp.Problem(cp.Maximize(gain - self.noise * cp.norm(r) if self.noise else gain), inside)


class _Dantzig(NamedTuple):
    problem: Problem
    lam: float

    def restrictions(self, residual: cp.Expression) -> list[cp.Constraint]:
        return self.problem.K.constraints(multiply(self.problem.X.T, residual, "X.T"), self.lam)

    def dual(self) -> cp.Problem:
        X, K, v = self.problem.X, self.problem.K, cp.Variable(self.problem.p, name="multiplier")
        (penalty, domain), fit = K.epigraph(v), multiply(X, v, "X")
        gain = cp.Constant(self.problem.y, name="y") @ fit - self.lam * penalty
        return cp.Problem(cp.Maximize(gain), [*K.constraints(multiply(X.T, fit, "X.T")), *domain])


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedFit(Result):
    """The coefficients that minimize h_K under a constraint on y - X b. `objective` is that least h_K.

    >>> basis_pursuit([[1, 2]], [4]).predict([[0, 1]]).round(12)
    array([2.])
    """

    coef: Any
    fitted: Array
    residual: Array
    objective: float
    certificate: Certificate
    _model: _Pursuit | _Dantzig

    def primal(self) -> cp.Problem:
        """The problem in CVXPY, with the variable "coef"."""
        with cvxpy_lock:
            problem, b = self._model.problem, cp.Variable(len(self.coef), name="coef")
            residual = cp.Constant(problem.y, name="y") - multiply(problem.X, b, "X")
            penalty, domain = problem.K.epigraph(b)
            return cp.Problem(cp.Minimize(penalty), [*self._model.restrictions(residual), *domain])

    def dual(self) -> cp.Problem:
        """The dual in CVXPY, over a "multiplier" v.

        Basis pursuit maximizes y'v - noise ||v|| subject to X'v in K, and the Dantzig selector y'X v - lam h_K(v)
        subject to X'X v in K.
        """
        with cvxpy_lock:
            return self._model.dual()

    def predict(self, X: Any) -> Array:
        """X @ coef. A DataFrame's columns are matched by name."""
        return new_rows(X, getattr(self.coef, "index", None), len(self.coef)) @ np.asarray(self.coef)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"coef": self.coef})

    def _facts(self) -> dict[str, Any]:
        nonzero = f"{np.count_nonzero(self.coef)} of {len(self.coef)}"
        return {"nonzero": nonzero, "objective": self.objective, "certificate": self.certificate}


def _read(X: Any, y: Any, K: ConvexSet | None) -> Problem:
    problem = Problem(X, y, K or lasso(len(y) if X is None else read_matrix(X, "X").shape[1]))
    problem.program.require_plain("basis pursuit or the Dantzig selector")
    if not problem.loss.is_vector:
        raise ValueError(f"y must be a vector, but has shape {problem.y.shape}")
    return problem


def _minimize_penalty(
    model: _Pursuit | _Dantzig, constraints: Homogeneous, name: str, infeasible: str
) -> ConstrainedFit:
    problem, p = model.problem, model.problem.p
    parts = [problem.program.form.lowered().on(np.arange(p), p + 1), lower_constraints(p, constraints)]
    nothing = Linear(np.zeros(p), problem.program.objective.units)
    try:
        witness = solve_certified(fixed_last(Lowered.combine(parts, side_by_side=False), nothing, 1.0)[0], name)
    except NoMinimizerError:
        raise NoMinimizerError(f"{name} is infeasible: {infeasible}", infeasible=True) from None
    return _result(model, witness)


def _as_linear_program(
    model: _Pursuit | _Dantzig, solve: Callable[[BoxedData, Lasso], Witness | None]
) -> ConstrainedFit | None:
    """The fit, if K is a box and the simplex method finds one that can be certified."""
    problem = model.problem
    if (data := BoxedData.of(problem.X, problem.program.levelled_loss.target[:, 0], problem.program.form)) is not None:
        with suppress(ConvergenceError):
            if (witness := solve(data, lambda lam: np.asarray(problem.solve(lam).coef))) is not None:
                return _result(model, witness)
    return None


def _result(model: _Pursuit | _Dantzig, witness: Witness) -> ConstrainedFit:
    problem = model.problem
    coef, certificate = problem.program.coefficients(witness.natural.x), witness.certificate
    fitted = frozen(problem.X @ coef)
    residual = frozen(problem.y - fitted)
    return ConstrainedFit(problem.axes.label(coef, "coef"), fitted, residual, certificate.objective, certificate, model)


def basis_pursuit(X: Any, y: Any, K: ConvexSet | None = None, noise: float = 0.0) -> ConstrainedFit:
    """minimize h_K(b) subject to ||y - X b||_2 <= noise. K defaults to the lasso's, so h_K is the l1 norm.

    >>> basis_pursuit([[1, 2]], [4]).coef.round(12)
    array([0., 2.])
    """
    problem, noise = _read(X, y, K), as_scale(noise, "noise")
    model = _Pursuit(problem, noise)
    if not noise and (fit := _as_linear_program(model, linear_basis_pursuit)) is not None:
        return fit
    X, y = problem.X, problem.program.levelled_loss.target[:, 0]
    least = float(np.linalg.norm(problem.solve(0).residual))
    infeasible = f"no allowed b has ||y - X b|| <= {noise:g}; the least is {least:.6g}, so raise noise="
    if least > noise + 1e-11 * np.linalg.norm(y):
        raise NoMinimizerError(f"basis pursuit is infeasible: {infeasible}", infeasible=True)

    def constraints(b: cp.Expression, one: cp.Expression) -> list[cp.Constraint]:
        return [cp.SOC(noise * one, one * y - X @ b) if noise else X @ b == one * y]

    return _minimize_penalty(model, constraints, "basis pursuit", infeasible)


def dantzig_selector(X: Any, y: Any, lam: Any, K: ConvexSet | None = None) -> Any:
    """minimize h_K(b) subject to X'(y - X b) in lam * K.

    By default h_K is the l1 norm, and the constraint is max abs(X'(y - X b)) <= lam. Several values of lam give a list
    of fits in their order, each of which starts from that at the next larger one.

    >>> dantzig_selector([[1, 0], [0, 1]], [3, 0.5], lam=1).coef.round(12)
    array([2., 0.])
    """
    problem = _read(X, y, K)
    memory: dict[Any, Any] = {}
    if not np.ndim(lam):
        return _dantzig(problem, as_scale(lam, "lam"), memory)
    lams = as_weights(lam, "lam", infinite=False).tolist()
    found = {value: _dantzig(problem, value, memory) for value in sorted(set(lams), reverse=True)}
    return [found[value] for value in lams]


def _dantzig(problem: Problem, lam: float, memory: dict[Any, Any]) -> ConstrainedFit:
    model = _Dantzig(problem, lam)
    if (fit := _as_linear_program(model, partial(linear_dantzig, lam, memory=memory))) is not None:
        return fit

    def constraints(b: cp.Expression, one: cp.Expression) -> list[cp.Constraint]:
        residual = cp.Variable(problem.n)
        return [
            residual == one * problem.program.levelled_loss.target[:, 0] - problem.X @ b,
            *problem.program.form.constraints(problem.X.T @ residual, lam * one),
        ]

    return _minimize_penalty(model, constraints, "the Dantzig selector", "no allowed b has X'r in lam * K")
