"""Whether a fit's coefficients are the only solution."""

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import dense, largest
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Face
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.solver.restriction import RANK_TOLERANCE, Restriction
from polarfit.penalties.solver.solve import solve_certified
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.solution import Solution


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
    return largest((directions @ flat)[:count]) > 1e-7


def is_unique(solution: Solution) -> bool:
    program = solution.program
    if program.ridge or program.is_injective:
        return True
    witness, count = solution.witness(), program.form.dim
    C = witness.program.C
    if _can_move(witness, witness.face, count):
        return False
    # Blocks that are 0 with their multiplier on the boundary may also be able to move, in one direction.
    # So may a residual at which the loss's curvature ends.
    if program.loss.is_twice_differentiable and all(isinstance(factor, Intervals | Balls) for factor in C.factors):
        loosened = C.face(witness.w, -1e-9 * np.maximum(C.extents, 1e-3 * witness.dual_sizes))
        if not _can_move(witness, loosened, count):
            return True
    # An interior-point method ends in the middle of the solution set, where every possible move is two-sided.
    central = solve_certified(witness.program, "the check for uniqueness", solvable=True)
    return not _can_move(central, central.face, count)
