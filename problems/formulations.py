"""A problem's primal and dual as ordinary CVXPY problems, in the user's own units."""

import cvxpy as cp
import numpy as np

from polarfit.penalties.factors.product import Factors, recession_cone
from polarfit.penalties.lowering.normal_form import NormalForm, multiply
from polarfit.penalties.sizes import check_dense
from polarfit.problems.specification import Specification


def _flat(expression: cp.Expression) -> cp.Expression:
    return expression if expression.ndim == 1 else cp.vec(expression, order="C")


def _per_coefficient(problem: Specification, values: np.ndarray, name: str, expression: cp.Expression) -> cp.Expression:
    if not problem.standardize:
        return expression
    return cp.multiply(cp.Constant(np.repeat(values, problem.loss.outputs), name=name), expression)


def _form_at(problem: Specification, lam: float) -> NormalForm:
    form = problem.program.form
    return form if lam else NormalForm(form.dim, form.M, Factors([recession_cone(f) for f in form.C.factors]), True)


def primal(problem: Specification, lam: float) -> cp.Problem:
    problem.program.require_entries("a CVXPY model")
    coef = cp.Variable(problem.program.coef_shape, name="coef")
    eta = multiply(problem.X, coef, "X")
    if problem.intercept:
        intercept = cp.Variable(problem.program.coef_shape[1:], name="intercept")
        eta = eta + (intercept if coef.ndim == 1 else np.ones((problem.n, 1)) @ intercept[None, :])
    objective, needs = problem.loss.epigraph(eta, 1.0)
    program = problem.program
    moved = coef if program.toward is None else coef - cp.Constant(program.toward, name="toward")
    penalized = _per_coefficient(problem, program.design.scale, "column_norms", _flat(moved))
    if program.ridge:
        objective = objective + 0.5 * program.ridge * cp.sum_squares(penalized)
    if program.ridge_matrix is not None:
        objective = objective + 0.5 * cp.sum_squares(multiply(program.ridge_matrix.root, penalized, "Q^(1/2)"))
    if program.constraints is not None:
        needs = needs + program.constraints(coef)
    penalty, domain = _form_at(problem, lam).epigraph(penalized)
    return cp.Problem(cp.Minimize(objective if penalty.is_zero() else objective + lam * penalty), needs + domain)


def projection_dual(problem: Specification, lam: float) -> cp.Problem:
    problem.program.require_entries("a CVXPY model")
    program = problem.program
    residual = cp.Variable((problem.n, *problem.program.coef_shape[1:]), name="residual")
    objective, needs = problem.loss.conjugate(residual, 1.0)
    u = _flat(multiply(problem.X.T, residual, "X.T"))
    if program.constraints is not None:
        # The constraints are the greatest normal'(b, 1) over a cone.
        normal = cp.Variable(u.size + 1, name="normal")
        objective, u = objective + normal[-1], u - normal[:-1]
        needs += program.constraints.form.constraints(normal, 1)
    if program.toward is not None:
        objective = objective - cp.Constant(program.toward.ravel(), name="toward") @ u
    u = _per_coefficient(problem, 1 / program.design.scale, "1/column_norms", u)
    if program.ridge:
        shrinkage = cp.Variable(u.size, name="shrinkage")
        objective, u = objective - cp.sum_squares(shrinkage) / (2 * program.ridge), u - shrinkage
    if program.ridge_matrix is not None:
        rows = cp.Variable((root := program.ridge_matrix.root).shape[0], name="ridge_rows")
        objective, u = objective - 0.5 * cp.sum_squares(rows), u - multiply(root.T, rows, "Q^(1/2).T")
    if problem.intercept:
        needs.append(cp.sum(residual, axis=0) == 0)
    return cp.Problem(cp.Maximize(objective), problem.program.form.constraints(u, lam) + needs)


def row_space_dual(problem: Specification, lam: float) -> cp.Problem:
    check_dense(problem.p, problem.p, "the row-space dual", 'use form="projection"')
    X, y = problem.program.least_squares_data("the row-space dual")
    # Columns of unit norm keep the rank from depending on their scales.
    norms = np.linalg.norm(X, axis=0)
    norms[norms == 0] = 1
    _, values, right = np.linalg.svd(X / norms, full_matrices=len(X) < X.shape[1])
    rank = np.count_nonzero(values > 1e-12 * values[0])
    u = cp.Variable(problem.p, name="u")
    needs = problem.program.form.constraints(u, lam)
    if rank < problem.p:
        needs.append(cp.Constant(right[rank:] / norms, name="null(X).T") @ u == 0)
    objective = cp.Constant(0.5 * y @ y)
    if rank:
        whiten = cp.Constant(right[:rank] / norms / values[:rank, None], name="(X.T @ X)^(-1/2)")
        objective = objective - 0.5 * cp.sum_squares(whiten @ (u - cp.Constant(X.T @ y, name="X.T @ y")))
    return cp.Problem(cp.Maximize(objective), needs)
