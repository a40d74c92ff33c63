"""Every public call that takes data, under changes of the data that must not change its answer."""

from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

import polarfit as pf

N, NAMES = 36, list("abcdef")
SLOPES = NAMES[1:]


@dataclass
class Data:
    """Column "a" is unpenalized. X and y are the first data times `x_unit` and `y_unit`."""

    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None = None
    x_unit: float = 1.0
    y_unit: float = 1.0

    @property
    def lam_unit(self):
        return self.x_unit * self.y_unit

    @property
    def lam(self):
        return 6 * self.lam_unit

    def problem(self, K=None, loss="squared", y=None, intercept=True):
        K = K or pf.lasso(6, {"a": 0})
        return pf.Problem(self.X, self.y if y is None else y, K, loss, intercept, sample_weight=self.weights)

    def fit(self, K=None):
        return self.problem(K).solve(self.lam)

    def slopes(self, coef):
        return pd.Series(np.ravel(coef), self.X.columns)[SLOPES] * self.x_unit / self.y_unit

    def by_row(self, values):
        return pd.Series(values, self.X.index)[range(N)]

    def folds(self):
        fold = self.X.index % 3
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]


rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, 6)).round(3), columns=NAMES)
FIRST = Data(X, X.b - 0.6 * X.c + 0.3 * X.d + rng.normal(size=N))
CLASSES, COUNTS = pd.Series(rng.random(N + 1) < 0.5), pd.Series(rng.poisson(3, N + 1))
ROWS = rng.permutation(N)
CHANGES = {
    "units": replace(FIRST, X=3e-7 * X, y=7e5 * FIRST.y, x_unit=3e-7, y_unit=7e5),
    "level": replace(FIRST, y=FIRST.y + 1e6 * X.a - 3e6),
    "permutation": replace(FIRST, X=X.iloc[ROWS, [3, 0, 5, 1, 4, 2]], y=FIRST.y.iloc[ROWS]),
    "huge entry": Data(
        X.reindex(range(N + 1), fill_value=1.0).assign(c=lambda table: table.c.where(table.index < N, 99999999999)),
        FIRST.y.reindex(range(N + 1), fill_value=-9.9e15),
        pd.Series(np.arange(N + 1) < N, dtype=float),
    ),
}
GROUPS = pf.group_lasso([["b", "c"], ["d", "e", "f"]], dim=6)
FUSED = pf.generalized_lasso(pd.DataFrame(np.diff(np.eye(6), axis=0)[1:], columns=NAMES))
SIGNS = pf.sign_constraints(dict(zip(NAMES, [0, 1, -1, 1, 0, 0])))


def estimator(model, d, y=None):
    return model.fit(d.X, d.y if y is None else y[d.X.index], sample_weight=d.weights)


def verdicts(d):
    coef = d.fit().coef
    return [pf.check_kkt(d.problem(), d.lam, coef * np.where(coef.index == "c", c, 1)).ok for c in (1, 1.01, 0)]


def glm(d, loss, y):
    return d.slopes(d.problem(loss=loss, y=y[d.X.index]).solve(d.x_unit).coef) * d.y_unit


def tuned(d, criterion):
    options = {"cv": d.folds()} if criterion == "cv" else {}
    return pf.tune(d.problem(), criterion, lams=d.lam * np.geomspace(5, 0.1, 6), **options).curve / d.y_unit**2


def reloaded(fit):
    with TemporaryDirectory() as folder:
        fit.save(f"{folder}/model.json")
        return pf.load(f"{folder}/model.json")


def signal(d):
    return d.y[range(N)].to_numpy() - (1e6 * X.a.to_numpy() if d is CHANGES["level"] else 0)


