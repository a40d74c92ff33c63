"""The graphical lasso."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_array, as_flag, as_scale, frozen, largest, times
from polarfit.penalties.errors import NoMinimizerError
from polarfit.penalties.labels import in_order, pairs, square
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import is_named
from polarfit.penalties.sizes import check_dense, dense_within_limit
from polarfit.penalties.solver.certificate import Certificate
from polarfit.penalties.solver.conic import run
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.solve import polish, solve_certified
from polarfit.penalties.solver.splitting import alternate
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.data.tables import column_labels, labelled, names, read_matrix
from polarfit.problems.engines.matrices import precision_by_columns
from polarfit.problems.losses.log_determinant import LogDeterminant
from polarfit.problems.results import Result

# Only one triangle is unknown, and the fit takes some 250 bytes for each entry of S.
MOST_ENTRIES = 10_000_000
# A standardized precision below this has an inverse that is definite by far more than the certificate's tolerance.
# That is a strictly feasible dual point, so a minimizer exists.
_RUN_OFF = 1e6


@dataclass(frozen=True, eq=False, repr=False)
class GraphicalFit(Result):
    """A sparse `precision` matrix and its inverse, `covariance`. `to_frame()` lists the edges.

    >>> graphical_lasso([[1, 0.5], [0.5, 1]], 0.1).to_frame().round(3)
       first  second  precision  partial_correlation
    0      0       1     -0.476                  0.4
    """

    precision: Any
    covariance: Any
    lam: float
    objective: float
    certificate: Certificate
    S: Array
    _arguments: tuple[Any, ConvexSet | None]  # the weights and K

    def _data(self) -> tuple[cp.Constant, tuple[Array, ...], ConvexSet]:
        """S, and the penalty as a set on the given entries of a symmetric matrix."""
        loss = LogDeterminant(self.S)
        return cp.Constant(self.S, name="S"), loss.upper, _penalty(loss, *self._arguments)

    def primal(self) -> cp.Problem:
        """The problem in CVXPY, with the variable "precision"."""
        with cvxpy_lock:
            (S, upper, K), T = self._data(), cp.Variable(self.S.shape, symmetric=True, name="precision")
            penalty, domain = K.epigraph(T[upper])
            return cp.Problem(cp.Minimize(cp.sum(cp.multiply(S, T)) - cp.log_det(T) + self.lam * penalty), domain)

    def dual(self) -> cp.Problem:
        """maximize log det W + p over the "covariance" W, which has the diagonal of S, and W - S in lam K."""
        with cvxpy_lock:
            (S, upper, K), W = self._data(), cp.Variable(self.S.shape, symmetric=True, name="covariance")
            return cp.Problem(cp.Maximize(cp.log_det(W) + len(self.S)), K.constraints(2 * (W - S)[upper], self.lam))

    def to_frame(self) -> pd.DataFrame:
        T, labels = np.asarray(self.precision), getattr(self.precision, "index", None)
        i, j = np.nonzero(np.triu(T, 1))
        values = {"precision": T[i, j], "partial_correlation": -T[i, j] / np.sqrt(T[i, i] * T[j, j])}
        return pd.DataFrame({"first": names(labels, i), "second": names(labels, j), **values})

    def _facts(self) -> dict[str, Any]:
        edges = np.count_nonzero(np.triu(self.precision, 1))
        return {"lam": self.lam, "edges": edges, "objective": self.objective, "certificate": self.certificate}


def _read_covariance(S: Any, from_data: bool, labels: pd.Index | None) -> Array:
    S = read_matrix(S if from_data else in_order(square(S), labels, "S", axis=0), "S")
    advice = "fit each connected component of the graph abs(S) > lam on its own"
    check_dense(S.shape[1], S.shape[1], "the graphical lasso", advice, MOST_ENTRIES)
    S = dense_within_limit(S, "the graphical lasso", "pass the covariance matrix")
    if from_data:
        centred = S - S[0]
        centred -= centred.mean(axis=0)
        S = centred.T @ centred / len(S)
    if S.shape[0] != S.shape[1]:
        raise ValueError(
            f"S must be a square covariance matrix, but has shape {S.shape}; for data, pass from_data=True"
        )
    if (np.diag(S) <= 0).any():
        (name,) = names(labels, [np.argmax(np.diag(S) <= 0)]).tolist()
        raise NoMinimizerError(f"a minimizer does not exist: variable {name!r} has zero or negative variance")
    if largest((S - S.T) / np.sqrt(np.outer(np.diag(S), np.diag(S)))) > 1e-6:
        raise ValueError("S must be a symmetric covariance matrix; for data, pass from_data=True")
    return (S + S.T) / 2


def _pair_weights(weights: Any, p: int) -> Array:
    """A symmetric matrix with a zero diagonal that gives the same penalty as the weights."""
    weights = as_array(np.ones((p, p)) if weights is None else weights, "weights", infinite=True)
    if weights.shape != (p, p) or (weights < 0).any():
        raise ValueError(f"weights must be a {p} x {p} matrix with no negative entry")
    return np.where(np.eye(p), 0, (weights + weights.T) / 2)


def _by_columns(loss: LogDeterminant, program: ScaledProgram, bounds: Array) -> Witness | None:
    """The fit under an l1 penalty with the given bounds, if it can be certified."""
    with np.errstate(all="ignore"):
        x = loss.variables(precision_by_columns(loss.correlation, bounds / loss.scales))
        start = program.from_natural(Point(x, -loss.gradient(x)))
    witness = polish(program, start, on_face=loss.side > 30)
    return witness if witness.certificate.ok else None


def _by_splitting(loss: LogDeterminant, program: ScaledProgram) -> Witness | None:
    """The fit under any set, if it can be certified and its size shows that a minimizer exists."""
    with np.errstate(all="ignore"):
        for point in alternate(program, program.origin):
            if not largest(program.to_natural(point).x[: program.lead] / loss.units) < _RUN_OFF:
                break
            if (witness := polish(program, point, rounds=0, on_face=True)).certificate.ok:
                return witness
    return None


def _penalty(loss: LogDeterminant, weights: Any, K: ConvexSet | None) -> ConvexSet:
    """The penalty as a set over the loss's variables."""
    p, count = loss.side, len(loss.units)
    off_diagonal = ~np.eye(p, dtype=bool)
    if K is None:
        return lasso(count, 2 * _pair_weights(weights, p)[loss.upper])
    if weights is not None:
        raise ValueError("pass weights or K, not both")
    readings = {
        p * (p - 1) // 2: Triplets.picking(loss.position[np.triu_indices(p, 1)], count, 2.0),
        p * (p - 1): Triplets.picking(loss.position[off_diagonal], count),
        p * p: Triplets.picking(loss.position.ravel(), count, off_diagonal.ravel()),
    }
    if K.dim not in readings:
        raise ValueError(f"{K!r} has dimension {K.dim}, but {p} variables need one of {list(readings)}")
    if not (K.normal_form.holds_origin or K.contains(np.zeros(K.dim))):
        raise ValueError(f"K must contain 0, but {K!r} does not")
    return K.compose(readings[K.dim].tocsr())


