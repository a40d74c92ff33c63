"""The lasso for hierarchical interactions of Bien, Taylor and Tibshirani (2013)."""

from dataclasses import dataclass
from typing import Any, cast

import cvxpy as cp
import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_flag, dense
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.custom import from_support
from polarfit.penalties.sizes import MOST_DENSE, check_dense
from polarfit.penalties.solver.certificate import Certificate
from polarfit.problems.data.tables import check_rows, column_labels, labelled, names, new_rows, read_matrix
from polarfit.problems.fit import Fit
from polarfit.problems.losses import Loss, as_loss
from polarfit.problems.problem import Problem
from polarfit.problems.results import Result, class_facts

MOST_VARIABLES = 100


def _pairs(p: int, strong: bool) -> tuple[Array, ...]:
    """The entries of T that are variables: one triangle if T is symmetric, and otherwise both."""
    return np.triu_indices(p, 1) if strong else np.nonzero(~np.eye(p, dtype=bool))


def _features(X: Array, means: Array, strong: bool) -> Array:
    first, second = _pairs(X.shape[1], strong)
    # With a few columns, the products are no larger than a few copies of X.
    limit = max(MOST_DENSE, 4 * X.size)
    check_dense(len(X), X.shape[1] + len(first), "hierarchical_lasso", "use fewer rows or columns", limit)
    return np.hstack([X, (X - means)[:, first] * (X - means)[:, second] * (1 if strong else 0.5)])


def _penalty(p: int, strong: bool) -> ConvexSet:
    first, second = _pairs(p, strong)
    row_sums = Triplets.picking(first, p).tocsr().T + strong * Triplets.picking(second, p).tocsr().T

    def support(b: cp.Expression) -> cp.Expression:
        used = row_sums @ cp.abs(b[p:])
        return cp.sum(cp.maximum(b[:p], -b[:p], used) + used / 2)

    return from_support(p + len(first), support)


@dataclass(frozen=True, eq=False, repr=False)
class HierarchicalFit(Result):
    """The model  intercept + X @ main_effects + 0.5 * sum_jk interactions_jk (x_j - means_j) (x_k - means_k).

    `fit` is the underlying regression on the expanded columns.

    >>> X = np.random.default_rng(0).normal(size=(30, 3))
    >>> hierarchical_lasso(X, X[:, 0] + X[:, 1] + X[:, 0] * X[:, 1], 1).to_frame()[["first", "second"]].tail(1)
      first second
    2     0      1
    """

    main_effects: Any
    interactions: Any
    means: Array
    strong: bool
    fit: Fit

    @property
    def intercept(self) -> float:
        return self.fit.intercept

    @property
    def fitted(self) -> Array:
        return self.fit.fitted

    @property
    def objective(self) -> float:
        return self.fit.objective

    @property
    def certificate(self) -> Certificate:
        return self.fit.certificate

    def primal(self) -> cp.Problem:
        """The problem in CVXPY. Its variable "coef" has the main effects, and then the interactions by rows."""
        return cast(Problem, self.fit.problem).primal(self.fit.lam)

    def dual(self) -> cp.Problem:
        """The dual in CVXPY, with the variable "residual"."""
        return cast(Problem, self.fit.problem).dual(self.fit.lam)

    def predict(self, X: Any) -> Array:
        """The mean for new rows. A DataFrame's columns are matched by name."""
        X = dense(new_rows(X, getattr(self.main_effects, "index", None), len(self.means)))
        return self.fit.predict(_features(X, self.means, self.strong))

    def to_frame(self) -> pd.DataFrame:
        """A row for each nonzero main effect, which has no `second` variable, and each nonzero product."""
        main, T = np.asarray(self.main_effects), np.asarray(self.interactions)
        labels, products = getattr(self.main_effects, "index", None), np.triu(T + T.T) / 2
        (used,), (i, j) = np.nonzero(main), np.nonzero(products)
        first, second = names(labels, np.r_[used, i]).tolist(), [None] * len(used) + names(labels, j).tolist()
        table = pd.DataFrame({"first": first, "second": second}, dtype=object)
        return table.assign(coef=np.r_[main[used], products[i, j]])

    def _facts(self) -> dict[str, Any]:
        mains = np.count_nonzero(self.main_effects)
        counts: dict[str, Any] = {"main_effects": mains, "interactions": len(self.to_frame()) - mains}
        counts |= class_facts(self.fit.problem.loss)
        return {"lam": self.fit.lam, **counts, "objective": self.objective, "certificate": self.certificate}


def hierarchical_lasso(
    X: Any, y: Any, lam: float, strong: bool = True, loss: str | Loss = "squared"
) -> HierarchicalFit:
    """minimize loss + lam * sum_j max(abs(b_j), sum_k abs(T_jk)) + (lam / 2) * sum_jk abs(T_jk), with an intercept.

    b holds the main effects, and T, with a zero diagonal, the interactions of the centred columns. A row of T
    is exactly 0 unless its variable is in the model. With `strong`, T is symmetric, so an interaction needs both
    its main effects; otherwise it needs one. A main effect that an interaction has paid for is unpenalized,
    so it is 0 only if least squares makes it so, as in noise-free balanced designs.

    >>> X = np.random.default_rng(0).normal(size=(30, 3))
    >>> hierarchical_lasso(X, X[:, 0] + X[:, 1] + X[:, 0] * X[:, 1], 1).main_effects != 0
    array([ True,  True, False])
    """
    strong = as_flag(strong, "strong")
    labels, data = column_labels(X), read_matrix(X, "X")
    check_rows(data.shape[0], X=X, y=y)
    p = data.shape[1]
    if not 2 <= p <= MOST_VARIABLES:
        raise ValueError(f"hierarchical_lasso takes from 2 to {MOST_VARIABLES} columns, but X has {p}")
    data = dense(data)
    means = data.mean(axis=0)
    problem = Problem(_features(data, means, strong), y, _penalty(p, strong), loss, as_loss(loss).allows_intercept)
    if not problem.loss.is_vector:
        raise ValueError("hierarchical_lasso takes one response, or two classes")
    fit, T = problem.solve(lam), np.zeros((p, p))
    T[_pairs(p, strong)] = fit.coef[p:]
    return HierarchicalFit(
        labelled(fit.coef[:p], labels), labelled(T + strong * T.T, labels, labels), means, strong, fit
    )
