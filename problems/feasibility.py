"""Whether any coefficients meet a program's constraints."""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import NoMinimizerError
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.outliers import ORDINARY_SPREAD
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Distance
from polarfit.problems.losses.nonsmooth import typical_size
from polarfit.problems.program import Program


def infeasible(cause: str = "no coefficients meet them all") -> NoMinimizerError:
    return NoMinimizerError(f"the constraints are infeasible: {cause}", infeasible=True)


def _nearest(terms: list[Term], count: int, costs: Array | float = 1.0) -> Array | None:
    """Roughly the point of least norm(costs * x) at which the terms are finite, or None if there is none."""
    M, C, offset, fixed = stack(terms, count)
    M = M @ sparse.diags_array(np.r_[np.ones(count) / costs, np.ones(M.shape[1] - count)])
    assert offset is not None
    lengths = abs(M).max(axis=1).toarray().ravel()
    distances = np.divide(offset, lengths, out=np.zeros(len(offset)), where=lengths > 0)
    violated = distances * (C.domain_excess(offset) > 0)[C.block]
    size = largest(violated) or typical_size(distances)
    program = ScaledProgram(Distance.euclidean(np.zeros(count), size), M, C, offset, fixed=fixed).at(0)
    point, status = solve_primal(program)
    return None if status == "infeasible" else program.to_natural(point or program.origin).x[:count] / costs


def _least_moving(program: Program, terms: list[Term], found: Array) -> Array:
    """The point sets the units of the loss, so it must not rest on a huge column where a small one would serve."""
    norms = np.repeat(program.design.norms, program.loss.outputs)
    costs = np.maximum(norms / norms.min(where=norms > 0, initial=np.inf), 1.0)
    if costs.max() <= ORDINARY_SPREAD or (other := _nearest(terms, len(found), costs)) is None:
        return found
    return min(found, other, key=lambda point: largest(costs * point))


def nearest_feasible(program: Program) -> Array | None:
    """Roughly the least working coefficients that meet the constraints, or None if 0 does. Raises if none do."""
    if (constraints := program.constraints) is None:
        return None
    if (constraints.lower > constraints.upper).any():
        raise infeasible("a lower bound exceeds an upper one")
    (term,), form, count = program.constraint_terms, constraints.form, program.coef_count
    assert term.offset is not None
    if not form.hidden and not form.C.domain_excess(form.A @ term.offset).any():
        return None
    if constraints.only_bounds and program.form.C.bounded:
        toward = term.offset[:count]
        scale = np.repeat(program.design.scale, program.loss.outputs)
        return scale * (np.clip(toward, constraints.lower, constraints.upper) - toward)
    terms = [term] if program.form.C.bounded else [term, Term(program.form)]
    if (found := _nearest(terms, count)) is not None:
        return _least_moving(program, terms, found)
    if len(terms) == 1 or _nearest([term], count) is None:
        raise infeasible()
    raise infeasible(f"the penalty of {program.penalty!r} is infinite wherever they are met")


def _has_finite_loss(program: Program) -> bool:
    """At the coefficients nearest to 0 that meet the constraints."""
    objective, x = program.objective, np.zeros(program.objective.size)
    x[: program.coef_count] = 0 if program.reach is None else program.reach
    with np.errstate(all="ignore"):
        return bool(np.isfinite(objective.loss.value(objective.predictor(x))))


def refuse_unsolvable(program: Program, lam: float) -> None:
    """After a fit has failed, raise if the conic solver finds that there is none."""
    if not program.further or program.is_matrix_free or lam == np.inf:
        return
    status = solve_primal(program.scaled.at(lam))[1]
    # Constraints were found feasible at the start, so under a loss that is finite here, the solver is mistaken.
    if status.startswith("infeasible") and not _has_finite_loss(program):
        if program.constraints is not None:
            raise infeasible("no coefficients meet them all and keep the loss and the penalty finite")
        raise NoMinimizerError(f"the problem is infeasible: the {program.loss.name} loss is never finite", True)
    if status.startswith("unbounded"):
        raise NoMinimizerError(f"a minimizer does not exist: the {program.loss.name} loss falls without bound")
