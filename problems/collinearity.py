"""What a fit would gain along combinations of columns that are nearly, but not exactly, 0.

The gradient along such a combination is as small as the combination, so it passes for round-off, and yet a long step
can buy much of the objective. The combination itself is formed here, and the residual is measured along it.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import EPS, Array, Matrix, dense, scale_rows
from polarfit.penalties.linalg.saddle import cholesky
from polarfit.penalties.sizes import MOST_DENSE
from polarfit.problems.objective import Objective

# A combination of unit columns whose squared length is under this needs a closer look than their Gram matrix gives.
_WEAK = 1e-12
# A combination within this share of its summands is 0, for data that differ from these by round-off.
_ROUNDED = 8 * EPS
# Entries of a combination below this share of its largest are there only to take up the part that is not 0.
_INCIDENTAL = 1e-6
# The eigenvectors of a larger Gram matrix would take longer than the fit.
_MOST_DIRECTIONS = 2000
# Along a weak direction, an imbalance of this share buys about its square of the objective, which is the tolerance.
_UNBALANCED = 1e-5


class Weak(NamedTuple):
    """Directions of the variables, one in each column, and the changes of the flattened predictor along them."""

    directions: Array
    changes: Array


def weak_directions(objective: Objective, among: Matrix) -> Weak | None:
    """The nearly null combinations of the given directions of the coefficients, and of any intercepts."""
    design, k = objective.design, objective.outputs
    if design.is_matrix_free and among.shape[1] >= design.width:
        return None
    if not 1 < among.shape[1] <= _MOST_DIRECTIONS or design.rows * k * among.shape[1] > MOST_DENSE:
        return None
    basis = sparse.block_diag([among, sparse.eye_array(k)], format="csr") if objective.intercept else among
    root = np.repeat(np.sqrt(objective.loss.weights), k)
    changes = objective.predictor_changes(basis)
    A = scale_rows(root, changes)
    gram = dense(A.T @ A)
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    gram *= np.outer(scale, scale)
    if cholesky(gram - _WEAK * np.eye(len(gram))) is not None:
        return None
    values, vectors = linalg.eigh(gram)
    is_weak, vectors = values < _WEAK, scale[:, None] * vectors
    weak, strong = vectors[:, is_weak], vectors[:, ~is_weak]
    for _ in range(4):  # each pass takes four digits or more off the part that lies along the strong directions
        weak -= strong @ (strong.T @ (A.T @ (A @ weak)) / values[~is_weak, None])
    _, lengths, turn = linalg.svd(A @ weak, full_matrices=False)
    weak = weak @ turn.T
    # The user's columns were rounded before they were centred.
    levels = np.abs(design.shift + design.centre) / design.scale * np.sqrt(objective.loss.weights.sum())
    sizes = np.repeat(objective.norms + np.pad(levels, (0, int(objective.intercept))), k)
    if not (real := lengths > _ROUNDED * (sizes @ abs(basis)) @ np.abs(weak)).any():
        return None
    directions = basis @ weak[:, real]
    effects = np.abs(directions) * np.repeat(objective.norms, k)[:, None]
    return Weak(directions * (effects > _INCIDENTAL * effects.max(axis=0)), changes @ weak[:, real])


def slopes_and_curvatures(objective: Objective, weak: Weak, x: Array) -> tuple[Array, Array]:
    """Along each direction, the rate at which the loss falls from x, and its second derivative."""
    eta = objective.predictor(x)
    whitened = dense(objective.loss.whiten(eta, weak.changes))
    steps = weak.directions[: objective.coef_count]
    slopes = objective.loss.residual(eta).ravel() @ weak.changes - objective.shrinkage(x) @ steps
    return slopes, (whitened**2).sum(axis=0) + ((objective.ridge_root @ steps) ** 2).sum(axis=0)


def hides_gain(weak: Weak, residual: Array, pulls: Array) -> bool:
    """Whether the residual fails to balance the other terms' pulls along some direction, beside its own small size."""
    sizes = np.abs(residual.ravel()) @ np.abs(weak.changes)
    imbalance = np.abs(residual.ravel() @ weak.changes - pulls)
    return bool((imbalance > _UNBALANCED * (sizes + np.abs(pulls)))[np.abs(pulls) <= sizes / _UNBALANCED].any())
