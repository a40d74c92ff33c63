"""Take out of the response any high level that the model leaves free.

If the penalty is constant along d, then moving b by d and the predictor by X d changes nothing. The solver works with
what is left, so a level costs no digits and sets no tolerance.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from polarfit.penalties.arrays import EPS, Array, Matrix, dense
from polarfit.penalties.outliers import without_dust
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.structure import Chain, LinearTrend
from polarfit.penalties.solver.snapping import merge_close
from polarfit.problems.losses.base import Loss

# A level is taken out when it is this many times what it leaves. A lower one costs at most a digit.
HIGH = 10.0
# In a long signal, this many evenly spread points show whether there can be such a level.
_SAMPLE = 1000
# Any free direction serves, so a few iterations toward the least squares one are enough.
_ITERATIONS = 60
# A level that is this many times some entry would round away digits that the fit of that entry needs.
_SWAMPING = 1e5


def free_directions(K: ConvexSet) -> Matrix:
    """Directions of the coefficients and hidden variables along which the penalty is constant."""
    match K.structure:
        case Chain():
            return np.broadcast_to(1.0, (K.dim, 1))
        case LinearTrend(positions):
            return np.column_stack([np.ones(K.dim), positions - positions[K.dim // 2]])
    return K.normal_form.few_free_directions


def exact_level(level: Array) -> Array:
    """The level with exact ties, where its directions were found only to round-off."""
    return merge_close(level, 4 * EPS * np.abs(level)) if np.ptp(level) else level


def _shows_in_sample(loss: Loss, goal: Array, changes: Array) -> bool:
    rows = np.arange(0, len(goal), len(goal) // _SAMPLE)
    root = np.sqrt(loss.weights[rows // loss.outputs])
    columns, part = root[:, None] * changes[rows], root * goal[rows]
    return bool(np.linalg.norm(part) >= HIGH / 2 * np.linalg.norm(part - columns @ np.linalg.lstsq(columns, part)[0]))


def high_level(loss: Loss, changes: Matrix) -> tuple[Array, Loss] | None:
    """The combination of the predictor's `changes` that is a high level, if there is one, and the loss without it."""
    goal = loss.level_guess().ravel()
    if isinstance(changes, np.ndarray) and len(goal) > 4 * _SAMPLE and not _shows_in_sample(loss, goal, changes):
        return None
    root = np.repeat(np.sqrt(loss.weights), loss.outputs)
    norms = np.sqrt(root**2 @ (changes * changes))
    scale = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
    unit_columns = LinearOperator(
        changes.shape, lambda c: root * (changes @ (scale * c)), lambda r: scale * ((root * r) @ changes), dtype=float
    )
    combination, rest = np.zeros(len(norms)), goal
    for _ in range(2):  # the second pass removes the round-off of the first
        size = np.linalg.norm(root * rest) or 1.0
        combination += size * scale * lsmr(unit_columns, root * rest / size, 0, 1e-14, 1e-14, 0, _ITERATIONS)[0]
        rest = goal - changes @ combination
        moved = loss.shifted((goal - rest).reshape(loss.offset.shape))
        if not loss.residual_size() > HIGH * moved.residual_size():
            return None
    own = without_dust(np.abs(goal)) * (root > 0)
    if ((own > 0) & (np.abs(rest) > _SWAMPING * own)).any():
        return None
    if (np.abs(rest) <= 4 * EPS * dense(abs(changes) @ np.abs(combination))).all():
        rest = 0 * rest  # it is the rounding of an exact fit
    return combination, loss.shifted((goal - rest).reshape(loss.offset.shape))
