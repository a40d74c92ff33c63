"""The dual objective at a residual r: the least loss(eta) + r'eta, plus the least of the other terms less r'X b."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from polarfit.penalties.arrays import Array, Matrix, as_array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.labels import Labelled, in_order
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.sets import access
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import LeastSquares, Smooth
from polarfit.penalties.solver.solve import solve_certified
from polarfit.problems.data.tables import check_rows
from polarfit.problems.losses import Loss
from polarfit.problems.program import Program
from polarfit.problems.specification import Specification

# Where the minimum is at infinity, each Newton step gains a factor of e, so this many reach round-off with room.
_NEWTON_STEPS = 300
# A gap of 25 makes a term vanish. This many times the predictor's size leaves room for one at each of a million rows.
_RUN_OFF = 1e8
_UNDECIDED = "the dual value could not be certified: this residual is at, or just past, the edge of the feasible set"
# Each proximal step is this many times freer than the last. Five of them can move 1e8 times the natural size.
_LOOSENING, _PROXIMAL_STEPS = 100.0, 5


def _newton_step(loss: Loss, eta: Array, descent: Array, damping: float) -> Array:
    hessian, diagonal = loss.hessian(eta), sparse.diags_array(1 / (loss.variance(eta).ravel() + damping))

    def damped(change: Array) -> Array:
        return hessian(change.reshape(eta.shape)).ravel() + damping * change

    system = LinearOperator((eta.size, eta.size), damped, dtype=float)
    return cg(system, descent.ravel(), rtol=1e-6, maxiter=_NEWTON_STEPS, M=diagonal)[0].reshape(eta.shape)


def _by_newton(loss: Loss, residual: Array, slack: Array) -> float:
    """A residual is feasible if the loss's own residual can be brought to it. If not, eta runs off along a ray."""
    eta, unit = np.zeros(residual.shape), largest(loss.predictor_size)
    value, reach, allowed = loss.value(eta), unit, largest(slack) + TOLERANCE * largest(loss.residual(eta))
    for _ in range(_NEWTON_STEPS):
        if largest(descent := loss.residual(eta) - residual) <= allowed:
            return value
        if largest(eta) > _RUN_OFF * unit:
            return -np.inf
        # The damping keeps the step to about the reach, which grows for as long as steps succeed.
        trial = eta + _newton_step(loss, eta, descent, largest(descent) / reach)
        parts = loss.value(trial), float(np.sum(residual * trial))
        if sum(parts) <= value + ROUND_OFF * (abs(parts[0]) + np.abs(residual * trial).sum()):
            eta, value, reach = trial, sum(parts), 2 * reach
        else:
            reach /= 4
    raise ConvergenceError(_UNDECIDED)


class _Tilted(Smooth):
    """f(x) = 0.5 |root x|^2 + 0.5 |stiffness * x|^2 + slope'x."""

    def __init__(self, root: Matrix, stiffness: Array, slope: Array, units: Array, value_unit: float) -> None:
        self.T = sparse.vstack([root, sparse.diags_array(stiffness)], format="csr")
        self.stiffness, self.slope, self.units, self.value_unit = stiffness, slope, units, value_unit

    def value(self, x: Array) -> float:
        return float(0.5 * np.sum((self.T @ x) ** 2) + self.slope @ x)

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        return self.T.T @ (self.T @ (x if lag is None else x + lag)) + self.slope

    def terms(self, x: Array, lag: Array | None = None) -> tuple[Array, Array | None]:
        return abs(self.T.T) @ (abs(self.T) @ np.abs(x)) + np.abs(self.slope), None

    def least_curvature(self, x: Array) -> Array:
        return self.stiffness**2

    def root(self, x: Array, directions: Matrix) -> Matrix:
        return self.T @ directions

    def least_squares(self) -> LeastSquares:
        return LeastSquares(self.T, np.zeros(self.T.shape[0]), self.slope)

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        return 0.5 * cp.sum_squares(self.T / np.sqrt(unit) @ x) + (self.slope / unit) @ x, []


