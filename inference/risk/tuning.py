"""Choose lam, and with it a ridge ratio or one of several penalties."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polarfit.inference.arguments import require_problem, require_set
from polarfit.inference.risk.criteria import charged, check_criterion, noise_variance
from polarfit.inference.risk.degrees import degrees_of_freedom, observations
from polarfit.inference.risk.folds import check_signal, cross_validate
from polarfit.inference.risk.grids import Room, decades_below
from polarfit.inference.risk.leave_one_out import leave_one_out
from polarfit.inference.risk.scores import Score, read_score
from polarfit.inference.risk.splits import Fold, make_folds
from polarfit.inference.risk.tuned import TUNED, Tuning
from polarfit.penalties.arrays import Array, as_array, as_count, as_weights, frozen
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.provenance import plain
from polarfit.problems.fit import at_chosen_lam
from polarfit.problems.path import Path
from polarfit.problems.problem import Problem
from polarfit.problems.ridge_grid import default_lams
from polarfit.problems.specification import marked

__all__ = ["Tuning", "tune"]

CRITERIA = ("cv", "loo", "sure", "cp", "aic", "bic", "gcv")
# Past this share of the degrees of freedom, GCV tends to 0 / 0, and its dips mean nothing.
_GCV_SHARE = 0.9


class Judge(NamedTuple):
    """How every candidate is measured."""

    criterion: str
    variance: float = 1.0
    folds: list[Fold] | None = None
    score: Score | None = None
    n_jobs: int | None = None

    @property
    def sign(self) -> int:
        return -1 if self.score and self.score.greater_is_better else 1

    def measure(self, problem: Problem, ridge_ratio: float, path: Path) -> Array:
        """Curves on which lower is better, and then their standard errors.

        A score follows the deviance, since alone it can be flat.
        """
        if self.folds is not None:
            measures = np.array(cross_validate(problem, path.lams, self.folds, self.score, self.n_jobs, ridge_ratio))
            measures[0, -1] *= self.sign
            return measures
        if self.criterion == "loo":
            return np.array(leave_one_out(problem, path, ridge_ratio, self.n_jobs))[:, None]
        return np.array([charged(fit, self.criterion, self.variance) for fit in path]).T[:, None]

    def tuning(self, path: Path, measures: Array) -> Tuning:
        curve, stderr = measures[:, -1]
        if not np.isfinite(curve).any():
            raise ValueError(f"the {self.criterion} criterion is not finite at any lam; try larger lams")
        # Any fit of the path may be picked by looking at the curve.
        path = Path(tuple(at_chosen_lam(fit, TUNED) for fit in path))
        label = self.score.name if self.score else "deviance" if self.criterion in ("cv", "loo") else None
        sizes = np.array([np.count_nonzero(fit.problem.program.coefficients(fit.solution.x)) for fit in path])
        return Tuning(
            self.criterion,
            path,
            frozen(self.sign * curve),
            frozen(stderr),
            path.lams,
            label or self.criterion.upper(),
            frozen(sizes),
            greater_is_better=self.sign < 0,
        )


def _deepened(problem: Problem, ridge_ratio: float, lams: Array, judge: Judge) -> tuple[Path, Array]:
    """A grid and its measures, continued until every curve has turned or the fit has saturated."""
    solve: Callable[[Array], Path] = partial(problem.path, ridge_ratio=ridge_ratio)
    measure, room, path = partial(judge.measure, problem, ridge_ratio), Room(problem), solve(lams)
    measures = measure(path)

    def ends_at(last: int) -> bool:
        if judge.criterion == "gcv" and degrees_of_freedom(path[last]) > _GCV_SHARE * observations(problem):
            return True
        return room.saturated(last) or all(room.turned(last, *pair) for pair in zip(*measures))

    if ends_at(room.extend(path)[-1]):
        return path, measures
    for lams in decades_below(path.lams):
        try:
            more = solve(lams)
            path, measures = Path(path.fits + more.fits), np.concatenate([measures, measure(more)], axis=-1)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"a lam below {path.lams[-1]:g} may be better, but {error}. Pass lams to limit the search", error.fit
            ) from error
        if (last := next(filter(ends_at, room.extend(more)), None)) is not None:
            return Path(path.fits[: last + 1]), measures[..., : last + 1]
    return path, measures


def _tune_one(problem: Problem, ridge_ratio: float, lams: Any, judge: Judge, in_search: bool) -> Tuning:
    if judge.folds is not None:
        check_signal(problem)
    if lams is None or isinstance(lams, Integral):
        count = 100 if lams is None else as_count(lams, "lams")
        if not in_search or ridge_ratio or problem.lambda_max():
            grid = plain(default_lams(problem, ridge_ratio, count))
            return judge.tuning(*_deepened(problem, ridge_ratio, grid, judge))
        lams = [0.0]  # lam changes nothing, but the fit still competes
    path = problem.path(plain(lams), ridge_ratio=ridge_ratio)
    return judge.tuning(path, judge.measure(problem, ridge_ratio, path))


def _with_penalties(problem: Problem, penalties: Any) -> dict[Any, Problem]:
    if penalties is None:
        return {None: problem}
    if not isinstance(penalties, Mapping) or not penalties:
        raise TypeError("penalties must be a nonempty dict from names to sets, such as {'lasso': pf.lasso(p)}")
    sets = {name: K(problem.p) if callable(K) else K for name, K in penalties.items()}
    for name, K in sets.items():
        require_set(K, f"penalties[{name!r}]")
    return {name: problem.replace(K=K) for name, K in sets.items()}


def tune(
    problem: Problem,
    criterion: str = "cv",
    lams: ArrayLike | int | None = None,
    sigma: float | None = None,
    cv: Any = None,
    groups: Any = None,
    score: Any = None,
    rng: Any = None,
    n_jobs: int | None = None,
    ridge_ratio: ArrayLike = 0.0,
    penalties: Mapping[Any, Any] | None = None,
) -> Tuning:
    """Choose lam along a path, for any K.

    Args:
        criterion: "cv" is the mean held-out deviance, and "loo" is leave-one-out, to within a few percent.
            "sure", or "cp", is RSS + sigma^2 (2 df - n). "aic" and "bic" are the deviance plus 2 df or log(n) df,
            with RSS / sigma^2 as the squared loss's deviance. "gcv" is the mean deviance over (1 - df / n)^2.
        lams: the values to try, or the length of `problem.grid()`. That grid, which is the default, is continued
            at the same spacing until the curve has turned or the fit has saturated.
        sigma: the noise level for SURE, AIC and BIC. By default it is estimated by least squares.
        cv: a number of shuffled folds, a fold id for each row, a scikit-learn splitter, or a list of (train, test)
            rows. The default is 5 folds, or with at most 10 `groups`, one for each. Centring and scaling happen
            inside each fold. With X=None, a held-out point is filled in from its neighbours by the penalty.
        groups: a label for each row. Rows with one label are held out together.
        score: in place of the deviance, a scikit-learn scorer or its name, such as "roc_auc", or "concordance".
            It may also be a function `score(y, predicted_mean)`, for which lower must be better.
        ridge_ratio: as in `path`, or a list of them to search.
        penalties: a dict of named sets to search in place of K. Each may also be a function of p. Every candidate
            has its own grid and the same folds. The winner is `tuned.penalty`, and `tuned.summary()` lists them all.

    >>> import polarfit as pf
    >>> X = np.random.default_rng(0).normal(size=(50, 6))
    >>> tuned = tune(pf.Problem(X[:, :5], 3 * X[:, 0] + X[:, 5], pf.lasso(5)), rng=0)
    >>> (tuned.fit_1se.coef != 0).tolist()
    [True, False, False, False, False]
    """
    require_problem(problem)
    if (criterion := str(criterion).lower()) not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, not {criterion!r}")
    scoring = read_score(score, problem.loss)
    if criterion != "cv" and any(option is not None for option in (cv, groups, score)):
        raise ValueError(f'cv, groups and score apply to criterion="cv" only, not {criterion!r}')
    check_criterion(problem, criterion)
    ratios = dict.fromkeys(as_weights(np.atleast_1d(as_array(ridge_ratio, "ridge_ratio")), "ridge_ratio").tolist())
    problems = _with_penalties(problem, penalties)
    in_search = len(problems) * len(ratios) > 1
    if len(problems) > 1 or any(ratios):
        problems = {name: marked(own, "K or the ridge was tuned on this y") for name, own in problems.items()}
    folds = make_folds(problem, cv, groups, rng) if criterion == "cv" else None
    judge = Judge(criterion, noise_variance(problem, criterion, sigma), folds, scoring, n_jobs)
    found = {
        (name, ratio): replace(_tune_one(own, ratio, lams, judge, in_search), penalty=name, ridge_ratio=ratio)
        for name, own in problems.items()
        for ratio in ratios
    }
    best = min(found.values(), key=lambda tuned: np.nanmin(judge.sign * tuned.curve))
    return replace(best, candidates=found) if in_search else best
