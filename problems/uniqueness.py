"""Whether a fit's coefficients are the only solution."""

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import dense, largest
from polarfit.penalties.factors.base import Face
from polarfit.penalties.solver.restriction import RANK_TOLERANCE, Restriction
from polarfit.penalties.solver.solve import solve_certified
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.exposed import has_plain_faces
from polarfit.problems.solution import Solution

# A flat direction of length 1 changes the coefficients if it moves one by more than this.
_MOVED = 1e-7
# A multiplier this close to the boundary of its set, relative to its size, may be on it.
_ON_BOUNDARY = 1e-9


def _can_move(witness: Witness, face: Face, count: int) -> bool:
    """Whether some direction on the face changes the first `count` variables at no cost."""
    directions, curvature = Restriction(witness.program, face, witness.steps).tangent_model()
    if not directions.shape[1]:
        return False
    # Only whether a row bends the objective matters here, not by how much.
    lengths = np.linalg.norm(curvature, axis=1, keepdims=True)
    bends = np.vstack([dense(witness.program.root(witness.point.x, directions)), curvature / np.maximum(lengths, 1)])
    _, values, right = linalg.svd(bends, full_matrices=len(bends) < bends.shape[1])
    flat = right[np.count_nonzero(values > RANK_TOLERANCE) :].T
    return largest((directions @ flat)[:count]) > _MOVED


def _count(solution: Solution) -> int:
    """How many variables must be determined. Where the loss is not smooth, the intercept may not be."""
    program = solution.program
    return program.coef_count if program.loss.is_smooth else program.objective.size


def _has_steady_curvature(solution: Solution) -> bool:
    """Whether no row's predictor is where the curvature of a smooth loss ends."""
    objective = solution.program.objective
    if (loss := objective.loss).is_twice_differentiable or not loss.is_smooth:
        return True
    eta = objective.predictor(solution.x)
    step = _ON_BOUNDARY * (loss.predictor_size + np.abs(eta))
    return np.array_equal(loss.variance(eta - step) > 0, loss.variance(eta + step) > 0)


def at_a_glance(solution: Solution) -> bool | None:
    """Whether the solution is the only one, if its face shows that without another solve."""
    program, count = solution.program, _count(solution)
    if (program.ridge and count == program.coef_count) or program.is_injective:
        return True
    witness = solution.with_columns().witness()
    C = witness.program.C
    if _can_move(witness, witness.face, count):
        return False
    # Blocks that are 0 with their multiplier on the boundary may also be able to move, in one direction.
    # So may a residual at which the loss's curvature ends.
    plain = [has_plain_faces(factor) for factor in C.factors]
    shows = all(is_plain or (factor.polyhedral and factor.bounded) for is_plain, factor in zip(plain, C.factors))
    if shows and _has_steady_curvature(solution):
        # A sorted ball is shrunk instead, which frees each zero and tie whose multiplier is on the boundary.
        is_plain = np.repeat(plain, [len(factor.sizes) for factor in C.factors])
        slack = np.where(is_plain, -_ON_BOUNDARY * np.maximum(C.extents, 1e-3 * witness.dual_sizes), 0.0)
        loosened = C.scaled(np.where(is_plain, 1.0, 1 - 100 * _ON_BOUNDARY)).face(witness.w, slack)
        if not _can_move(witness, loosened, count):
            return True
    return None


def is_unique(solution: Solution) -> bool:
    if (found := at_a_glance(solution)) is not None:
        return found
    solution.program.require_entries("deciding uniqueness at this fit")
    # An interior-point method ends in the middle of the solution set, where every possible move is two-sided.
    central = solve_certified(solution.witness().program, "the check for uniqueness", solvable=True)
    return not _can_move(central, central.face, _count(solution))