def _least_of_terms(terms: Sequence[Term], slope: Array, slack: Array, units: Array, root: Matrix) -> float:
    """The least of the terms + 0.5 |root x|^2 - slope'x, where x is of about the size of `units`."""
    size = len(slope)
    M, C, offset, _ = stack(terms, size)
    # It is finite if the slope is in the set that the terms without their offsets, and the rows of the root, add up to.
    flat = [Term(Lowered.of(Intervals.free(root.shape[0])).finish(), sparse.csr_array(root))] if root.shape[0] else []
    reach = stack([*terms, *flat], size)
    slopes = NormalForm(size, reach.M, reach.C, all(term.form.holds_origin for term in terms))
    excess = access.excess(FromLowered.of(slopes), slope)
    if largest(excess) > largest(slack) + TOLERANCE * largest(slope):
        return -np.inf
    # On the edge of that set the minimizers run off to infinity, so proximal steps keep to a near one.
    slope, x, value = slope - excess, np.zeros(size), np.inf
    value_unit = largest(slope * units) or 1.0
    stiffness = np.sqrt(value_unit) / units
    for _ in range(_PROXIMAL_STEPS):
        step = _Tilted(root, stiffness, -slope - stiffness**2 * x, units, value_unit)
        program = ScaledProgram(step, M, C, offset)
        witness = solve_certified(program, "the dual value", solvable=True)
        x, before = witness.natural.x[:size], value
        costs = program.C.support(witness.t) * program.value_unit, 0.5 * np.sum((root @ x) ** 2), -float(slope @ x)
        if before - (value := float(sum(costs))) <= TOLERANCE * max(map(abs, costs)):
            return min(value, before)
        stiffness = stiffness / np.sqrt(_LOOSENING)
    raise ConvergenceError(_UNDECIDED)


def _least_loss(loss: Loss, residual: Array, slack: Array) -> float:
    if (np.abs(residual) > slack)[loss.weights == 0].any():
        return -np.inf
    residual = residual * (loss.w > 0)
    if (near := loss.feasible_residual(residual)) is not None:
        return -np.inf if (np.abs(near - residual) > slack).any() else loss.conjugate_value(near)
    if loss.is_smooth:
        with np.errstate(over="ignore", invalid="ignore"):
            return _by_newton(loss, residual, slack)
    size = residual.size
    term, units = loss.lowered.through(sparse.eye_array(size)), np.full(size, loss.spread)  # type: ignore[attr-defined]
    return _least_of_terms([term], -residual.ravel(), slack.ravel(), units, sparse.csr_array((0, size)))


def _least_penalty(program: Program, lam: float, slope: Array, slack: Array) -> float:
    constraints = program.constraint_terms
    if constraints or program.ridge_matrix is not None:
        units = program.objective.units[: len(slope)]
        units = np.where(np.isnan(units), np.nanmax(units, initial=0) or 1.0, units)
        terms = [Term((lam * program.penalty).normal_form), *constraints]
        return _least_of_terms(terms, slope, slack, units, program.objective.ridge_root)
    excess = access.excess(program.penalty, slope, lam)
    if program.ridge:
        return -float(excess @ excess) / (2 * program.ridge)
    # Unless K is a box, its projection shares one coordinate's round-off among the others.
    allowed = slack if program.form.separable and program.form.box else largest(slack) + TOLERANCE * largest(slope)
    return 0.0 if (np.abs(excess) <= allowed).all() else -np.inf


def read_residual(problem: Specification, r: Any) -> Array:
    problem.program.require_rows("dual_value")
    check_rows(problem.n, X=Labelled(problem.y, problem.axes.rows), r=r)
    shape, outputs = problem.loss.offset.shape, problem.axes.named_outputs
    residual = as_array(in_order(r, outputs, "r", 1, or_position=True) if shape[1] > 1 else r, "r")
    if residual.shape not in (shape, shape[:1] if shape[1] == 1 else shape):
        raise ValueError(
            f"r has shape {residual.shape}, but a residual has {(problem.n, *problem.program.coef_shape[1:])}"
        )
    return residual.reshape(shape)


def dual_value(program: Program, residual: Array, lam: float) -> float:
    """The residual has a column for each output. It may break a constraint by the certificate's tolerance."""
    loss, objective = program.loss, program.objective
    slack = TOLERANCE * np.abs(residual) + ROUND_OFF * (largest(residual) + loss.w * (not loss.is_location))
    if loss.is_quadratic:  # y - X b has the round-off of y
        slack += ROUND_OFF * loss.w * loss.predictor_size
    if program.intercept and (np.abs(residual.sum(axis=0)) > slack.sum(axis=0)).any():
        return -np.inf
    if (value := _least_loss(program.levelled_loss, residual, slack)) == -np.inf:
        return value
    slope, slope_slack = (
        values.ravel()[: program.coef_count] for values in (objective.forces(residual), objective.force_sizes(slack))
    )
    return value + _least_penalty(program, lam, slope, slope_slack)
