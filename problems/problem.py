"""A penalized regression problem."""

from itertools import repeat
from typing import Any, Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from polarfit.penalties.arrays import Array, as_count, as_scale, as_weights
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.provenance import chosen, source
from polarfit.problems import formulations
from polarfit.problems.bound import solve_bound
from polarfit.problems.duality.derivation import Derivation, explain, summary
from polarfit.problems.duality.value import dual_value, read_residual
from polarfit.problems.engines.further.table import engines_for, lambda_max
from polarfit.problems.exact.path import ExactPath, exact_path
from polarfit.problems.fit import Fit, at_chosen_lam
from polarfit.problems.fitting import explained, fits
from polarfit.problems.formulas.reading import from_formula
from polarfit.problems.path import Path
from polarfit.problems.ridge_grid import default_lams
from polarfit.problems.specification import Specification
from polarfit.problems.warm_start import warm_fit


class Problem(Specification):
    """minimize  loss(offset + b0 + X b) + lam * h_K(b) + 0.5 * ridge * ||b||^2,  under any `constraints` on b.

    Losses are sums, with no 1/n; the squared loss is 0.5 * ||y - eta||^2. The data are copied.
    `from_formula` builds a problem from a raw table, and keeps what it learned in `formula`.

    Args:
        X: a dense or sparse matrix, a pandas, Polars or Arrow table, or None for the identity. A Dask array is
            reduced in one pass, and then whatever needs single rows, such as `fitted` or cross-validation, is refused.
            A SciPy `LinearOperator` needs `rmatvec` and a smooth loss. It is neither copied nor made dense.
        y: the response. With X=None it may have NaN where the weight is 0, and its index labels the fit.
            The squared loss also takes a matrix, with a column for each task. Class labels
            may be strings. They are sorted, unless they are an ordered categorical, and the logistic loss
            models the second. For the Cox loss the columns are time and status.
        K: a convex set that contains 0. With k outputs, b is p x k, and K has dimension p * k, or
            dimension p to apply to each output.
        loss: "squared", "logistic", "poisson", "multinomial", "cox", "hinge", "square_root", or a loss from `huber`,
            `quantile`, `support_loss` or `custom_loss`.
        intercept: whether to fit an unpenalized b0.
        ridge: the weight of the squared l2 penalty, or a vector or positive semidefinite matrix Q for 0.5 b'Q b.
        standardize: apply K and the ridge to the coefficients of unit-norm columns, which are first
            centred if there is an intercept. Coefficients are reported in the original units.
        sample_weight: a nonnegative multiplier for each observation's loss.
        offset: a known part of the linear predictor.
        constraints: `bounds(lower, upper)`, a function from b to CVXPY constraints, or a list of those. They are in
            the units of X, and lam does not scale them.
        toward: coefficients in the units of X. K and the ridge then act on b - `toward`.

    >>> import polarfit as pf
    >>> problem = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2))
    >>> problem.lambda_max()
    5.0
    >>> problem.solve(2).coef.round(12)
    array([1.5, 0. ])
    """

    @classmethod
    def from_formula(cls, formula: str, data: Any, K: Any = None, **options: Any) -> Self:
        """The problem for a formula such as "y ~ age + race * log(dose)" on a table. Its fits predict from raw rows.

        There is an intercept unless the formula drops it. `offset(...)` gives an offset, and for the Cox loss the
        response is `Surv(time, status)` and `strata(...)` gives the strata. No row is ever dropped.

        Args:
            K: by default each term is a group, with the penalty sqrt(rank) * ||centred X_g b_g||. An interaction is
                first made orthogonal to its margins, so the fit depends on no units and no reference level. A dict
                gives some terms other weights, such as 0. A set, or a function of p that returns one, acts on the
                columns, where the name of a term stands for all of its columns.
            options: those of `Problem`, where `sample_weight` and `offset` may name a column. `context` is a dict of
                your own functions and constants.

        >>> import polarfit as pf
        >>> data = {"y": [1, 3, 6, 8], "kind": ["a", "a", "b", "b"]}
        >>> pf.Problem.from_formula("y ~ kind", data).solve(1).predict({"kind": "b"}).round(12)
        array([6.5])
        """
        return from_formula(cls, formula, data, K, options)

    def primal(self, lam: float) -> cp.Problem:
        """The problem in CVXPY, with variables named "coef" and, if there is one, "intercept"."""
        with cvxpy_lock:
            return formulations.primal(self, as_scale(lam, "lam"))

    def dual(self, lam: float, form: str = "projection") -> cp.Problem:
        """The dual in CVXPY, built from membership in K. Its optimal value is the primal's.

        The "projection" form has the variable "residual": for the squared loss it projects y on
        lam * {r : X'r in K}. The "row_space" form, for the squared loss, has the variable "u" = X'r.
        """
        builders = {"projection": formulations.projection_dual, "row_space": formulations.row_space_dual}
        if form not in builders:
            raise ValueError(f"form must be one of {list(builders)}, not {form!r}")
        with cvxpy_lock:
            return builders[form](self, as_scale(lam, "lam"))

    def explain(self) -> Derivation:
        """The dual derived in symbols, step by step: as text, as LaTeX, and as a CVXPY script."""
        return explain(self)

    def dual_value(self, r: ArrayLike, lam: float) -> float:
        """The dual objective at a residual r, which is a lower bound on the optimum, or -inf if r is infeasible.

        r has the shape and meaning of `fit.residual`. It may miss a constraint by round-off.
        """
        return dual_value(self.program, read_residual(self, r), as_scale(lam, "lam"))

    def solve(self, lam: float, method: str = "auto", start: Any = None, **options: Any) -> Fit:
        """The certified solution at lam. Raises ConvergenceError rather than return anything else.

        Args:
            method: "auto" picks the fastest that applies. "cvxpy" solves the primal with a conic solver,
                and "dual" the dual alone; both take `solver`, which is Clarabel by default. "proximal" is
                generalized gradient descent, for a K with a direct proximal operator; it is `accelerated`
                unless told otherwise. "coordinate" is block coordinate descent, for products. These two take
                `record`, which keeps their iterates in `fit.history`, and `iterations`, the most that they
                take before Newton's method finishes.
            start: a `Fit` of this or a similar problem, from which to begin. It does not change the answer: if the
                solution is not plainly unique, it is found again without the start.
        """
        lams, engines = np.array([as_scale(lam, "lam")]), engines_for(self.program, method, options)
        fit = None if start is None else warm_fit(self, lams, engines, options, start)
        fit = fit or fits(self, lams, engines, options)[0]
        return at_chosen_lam(fit, source(lam))

    def solve_bound(self, bound: float) -> Fit:
        """Minimize the loss subject to h_K(b) <= bound.

        The result is the penalized fit at the matching `lam`, which is 0 if the bound does not bind.
        """
        return at_chosen_lam(solve_bound(self, as_scale(bound, "bound")), "solve_bound found lam from y")

    def lambda_max(self) -> float:
        """The least lam at which a solution has h_K(b) = 0. It is 0 for a cone, and may be inf.

        Under constraints that exclude h_K(b) = 0, it is the least lam past which the fit stops changing.
        """
        with explained(self):
            return chosen(lambda_max(self.program), "lam came from lambda_max, which depends on y")

    def grid(self, count: int = 100, depth: float | None = None) -> Array:
        """`count` values of lam, evenly spaced in log from lambda_max down to `depth` times it.

        `depth` defaults to 0.01 if there are more variables than observations, and otherwise to 0.001.
        """
        top = self.lambda_max()
        if top in (0, np.inf):
            raise ValueError(f"lambda_max is {top:g}, so there is no default grid; pass lams")
        depth = (
            (0.01 if self.p > self.program.observations else 0.001)
            if depth is None
            else as_scale(depth, "depth", positive=True)
        )
        return top * np.geomspace(1, depth, as_count(count, "count"))

    def path(
        self, lams: ArrayLike | None = None, method: str = "auto", ridge_ratio: float = 0.0, **options: Any
    ) -> Path:
        """Certified fits at each of `lams`, which defaults to `grid()`.

        With `ridge_ratio`, the ridge at each lam is ridge + ridge_ratio * lam, as in the elastic net. Where
        lam alone changes nothing, as for K = 0 * lasso(p), that is a ridge path, and it has a grid of its own.
        """
        ridge_ratio = as_scale(ridge_ratio, "ridge_ratio")
        given = default_lams(self, ridge_ratio) if lams is None else lams
        lams = as_weights(given, "lams", infinite=False)
        sources = map(source, given) if isinstance(given, list | tuple) else repeat(source(given))
        order = np.argsort(-lams, kind="stable")
        engines = engines_for(self.program, method, options)
        found = fits(self, lams[order], engines, options, ridge_ratio)
        return Path(tuple(at_chosen_lam(found[at], phrase) for at, phrase in zip(np.argsort(order).tolist(), sources)))

    def exact_path(self, steps: int | None = None) -> ExactPath:
        """Every knot of a piecewise linear path, or the first `steps` actions.

        It needs the squared loss, and either a weighted lasso, or a generalized lasso or nearly isotonic
        penalty with X of full column rank.
        """
        return exact_path(self, steps, least_angle=False)

    def least_angle_path(self, steps: int | None = None) -> ExactPath:
        """Least angle regression: the lasso's path, except that no variable ever leaves."""
        return exact_path(self, steps, least_angle=True)

    def _repr_latex_(self) -> str:
        return summary(self)