SURVIVAL = pd.DataFrame({"time": COUNTS + 1.0, "status": np.arange(N + 1) % 4 > 0})
PENALTY = pf.lasso(6, {"a": 0})
ALL = set(CHANGES)
SAME_ROWS, NO_WEIGHTS = {"units", "level"}, ALL - {"huge entry"}
CALLS = {
    "Problem": lambda d: [d.slopes(d.fit(K).coef) for K in (None, GROUPS, FUSED, SIGNS)],
    "Problem, by CVXPY": lambda d: [d.slopes(d.problem(FUSED).solve(d.lam, way).coef) for way in ("cvxpy", "dual")],
    "Problem, other losses": lambda d: [glm(d, "logistic", CLASSES), glm(d, "poisson", COUNTS)],
    "Problem, lambda_max": lambda d: [d.problem(K).lambda_max() / d.lam_unit for K in (None, GROUPS, FUSED)],
    "Problem, bound": lambda d: d.slopes(d.problem().solve_bound(d.y_unit / d.x_unit).coef),
    "Path": lambda d: [d.slopes(fit.coef) for fit in d.problem(GROUPS).path(d.problem(GROUPS).grid(4))],
    "ExactPath": lambda d: [d.problem(K).exact_path().knots[:3] / d.lam_unit for K in (None, FUSED)],
    "Fit": lambda d: d.by_row(d.fit().residual) / d.y_unit,
    "Problem, dual_value": lambda d: [
        d.problem(K).dual_value(d.fit(K).residual, d.lam) / d.y_unit**2 for K in (None, GROUPS, FUSED)
    ],
    "check_kkt": verdicts,
    "degrees_of_freedom": lambda d: [pf.degrees_of_freedom(d.fit(K)) for K in (None, GROUPS, FUSED)],
    "degrees_of_freedom_parts": lambda d: pf.degrees_of_freedom_parts(d.fit(GROUPS)),
    "leverages": lambda d: d.by_row(pf.leverages(d.fit(GROUPS))),
    "jacobian": (lambda d: d.by_row(pf.jacobian(d.fit(GROUPS)) @ (d.X.index == 0)), NO_WEIGHTS),
    "huber": lambda d: d.slopes(d.problem(loss=pf.huber(d.y_unit)).solve(d.lam).coef),
    "quantile": lambda d: d.slopes(d.problem(loss=pf.quantile(0.3)).solve(1.9 * d.x_unit).coef),
    "support_loss": lambda d: d.slopes(
        d.problem(loss=pf.support_loss(pf.Box(np.full(len(d.y), -0.7), 0.3))).solve(1.9 * d.x_unit).coef
    ),
    "custom_loss": lambda d: d.slopes(d.problem(loss=pf.custom_loss(lambda eta, y: (y - eta) ** 2)).solve(d.lam).coef),
    "bounds": lambda d: d.slopes(
        d.problem().replace(constraints=pf.bounds({"c": 0}, {"b": 0.2 * d.y_unit / d.x_unit})).solve(d.lam).coef
    ),
    "cox": lambda d: (
        d.slopes(d.problem(loss=pf.cox("efron"), y=SURVIVAL.loc[d.X.index], intercept=False).solve(d.x_unit).coef)
        * d.y_unit
    ),
    "sure": lambda d: pf.sure(d.fit(), d.y_unit) / d.y_unit**2,
    "estimate_sigma": lambda d: [pf.estimate_sigma(source) / d.y_unit for source in (d.problem(), d.fit())],
    "randomized_divergence": (lambda d: round(pf.randomized_divergence(d.fit(), 3, rng=0).value, 2), SAME_ROWS),
    "simulated_degrees_of_freedom": (
        lambda d: pf.simulated_degrees_of_freedom(d.problem(), d.lam, d.y_unit, draws=3, rng=0).value,
        SAME_ROWS,
    ),
    "tune": lambda d: [tuned(d, criterion) for criterion in ("cv", "loo", "sure", "gcv")],
    "tune_graphical_lasso": (
        lambda d: (
            pf.tune_graphical_lasso(d.X, d.x_unit**2 * np.array([0.3, 0.1]), cv=d.folds()).curve - 12 * np.log(d.x_unit)
        ),
        NO_WEIGHTS,
    ),
    "tune_completion": (
        lambda d: pf.tune_completion(d.X[:12], [2 * d.x_unit], cv=4, rng=0).curve / d.x_unit**2,
        SAME_ROWS,
    ),
    "concordance": lambda d: pf.concordance(SURVIVAL.loc[d.X.index], d.X.b, sample_weight=d.weights),
    "load": lambda d: d.slopes(reloaded(d.fit(GROUPS)).coef),
    "covariance_test": lambda d: pf.covariance_test(d.problem()).statistic,
    "spacing_test": lambda d: pf.spacing_test(d.problem(), d.y_unit).p_value,
    "forward_stepwise": lambda d: pf.forward_stepwise(d.problem(), d.y_unit).statistic,
    "kac_rice_test": lambda d: [pf.kac_rice_test(d.problem(K), 3 * d.y_unit).p_value for K in (None, GROUPS, FUSED)],
    "cone_test": lambda d: pf.cone_test(d.problem(SIGNS), d.y_unit, rng=0, precision=0.1).statistic,
    "positive_test": (
        lambda d: pf.positive_test(d.X[SLOPES].iloc[np.argsort(d.X.index)], signal(d), intercept=True).statistic,
        NO_WEIGHTS,
    ),
    "ordered_test": (lambda d: pf.ordered_test(signal(d), np.argsort(np.argsort(X.b)) // 9).p_value, NO_WEIGHTS),
    "selective_intervals": lambda d: (
        pf.selective_intervals(d.fit(), d.y_unit).set_index("variable").loc[["b", "c"], ["lower", "upper"]]
        * (d.x_unit / d.y_unit)
    ),
    "selective_group_tests": lambda d: sorted(
        row.p_value for row in pf.selective_group_tests(d.fit(GROUPS), 3 * d.y_unit).itertuples() if row.df > 1
    ),
    "fission_intervals": (
        lambda d: (
            pf.fission_intervals(d.problem(), d.y_unit, lambda noisy: noisy.solve(d.lam), rng=0).lower[1:]
            * (d.x_unit / d.y_unit)
        ),
        SAME_ROWS,
    ),
    "relaxed_fit": lambda d: d.slopes(pf.relaxed_fit(d.fit(FUSED)).coef),
    "multi_split": (lambda d: pf.multi_split(d.problem(), d.lam, 4, rng=0).p_value[1:], ALL - {"permutation"}),
    "stability_selection": (
        lambda d: pf.stability_selection(d.problem(), subsamples=6, rng=0).frequencies[SLOPES],
        ALL - {"permutation"},
    ),
    "theoretical_lambda": (
        lambda d: pf.theoretical_lambda(d.problem(), d.y_unit, rng=0, precision=0.05).value / d.lam_unit,
        SAME_ROWS,
    ),
    "error_bound": (
        lambda d: pf.error_bound(d.X, pf.lasso(6), np.eye(6)[1], d.y_unit, rng=0)["error"] * d.x_unit / d.y_unit,
        {"units"},
    ),
    "PenalizedRegressor": lambda d: d.slopes(estimator(pf.PenalizedRegressor(PENALTY, d.lam / N), d).coef_),
    "PenalizedRegressorCV": lambda d: d.slopes(estimator(pf.PenalizedRegressorCV(PENALTY, 8, cv=d.folds()), d).coef_),
    "PenalizedClassifier": lambda d: (
        d.slopes(estimator(pf.PenalizedClassifier(PENALTY, d.x_unit / N), d, CLASSES).coef_) * d.y_unit
    ),
    "PenalizedClassifierCV": lambda d: (
        estimator(pf.PenalizedClassifierCV(PENALTY, 4, cv=d.folds()), d, CLASSES).alpha_ / d.x_unit
    ),
    "dantzig_selector": (
        lambda d: d.slopes(pf.dantzig_selector(d.X, d.y + 3e6 * (d is CHANGES["level"]), d.lam, PENALTY).coef),
        NO_WEIGHTS,
    ),
    "basis_pursuit": (
        lambda d: d.slopes(pf.basis_pursuit(d.X, d.y + 3e6 * (d is CHANGES["level"]), PENALTY, 8 * d.y_unit).coef),
        NO_WEIGHTS,
    ),
    "hierarchical_lasso": (
        lambda d: pf.hierarchical_lasso(d.X[["b", "c", "d"]].sort_index(), signal(d), 3).main_effects,
        {"level", "permutation"},
    ),
    "graphical_lasso": (
        lambda d: pf.graphical_lasso(d.X, 0.1 * d.x_unit**2, from_data=True).precision.loc[NAMES, NAMES] * d.x_unit**2,
        NO_WEIGHTS,
    ),
    "complete_matrix": (
        lambda d: pf.complete_matrix(d.X.mask(d.x_unit < d.X), 2 * d.x_unit).matrix.loc[range(N), NAMES] / d.x_unit,
        NO_WEIGHTS,
    ),
    "penalized_matrix_decomposition": (lambda d: pf.penalized_matrix_decomposition(d.X, 4, 1.5).v[NAMES], NO_WEIGHTS),
    "sparse_pca": (lambda d: pf.sparse_pca(d.X, 1.5).v[NAMES], NO_WEIGHTS),
    "sparse_cca": (lambda d: pf.sparse_cca(d.X.sort_index(), signal(d)[:, None], 1.2, 1).u[NAMES], NO_WEIGHTS),
}
# These build or measure a set, take no data of the user's, or draw a result.
WITHOUT_DATA = (
    "penalties",
    "geometry.bodies",
    "geometry.cones",
    "geometry.maxima",
    "geometry.tubes",
    "geometry.nearest",
    "plots",
    "checks",
)
CASES = [(name, change) for name, row in CALLS.items() for change in sorted(row[1] if isinstance(row, tuple) else ALL)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "change"), CASES)
def test_the_answer_does_not_change(name, change):
    call = CALLS[name][0] if isinstance(CALLS[name], tuple) else CALLS[name]
    expected, found = (np.asarray(call(data), dtype=float) for data in (FIRST, CHANGES[change]))
    # A level of 3e6 rounds y to 5e-10.
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-8)
    np.testing.assert_array_equal(found == 0, expected == 0)


def test_the_table_has_every_call():
    calls = {name: getattr(pf, name) for name in pf.__all__ if name.islower() or name.startswith("Penalized")}
    with_data = {name for name, call in calls.items() if not any(part in call.__module__ for part in WITHOUT_DATA)}
    assert with_data - CALLS.keys() == {"chi_bar_squared", "forward_stop"}
