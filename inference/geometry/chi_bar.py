"""The chi-bar-squared distribution, and the likelihood ratio test against a cone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, stats

from polarfit.inference.arguments import require_fixed_model
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry.cones import require_cone, weighted_sums
from polarfit.inference.geometry.faces import generators
from polarfit.inference.geometry.monte_carlo import Effort
from polarfit.inference.risk.degrees import observations, require_gaussian, residual_sum_of_squares
from polarfit.inference.selection.free_part import ROUND_OFF, by_rows, free_fits, orthonormal, without
from polarfit.inference.selection.kac_rice import TestResult
from polarfit.penalties.arrays import Array, Matrix, as_scale, as_weights, largest
from polarfit.penalties.labels import categories
from polarfit.penalties.linalg.null_space import independent_rows
from polarfit.penalties.named.coordinates import nonnegative
from polarfit.penalties.named.differences import isotonic
from polarfit.penalties.sets.atoms import Orthant
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sizes import check_dense
from polarfit.problems.data.tables import check_rows, read_matrix
from polarfit.problems.problem import Problem


class _ChiBarSquared(stats.rv_continuous):
    def __init__(self, weights: Array, **options: Any) -> None:
        super().__init__(**options)
        self.weights, self.orders = weights, np.arange(1, len(weights))

    def _updated_ctor_param(self) -> dict[str, Any]:
        return super()._updated_ctor_param() | {"weights": self.weights}

    def _sf(self, x: Array) -> Array:
        return stats.chi2.sf(np.expand_dims(x, -1), self.orders) @ self.weights[1:] + self.weights[0] * (x < 0)

    def _cdf(self, x: Array) -> Array:
        return stats.chi2.cdf(np.expand_dims(x, -1), self.orders) @ self.weights[1:] + self.weights[0] * (x >= 0)

    def _pdf(self, x: Array) -> Array:
        return stats.chi2.pdf(np.expand_dims(x, -1), self.orders) @ self.weights[1:]

    def _ppf(self, q: Array) -> Array:
        above = q > self.weights[0]
        return (
            np.where(above, super()._ppf(np.where(above, q, (1 + self.weights[0]) / 2)), 0.0)
            if self.weights[0] < 1
            else 0 * q
        )

    def _munp(self, n: int) -> float:
        return float(self.weights[1:] @ np.prod(self.orders + 2.0 * np.arange(n)[:, None], axis=0))

    def _rvs(self, size: Any = None, random_state: Any = None) -> Array:
        return random_state.gamma(random_state.choice(len(self.weights), size, p=self.weights) / 2, 2)


def chi_bar_squared(weights: Estimate | ArrayLike) -> Any:
    """The mixture of chi-squared distributions with the given weights on 0, 1, ... degrees of freedom.

    It is a frozen SciPy distribution. It has an atom at 0, which `pdf` leaves out.

    >>> round(float(chi_bar_squared(np.array([1, 3, 3, 1]) / 8).sf(4)), 6)
    0.100496
    """
    weights = as_weights(weights.value if isinstance(weights, Estimate) else weights, "weights", infinite=False)
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"weights must add up to 1, but add up to {weights.sum():g}")
    return _ChiBarSquared(weights / weights.sum(), a=-1e-300, name="chi_bar_squared")()


@dataclass(frozen=True, eq=False, repr=False)
class ConeTest(TestResult):
    """A test against a cone. `stderr` is the Monte Carlo error of `p_value`, and 0 if the weights are exact.

    >>> ordered_test([0, 2], sigma=1)
    ConeTest(statistic=2, p_value=0.0786496, stderr=0)
    """

    stderr: float

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"stderr": self.stderr}


def _free_directions(K: ConvexSet) -> Matrix:
    """Columns that span the b orthogonal to all of K, which the constraint allows in both directions."""
    form = K.normal_form
    if form.C.conic and not form.hidden:
        return form.free_directions
    # Hidden variables can flatten K by more than the normal form shows, so its span is searched for.
    check_dense(K.dim, K.dim, "cone_test, for a cone with hidden variables,", "write the cone with compose")
    span = np.zeros((K.dim, 0))
    for point in np.random.default_rng(0).normal(size=(K.dim, K.dim)):
        point -= span @ (point @ span)
        found = max(K.project(point), K.project(-point), key=largest)
        if largest(found) <= 1e-9:
            break
        span = np.linalg.qr(np.column_stack([span, found]))[0]
    return linalg.null_space(span.T) if span.size else np.eye(K.dim)


def _fitted_cone(K: ConvexSet, X: Array, null_model: Array) -> tuple[ConvexSet, Array]:
    """A cone with the weights of the cone of fits, and the degrees of freedom that go with each of its own."""
    form, norms = K.normal_form, np.linalg.norm(X, axis=0)
    norms[norms == 0] = 1
    _, values, right = np.linalg.svd(X / norms, full_matrices=False)
    rank = np.count_nonzero(values > ROUND_OFF)
    if rank == K.dim and np.ptp(values) <= ROUND_OFF and np.ptp(norms) <= ROUND_OFF * norms[0]:
        return K, np.arange(K.dim, -1, -1) - null_model.shape[1]
    if (box := form.box) is not None and form.C.conic and not form.hidden and independent_rows(form.A):
        # Each row of A b is free of the others, and has a sign or is 0. So the fits have a generator for each.
        X = without(null_model, X)
        rays = X @ form.A.T if form.separable else by_rows(X, form.A)
        columns = generators(rays, -1.0 * (box.lower == 0) * (box.upper > 0), 1.0 * (box.upper == 0) * (box.lower < 0))
        if not columns.size:
            return Orthant(1), np.zeros(2)
        root = np.asarray(np.linalg.qr(columns, mode="r"))
        orthogonal = len(root) == root.shape[1] and largest(np.triu(root, 1)) <= ROUND_OFF
        return Orthant(len(root)) if orthogonal else root @ Orthant(root.shape[1]), np.arange(len(root) + 1)
    # A face of the polar goes with a face of the complementary dimension of the cone of fits.
    unit_free = K.compose(sparse.diags_array(1 / norms))
    axes, values = right[:rank].T, values[:rank]
    polar = unit_free.compose(axes / values) if rank == K.dim else unit_free.preimage(axes * values)
    return polar, np.arange(rank, -1, -1) - null_model.shape[1]


def cone_test(
    problem: Problem, sigma: float | None = None, rng: Any = None, precision: float = 0.006, n_jobs: int | None = None
) -> ConeTest:
    """The likelihood ratio test for a problem whose K is a cone, so that its penalty is a constraint on b.

    The alternative is that b meets the constraint. The null is that b and -b both do: b = 0 under
    `nonnegative`, and a constant b under `isotonic`. With a known sigma the statistic is the drop in the
    residual sum of squares over sigma^2. Without one, it is that drop as a share of the null's residual.

    >>> import polarfit as pf
    >>> round(cone_test(pf.Problem(None, [2, -1, -3], pf.nonnegative(3)), sigma=1).p_value, 6)
    0.100496
    """
    require_fixed_model(problem, "cone_test")
    require_gaussian(problem, "cone_test")
    problem.program.require_plain("cone_test", allow=["toward"])
    require_cone(K := problem.program.penalty)
    if problem.ridge:
        raise ValueError("cone_test is a likelihood ratio test, so the problem must have no ridge")
    sigma, free = sigma if sigma is None else as_scale(sigma, "sigma", positive=True), _free_directions(K)
    if problem.program.is_denoising:
        X, y, null_model = None, problem.program.objective.loss.target[:, 0], orthonormal(free)
    else:
        X, y = problem.program.least_squares_data("cone_test", stacked=True)
        null_model = free_fits(X, free)
    total = float(np.sum(without(null_model, y) ** 2))
    drop = total - residual_sum_of_squares(problem.solve(1))
    if drop <= 1e-13 * total:
        return ConeTest(0.0, 1.0, 0.0)
    cone, orders = (K, np.arange(K.dim, -1, -1) - null_model.shape[1]) if X is None else _fitted_cone(K, X, null_model)
    if sigma is None:
        statistic = drop / total
        rest = observations(problem) - problem.intercept * problem.loss.outputs - null_model.shape[1] - orders
        tails = np.where(rest > 0, stats.beta.sf(statistic, orders / 2, rest / 2), 1.0)
    else:
        statistic = drop / sigma**2
        tails = stats.chi2.sf(statistic, orders)
    p_value = weighted_sums(cone, np.where(orders > 0, tails, 0.0), Effort(precision, rng, n_jobs))
    return ConeTest(statistic, p_value.value, p_value.stderr)


def _require_values(y: Any) -> None:
    if not np.shape(y):
        raise TypeError(f"y must be an array of responses, not {type(y).__name__}; cone_test takes a Problem")


def positive_test(X: Any, y: Any, sigma: float | None = None, intercept: bool = False, **options: Any) -> ConeTest:
    """Test b = 0 against b >= 0. The options are those of `cone_test`.

    >>> round(positive_test(np.eye(3), [2, -1, -3], sigma=1).p_value, 6)
    0.100496
    """
    _require_values(y)
    K = nonnegative(len(y) if X is None else read_matrix(X, "X").shape[1])
    return cone_test(Problem(X, y, K, intercept=intercept), sigma, **options)


def ordered_test(y: Any, groups: Any = None, sigma: float | None = None, **options: Any) -> ConeTest:
    """Test equal means against means that increase, along y or over the sorted labels in `groups`.

    An ordered categorical gives its own order. The options are those of `cone_test`.

    >>> round(ordered_test([0, 1, 2, 3], groups=["a", "a", "b", "b"], sigma=1).p_value, 5)
    0.02275
    """
    _require_values(y)
    if groups is None:
        return cone_test(Problem(None, y, isotonic(len(y))), sigma, **options)
    check_rows(len(y), y=y, groups=groups)
    found = categories(groups, "groups")
    codes, levels = found.codes, found.categories
    X = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return cone_test(Problem(X, y, isotonic(len(levels))), sigma, **options)
