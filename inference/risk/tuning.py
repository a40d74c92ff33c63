"""Choose lam."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polarfit.inference.arguments import problem_of, require_function, require_problem
from polarfit.inference.risk.degrees import degrees_of_freedom, observations, require_gaussian
from polarfit.inference.risk.folds import Score, cross_validate, make_folds
from polarfit.inference.risk.grids import Room, decades_below
from polarfit.inference.risk.leave_one_out import leave_one_out
from polarfit.inference.risk.noise import estimate_sigma
from polarfit.penalties.arrays import Array, as_count, as_scale, frozen
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.provenance import plain
from polarfit.problems.fit import Fit, at_chosen_lam
from polarfit.problems.path import Path
from polarfit.problems.problem import Problem
from polarfit.problems.results import Result

CRITERIA = ("cv", "loo", "sure", "cp", "aic", "bic", "gcv")
# Past this share of the degrees of freedom, GCV tends to 0 / 0, and its dips mean nothing.
_GCV_SHARE = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """The criterion's `curve` and its `stderr` along `path`. Lower is better.

    `fit` is at the best `lam`. `fit_1se` is at `lam_1se`, the largest within one standard error of the best.

    >>> import polarfit as pf
    >>> tune(pf.Problem(None, [9, 0.5, -0.5], pf.lasso(3)), "sure", lams=[0.1, 0.6, 3], sigma=1).lam
    0.6
    """

    criterion: str
    path: Path
    curve: Array
    stderr: Array

    @property
    def lams(self) -> Array:
        return self.path.lams

    def _largest_within(self, allowance: Array) -> Fit:
        best = np.nanargmin(self.curve)
        near = self.curve <= self.curve[best] + np.nan_to_num(allowance[best])
        return self.path[int(np.argmax(np.where(near, self.lams, -1)))]

    @property
    def fit(self) -> Fit:
        return self._largest_within(np.zeros(len(self.curve)))

    @property
    def fit_1se(self) -> Fit:
        return self._largest_within(self.stderr)

    @property
    def lam(self) -> float:
        return self.fit.lam

    @property
    def lam_1se(self) -> float:
        return self.fit_1se.lam

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({self.criterion: self.curve, "stderr": self.stderr}, pd.Index(plain(self.lams), name="lam"))

    def _facts(self) -> dict[str, Any]:
        at_edge = {"note": "the best lam is the smallest tried"} if self.lam == self.lams.min() else {}
        return {"criterion": self.criterion, "lam": self.lam, "lam_1se": self.lam_1se, **at_edge}


def _criterion(fit: Fit, criterion: str, variance: float) -> tuple[float, float]:
    """The value and its standard error, from the spread of the observations' deviances."""
    objective, count = fit.problem.program.objective, observations(problem_of(fit))
    eta = objective.predictor(fit.solution.x)
    with np.errstate(all="ignore"):
        deviances = np.nan_to_num(objective.loss.deviances(eta)[objective.loss.weights > 0], nan=np.inf, posinf=np.inf)
        total, spread = deviances.sum(), deviances.std() * np.sqrt(len(deviances))
    spread = spread if fit.problem.program.summarizes is None else np.nan
    df = degrees_of_freedom(fit)
    match criterion:
        case "sure" | "cp":
            return total + variance * (2 * df - count), spread
        case "aic" | "bic":
            return total / variance + df * (
                2 if criterion == "aic" else np.log(fit.problem.program.observations)
            ), spread / variance
    if df > count - 0.5:
        return np.inf, np.nan
    scale = (1 - df / count) ** -2 / objective.loss.weights.sum()
    return total * scale, spread * scale


def _deepened(problem: Problem, count: int, measure: Callable[[Path], Array], criterion: str) -> tuple[Path, Array]:
    """The default grid and its measures, continued until every curve has turned or the fit has saturated."""
    room, path = Room(problem), problem.path(plain(problem.grid(count)))
    measures = measure(path)

    def ends_at(last: int) -> bool:
        if criterion == "gcv" and degrees_of_freedom(path[last]) > _GCV_SHARE * observations(problem):
            return True
        return room.saturated(last) or all(room.turned(last, *pair) for pair in zip(*measures))

    if ends_at(room.extend(path)[-1]):
        return path, measures
    for lams in decades_below(path.lams):
        try:
            more = problem.path(lams)
            path, measures = Path(path.fits + more.fits), np.concatenate([measures, measure(more)], axis=-1)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"a lam below {path.lams[-1]:g} may be better, but {error}. Pass lams to limit the search", error.fit
            ) from error
        if (last := next(filter(ends_at, room.extend(more)), None)) is not None:
            return Path(path.fits[: last + 1]), measures[..., : last + 1]
    return path, measures


