"""Degrees of freedom as the dimension of a face plus its curvature."""

from typing import NamedTuple

import numpy as np

from polarfit.inference.arguments import problem_of, require_fit
from polarfit.inference.risk.degrees import degrees_of_freedom, require_gaussian
from polarfit.penalties.arrays import dense
from polarfit.penalties.solver.restriction import RANK_TOLERANCE, Restriction, check_dense_size
from polarfit.problems.fit import Fit


class Parts(NamedTuple):
    dimension: int
    curvature: float


def _flat_dimension(fit: Fit) -> int:
    """The rank of X on the directions along which the penalty and the ridge are linear."""
    witness, rows = fit.solution.witness(), fit.problem.n * fit.problem.loss.outputs
    program, face = witness.program, witness.restriction.face
    # Only where the face bends matters, and not how much, so a small lam or ridge is not taken for none.
    evenly = face._replace(compliance=1.0 * (face.compliance > 0))
    directions, bends = Restriction(program, evenly, np.ones(len(program.C.sizes))).tangent_model()
    root = program.root(witness.point.x, directions)
    check_dense_size(root.shape[0] + len(bends), root.shape[1])
    data, ridge = np.split(dense(root), [rows])
    bends = np.vstack([bends, ridge / (np.abs(ridge).max(initial=0) or 1.0)])

    def rank(matrix: np.ndarray) -> int:
        return int(np.linalg.matrix_rank(matrix, RANK_TOLERANCE)) if matrix.size else 0

    return rank(np.vstack([data, bends])) - rank(bends)


def degrees_of_freedom_parts(fit: Fit) -> Parts:
    """The pair (dimension, curvature) that adds up to the degrees of freedom, as in Taylor's equation 35.

    The residual is a projection, and lies on a smooth piece of lam K_X with tangent space T and second fundamental
    form S. The dimension is n - dim T, and the curvature is tr(S (I + S)^-1), which is 0 for a polyhedron. An
    intercept adds 1 to the dimension, and whatever a ridge shrinks counts as curvature.

    >>> import polarfit as pf
    >>> dimension, curvature = degrees_of_freedom_parts(pf.Problem(None, [3, 4], pf.Ball(2)).solve(1))
    >>> dimension, round(curvature, 12)
    (1, 0.8)
    """
    require_fit(fit)
    require_gaussian(problem_of(fit), "degrees_of_freedom_parts")
    total, program = degrees_of_freedom(fit), fit.problem.program
    is_flat = program.form.C.polyhedral and not (program.further or program.ridge or program.ridge_matrix)
    dimension = round(total) if is_flat else _flat_dimension(fit)
    return Parts(dimension, 0.0 if is_flat else max(total - dimension, 0.0))