def _refuse_unbounded(loss: LogDeterminant, program: ScaledProgram, lam: float, every_pair_penalized: bool) -> None:
    """A minimizer exists exactly when the objective grows along every positive semidefinite direction."""
    growth = np.linalg.eigvalsh(loss.correlation)[0]
    if growth > 1e-12 or (every_pair_penalized and lam > 0 and growth > -1e-12):
        return
    if lam > 0 or not every_pair_penalized:
        with cvxpy_lock:
            x = cp.Variable(len(program.units))
            change = loss.standardized(cp.multiply(program.units[: program.lead], x[: program.lead]))
            penalty, domain = program.C.epigraph(program.M @ x)
            slope = cp.sum(cp.multiply(loss.correlation, change)) + penalty
            search = cp.Problem(cp.Minimize(slope), [change >> 0, cp.trace(change) == 1, *domain])
        if run(search) not in ("optimal", "optimal_inaccurate") or search.value > 1e-9:
            return
    raise NoMinimizerError(
        "a minimizer does not exist: S is singular or not positive definite, and the penalty does not make up "
        "for it, so the objective is unbounded below; use a larger lam, with every pair penalized"
    )


def graphical_lasso(
    S: Any, lam: float, weights: Any = None, K: ConvexSet | None = None, from_data: bool = False
) -> GraphicalFit:
    """minimize trace(S T) - log det T + lam * sum over i != j of weights_ij abs(T_ij).

    Both triangles count, and the diagonal is never penalized.

    Args:
        S: a covariance matrix or, with `from_data`, observations in rows, whose covariance divides by n.
        weights: a matrix of weights. 0 leaves an edge free and inf forbids it.
        K: any set, in place of the l1 penalty. With dimension p^2 it sees T with a zero diagonal, with
            p (p - 1) the off-diagonal entries by rows, and with half of that the upper triangle, counted twice.

    >>> graphical_lasso([[1, 0.5], [0.5, 1]], 0.5).precision
    array([[1., 0.],
           [0., 1.]])
    """
    labels, lam = column_labels(S), as_scale(lam, "lam")
    loss = LogDeterminant(S := frozen(_read_covariance(S, as_flag(from_data, "from_data"), labels)))
    if weights is not None:
        if labels is None and is_named(weights := square(weights), axis=1):
            raise ValueError("weights has labels, but S has none to match; pass a plain array to go by position")
        table = in_order(in_order(square(weights), labels, "weights", axis=0), labels, "weights", axis=1)
        weights = as_array(table, "weights", infinite=True)
    if K is not None and labels is not None and K.dim == len(labels) ** 2 and K._has_names:
        K = K.with_columns(pairs(labels, labels))
    form = _penalty(loss, weights, K).normal_form
    program = ScaledProgram(loss, form.M, form.C).at(lam)
    if K is None:
        pair_weights = _pair_weights(weights, loss.side)
        _refuse_unbounded(loss, program, lam, bool((pair_weights + np.eye(loss.side)).all()))
        witness = _by_columns(loss, program, times(lam, pair_weights)) or _by_splitting(loss, program)
    elif (witness := _by_splitting(loss, program)) is None:
        _refuse_unbounded(loss, program, lam, every_pair_penalized=False)
    witness = witness or solve_certified(program, "the graphical lasso", solvable=True)
    precision = loss.precision(witness.natural.x)
    covariance = np.linalg.inv(precision * loss.scales) * loss.scales
    certificate = witness.certificate
    matrices = (labelled(matrix, labels, labels) for matrix in (precision, (covariance + covariance.T) / 2))
    return GraphicalFit(next(matrices), next(matrices), lam, certificate.objective, certificate, S, (weights, K))
