"""The penalized matrix decomposition of Witten, Tibshirani and Hastie (2009), with sparse PCA and CCA."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import aslinearoperator, svds

from polarfit.penalties.arrays import Array, as_count, as_flag, frozen, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.labels import read
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sizes import MOST_DENSE, dense_within_limit
from polarfit.penalties.solver.certificate import Certificate
from polarfit.problems.data.design import Design
from polarfit.problems.data.tables import check_rows, column_labels, labelled, read_matrix
from polarfit.problems.named.half_step import HalfStep
from polarfit.problems.results import Result

_ALTERNATIONS = 50_000


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """M is approximated by the sum of d_k u_k v_k'. With one component, u and v are vectors and d a number.

    The problem is not convex, so this is a stationary point, not a certified global optimum. For each
    component, `certificates` proves that u is the best for its v, and v the best for its u. Sparse CCA also
    gives the `correlations` of the canonical variables.

    >>> penalized_matrix_decomposition([[3, 0], [0, 1]], 1, 1)
    Decomposition(d=[3.], nonzero_u=[1], nonzero_v=[1], optimum=stationary point only)
    """

    u: Any
    v: Any
    d: Any
    certificates: tuple[tuple[Certificate, Certificate], ...]
    correlations: Any = None

    def to_frame(self) -> pd.DataFrame:
        """The loadings v, with a column for each component."""
        return pd.DataFrame(self.v)

    def _facts(self) -> dict[str, Any]:
        counts = {f"nonzero_{name}": np.atleast_1d(np.count_nonzero(getattr(self, name), axis=0)) for name in "uv"}
        return {"d": np.atleast_1d(self.d).round(4), **counts, "optimum": "stationary point only"}


def _component(M: Any, left: HalfStep, right: HalfStep, start: Array) -> tuple[Array, Array, Any]:
    v = start
    for _ in range(_ALTERNATIONS):
        u = left(M @ v)
        v, previous = right(u @ M), v
        if largest(v - previous) <= 1e-13:
            sign = np.sign(v[np.abs(v).argmax()]) if left.symmetric and right.symmetric else 1.0
            u, v = sign * u + 0.0, sign * v + 0.0
            return u, v, (left.certify(M @ v).certificate, right.certify(u @ M).certificate)
    raise ConvergenceError(f"the decomposition did not settle in {_ALTERNATIONS} alternations")


def _leading_direction(M: Any) -> Array:
    if isinstance(M, np.ndarray) and min(M.shape) <= 200:
        v = np.linalg.svd(M, full_matrices=False)[2][0]
    elif (M @ np.random.default_rng(0).normal(size=M.shape[1])).any():
        v = svds(M, k=1, rng=0)[2][0]
    else:
        v = np.eye(1, M.shape[1])[0]
    return v * np.sign(v[np.abs(v).argmax()])


def _product(left: Array, right: Array, formed: bool) -> Any:
    """left' right, as an array or as an operator that keeps the two factors."""
    return left.T @ right if formed else aslinearoperator(left.T) @ aslinearoperator(right)


def _decompose(M: Any, c1: Any, c2: Any, components: int, axes: Any, orthogonal: bool = False) -> Decomposition:
    if as_count(components, "components") > min(M.shape):
        raise ValueError(f"components is {components}, but a matrix of shape {M.shape} has at most {min(M.shape)}")
    U, V, d = np.zeros((M.shape[0], components)), np.zeros((M.shape[1], components)), np.zeros(components)
    c1, c2 = (c._following(labels) if isinstance(c, ConvexSet) else c for c, labels in zip((c1, c2), axes))
    certificates = []
    for k in range(components):
        left, right = HalfStep(c1, M.shape[0], "c1"), HalfStep(c2, M.shape[1], "c2", V if orthogonal else None)
        u, v, proofs = _component(M, left, right, _leading_direction(M))
        U[:, k], V[:, k], d[k] = u, v, u @ M @ v
        certificates.append(proofs)
        # On loadings that are orthogonal to v, removing all of M v changes nothing but the starting point.
        found = M @ v / (v @ v or 1) if orthogonal else d[k] * u
        M = M - _product(found[None], v[None], formed=isinstance(M, np.ndarray))
    keep: Any = 0 if components == 1 else slice(None)
    values = float(d[0]) if components == 1 else frozen(d)
    return Decomposition(labelled(U[:, keep], axes[0]), labelled(V[:, keep], axes[1]), values, tuple(certificates))


def _read(M: Any, name: str, centre: bool, standardize: bool = False) -> tuple[Array, Any]:
    matrix = dense_within_limit(read_matrix(M, name), "a penalized decomposition", "use fewer rows or columns")
    axes = read(M).rows, column_labels(M)
    return Design(matrix, np.ones(len(matrix)), centre, standardize).columns(), axes


def penalized_matrix_decomposition(
    M: Any, c1: float | ConvexSet, c2: float | ConvexSet, components: int = 1
) -> Decomposition:
    """maximize d = u'M v subject to ||u||_2 <= 1, ||v||_2 <= 1, ||u||_1 <= c1 and ||v||_1 <= c2.

    It alternates between u and v from the leading singular vector, and ends at a stationary point. M is not
    centred. Each further component is taken from M - d u v'. A set in place of c1 or c2 replaces the l1 ball.

    >>> penalized_matrix_decomposition([[3, 1], [1, 1]], c1=1, c2=1).v
    array([1., 0.])
    """
    matrix, axes = _read(M, "M", centre=False)
    return _decompose(matrix, c1, c2, components, axes)


def sparse_pca(X: Any, c: float | ConvexSet, components: int = 1, scotlass: bool = False) -> Decomposition:
    """maximize ||X v||_2 subject to ||v||_2 <= 1 and ||v||_1 <= c, for X with centred columns.

    That is the SCoTLASS criterion, and the result is a stationary point of it. Further components come from
    deflating X or, with `scotlass`, from requiring each loading v to be orthogonal to the earlier ones.

    >>> sparse_pca([[3, 1], [-3, 0], [0, -1]], c=1).v
    array([1., 0.])
    """
    matrix, axes = _read(X, "X", centre=True)
    return _decompose(matrix, np.inf, c, components, axes, orthogonal=as_flag(scotlass, "scotlass"))


def sparse_cca(X: Any, Y: Any, c1: float | ConvexSet, c2: float | ConvexSet, components: int = 1) -> Decomposition:
    """The penalized matrix decomposition of the correlations between the columns of X and those of Y.

    u and v weight the standardized columns. As in diagonal CCA, correlations within X and within Y are ignored.

    >>> sparse_cca([[1, 0], [2, 1], [3, 0]], [[2], [4], [6]], c1=1, c2=1).u
    array([1., 0.])
    """
    (left, left_axes), (right, right_axes) = _read(X, "X", True, True), _read(Y, "Y", True, True)
    check_rows(len(left), X=X, Y=Y)
    correlations = _product(left, right, left.shape[1] * right.shape[1] <= max(MOST_DENSE, left.size, right.size))
    found = _decompose(correlations, c1, c2, components, (left_axes[1], right_axes[1]))
    first, second = left @ np.asarray(found.u), right @ np.asarray(found.v)
    lengths = np.maximum(np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0), 1e-300)
    return replace(found, correlations=(first * second).sum(axis=0) / lengths)
