"""Least squares from summaries of the data.

The squared loss sees [1 X y] only through its triangular factor. A few weighted rows with the same factor
therefore give the same fits, paths, degrees of freedom and tests.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from polarfit.penalties.arrays import Array, as_array, as_count, as_scale, as_vector, dense, largest
from polarfit.penalties.sizes import check_dense
from polarfit.problems.data.chunks import moments
from polarfit.problems.data.tables import column_labels, read_matrix

# A stand-in row is a mean plus a deviation. A deviation under this share of the mean would keep too few digits.
_LEAST_DEVIATION = 1e-3
# Centring sums leaves round-off up to this share of their size.
_ROUND_OFF = 1e-13
# A centred sum of squares under this share of the raw one has fewer than ten digits.
_LEAST_SHARE = 1e-6
# Round-off hides a spread up to 1e-13 of the level. Past this level, that spread could be real, as in timestamps.
_HIGHEST_CONSTANT = 1e6
# An eigenvalue of the scaled X'X that is smaller has fewer than six digits.
_LEAST_EIGENVALUE = 1e-10


class StandIn(NamedTuple):
    X: Array
    y: Any
    weights: Array
    observations: int


def _stand_in(root: Array, means: Array, total_weight: float, observations: int, p: int) -> StandIn:
    """Rows whose weighted means are `means`, and whose centred Gram matrix is root'root."""
    count, spreads = len(root) + 1, np.linalg.norm(root, axis=0) / np.sqrt(total_weight)
    deviations = np.sqrt(count / total_weight) * linalg.helmert(count).T @ root
    weights = np.full(count, total_weight / count)
    if (stretch := _LEAST_DEVIATION * largest(means[spreads > 0] / spreads[spreads > 0])) > 1:
        # Light rows far from the means have the same moments, once a row at the means takes the rest of the weight.
        deviations = np.vstack([np.zeros(len(means)), stretch * deviations])
        weights = np.append(total_weight * (1 - stretch**-2), weights / stretch**2)
    rows = means + deviations
    return StandIn(rows[:, :p], rows[:, p:], weights, observations)


def from_dask(X: Any, y: Any, sample_weight: Any) -> StandIn:
    found = moments(X, y, sample_weight)
    rows = _stand_in(found.root, found.origin + found.offset, found.weight, found.observations, X.shape[1])
    tasks = column_labels(y)
    return rows if tasks is None else rows._replace(y=pd.DataFrame(rows.y, columns=tasks))


def _varying(centred: Array, raw: Array, means: Array) -> Array:
    """Which columns of [X y] are not constant. Raises if the sums cannot tell, or have lost the spread."""
    sizes = np.sqrt(np.abs(raw))
    varies = (np.abs(centred) > _ROUND_OFF * np.outer(sizes, sizes)).any(axis=0)
    lost = np.where(varies, np.abs(np.diag(centred)) < _LEAST_SHARE * raw, np.abs(means) > _HIGHEST_CONSTANT)
    if lost.any():
        name = f"column {np.argmax(lost)}" if lost[:-1].any() else "y"
        raise ValueError(
            f"the mean of {name} dwarfs its spread, so its sums have lost their digits; centre it before summing"
        )
    return varies


def _check_resolved(unit: Array, noise: float) -> None:
    """Where X'X is singular to round-off, y must have no part. If it has, the columns do differ in that direction."""
    values, vectors = np.linalg.eigh(unit[:-1, :-1])
    along, thin = unit[-1, :-1] @ vectors, values < _LEAST_EIGENVALUE
    # Round-off turns a null vector by about noise / eigenvalue toward each other eigenvector.
    allowed = 10 * noise * (1 + np.linalg.norm(along[~thin] / values[~thin]))
    if largest(along[thin]) > allowed:
        first, second = sorted(np.argsort(np.abs(vectors[:, thin] @ along[thin]))[-2:])
        raise ValueError(
            f"columns {first} and {second}, perhaps with others, are so nearly collinear that XtX has lost what tells "
            "them apart; centre or difference them before summing, or pass X as a Dask array"
        )


def _column_sums(value: Any, name: str, p: int) -> Array:
    """Sums and products of a SciPy sparse matrix come as one row or column, and may be sparse themselves."""
    sums = as_array(dense(value), name)
    return as_vector(sums.ravel() if sums.shape in ((1, p), (p, 1)) else sums, name, p)


def from_sums(XtX: Any, Xty: Any, yty: float, n: int, X_sum: Any, y_sum: Any) -> StandIn:
    gram, n = read_matrix(XtX, "XtX"), as_count(n, "n")
    p = gram.shape[0]
    check_dense(p, gram.shape[1], "from_summary", "pass X itself to Problem, where it may be sparse")
    gram = dense(gram)
    if gram.shape != (p, p) or largest(gram - gram.T) > 1e-9 * largest(gram):
        raise ValueError(f"XtX must be a symmetric matrix, and has shape {gram.shape}")
    cross = _column_sums(Xty, "Xty", p)
    joint = np.block([[gram, cross[:, None]], [cross, as_scale(yty, "yty")]])
    means = np.zeros(p + 1)
    if X_sum is not None:
        means = np.append(_column_sums(X_sum, "X_sum", p), as_array(y_sum, "y_sum")) / n
    raw = np.diag(joint).copy()
    joint -= n * np.outer(means, means)
    norms = np.sqrt(np.abs(np.diag(joint))) * _varying(joint, raw, means)
    scale = np.divide(1, norms, out=np.zeros(p + 1), where=norms > 0)
    joint *= np.outer(scale, scale)
    values, vectors = np.linalg.eigh(joint)
    noise = 1e-15 * (p + 1) * max(1, largest(raw * scale**2))
    if values[0] < -max(1e-8, 10 * noise):
        raise ValueError("XtX, Xty and yty cannot come from one data set: together they are not positive semidefinite")
    root = (vectors * np.sqrt(values * (values > noise))).T * norms
    if values[0] < _LEAST_EIGENVALUE:
        _check_resolved(joint, max(noise, -values[0]))
    return _stand_in(root, means, n, n, p)