def tune(
    problem: Problem,
    criterion: str = "cv",
    lams: ArrayLike | int | None = None,
    sigma: float | None = None,
    cv: Any = None,
    groups: Any = None,
    score: Score | None = None,
    rng: Any = None,
    n_jobs: int | None = None,
) -> Tuning:
    """Choose lam along a path, for any K.

    Args:
        criterion: "cv" is the mean held-out deviance, and "loo" is leave-one-out, to within a few percent.
            "sure", or "cp", is RSS + sigma^2 (2 df - n). "aic" and "bic" are the deviance plus 2 df or log(n) df,
            with RSS / sigma^2 as the squared loss's deviance. "gcv" is the mean deviance over (1 - df / n)^2.
        lams: the values to try, or the length of `problem.grid()`. That grid, which is the default, is continued
            at the same spacing until the curve has turned or the fit has saturated.
        sigma: the noise level for SURE, AIC and BIC. By default it is estimated by least squares.
        cv: a number of shuffled folds, a scikit-learn splitter, or a list of (train, test) rows. The default is
            5 folds, or with at most 10 `groups`, one for each. Centring and scaling happen inside each fold.
        groups: a label for each row. Rows with one label are held out together.
        score: `score(y, predicted_mean)` in place of the deviance. Lower must be better.

    >>> import polarfit as pf
    >>> X = np.random.default_rng(0).normal(size=(50, 6))
    >>> tuned = tune(pf.Problem(X[:, :5], 3 * X[:, 0] + X[:, 5], pf.lasso(5)), rng=0)
    >>> (tuned.fit_1se.coef != 0).tolist()
    [True, False, False, False, False]
    """
    require_problem(problem)
    if score is not None:
        require_function(score, "score", "(y, predicted_mean)")
    if (criterion := str(criterion).lower()) not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, not {criterion!r}")
    if criterion != "cv" and any(option is not None for option in (cv, groups, score)):
        raise ValueError(f'cv, groups and score apply to criterion="cv" only, not {criterion!r}')
    if criterion in ("sure", "cp"):
        require_gaussian(problem, 'SURE, unlike criterion="aic",')
    if criterion == "gcv" and not problem.loss.is_canonical:
        raise ValueError(f'under the {problem.loss.name} loss one outlier would decide "gcv"; use "cv" or "loo"')
    variance = 1.0
    if criterion in ("sure", "cp", "aic", "bic") and problem.loss.is_quadratic:
        variance = (estimate_sigma(problem) if sigma is None else as_scale(sigma, "sigma", positive=True)) ** 2
    folds = make_folds(problem, cv, groups, rng) if criterion == "cv" else []

    def measure(path: Path) -> Array:
        """Curves, and then their standard errors. A score follows the deviance, since alone it can be flat."""
        if criterion == "cv":
            return np.array(cross_validate(problem, path.lams, folds, score, n_jobs))
        if criterion == "loo":
            return np.array(leave_one_out(path, n_jobs))[:, None]
        return np.array([_criterion(fit, criterion, variance) for fit in path]).T[:, None]

    if lams is None or isinstance(lams, Integral):
        path, measures = _deepened(problem, 100 if lams is None else as_count(lams, "lams"), measure, criterion)
    else:
        measures = measure(path := problem.path(plain(lams)))
    curve, stderr = measures[:, -1]
    if not np.isfinite(curve).any():
        raise ValueError(f'the {criterion} criterion is not finite at any lam; try larger lams, or criterion="sure"')
    # Any fit of the path may be picked by looking at the curve.
    path = Path(tuple(at_chosen_lam(fit, "lam was tuned on this y") for fit in path))
    return Tuning(criterion, path, frozen(curve), frozen(stderr))
