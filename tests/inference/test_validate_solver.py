import shutil
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import polarfit as pf
from polarfit.inference.checks.battery import battery

pytestmark = pytest.mark.filterwarnings("ignore")


def exact(X, y, lam, **options):
    return np.array(pf.Problem(X, y, pf.lasso(X.shape[1]), **options).solve(lam).coef)


def soft(v, t):
    return np.sign(v) * np.maximum(np.abs(v) - t, 0)


def descent(X, y, lam, sweeps=300, norms=None, columns=None, stop=0.0):
    """Coordinate descent with knobs for planting faults."""
    G, pull, b = X.T @ X, X.T @ y, np.zeros(X.shape[1])
    norms = np.diag(G) + (np.diag(G) == 0) if norms is None else norms
    for _ in range(sweeps):
        before = b.copy()
        for j in columns or range(len(b)):
            b[j] = soft(pull[j] - G[j] @ b + G[j, j] * b[j], lam) / norms[j]
        if np.abs(b - before).max() <= stop:
            break
    return b


def screened_once(X, y, lam):
    weights = np.where(np.abs(X.T @ y) >= lam, 1, np.inf)
    return pf.Problem(X, y, pf.lasso(X.shape[1], weights)).solve(lam).coef


BUGS = {
    "mean loss": lambda X, y, lam: exact(X, y, lam * len(y)),
    "no half": lambda X, y, lam: exact(X, y, lam / 2),
    "lam off by 1%": lambda X, y, lam: exact(X, y, 1.01 * lam),
    "hidden intercept": lambda X, y, lam: exact(X, y, lam, intercept=True),
    "hidden standardization": lambda X, y, lam: exact(X, y, lam, standardize=True),
    "hidden ridge": lambda X, y, lam: exact(X, y, lam, ridge=1e-4),
    "fixed cutoff": lambda X, y, lam: np.where(np.abs(b := exact(X, y, lam)) > 1e-5, b, 0),
    "strong rule never checked": screened_once,
    "too few sweeps": lambda X, y, lam: descent(X, y, lam, sweeps=10),
    "absolute stopping rule": lambda X, y, lam: descent(X, y, lam, stop=1e-4),
    "assumes unit variance": lambda X, y, lam: descent(X, y, lam, 20, norms=np.full(X.shape[1], len(y))),
    "skips the last column": lambda X, y, lam: np.append(exact(X[:, :-1], y, lam), 0),
    "divides by a zero norm": lambda X, y, lam: exact(X, y, lam) * np.diag(X.T @ X) / np.diag(X.T @ X),
    "lambda_max without abs": lambda X, y, lam: exact(X, y, lam) * (lam < (X.T @ y).max()),
    "divides by lam": lambda X, y, lam: exact(X, y, lam) + 0 / lam,
    "inverts the Gram matrix": lambda X, y, lam: exact(X, y, lam) + 0 * np.linalg.inv(X.T @ X)[0],
    "wrong shape": lambda X, y, lam: exact(X, y, lam)[:-1],
    "returns nothing": lambda X, y, lam: None,
}


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught_and_reproduced(bug, capsys):
    report = pf.validate_solver(BUGS[bug], pf.lasso)
    assert not report.ok
    with pytest.raises(AssertionError, match="FAILED"):
        report.assert_ok()
    assert report.shrunken.problem.X.size <= 150
    try:
        exec(report.reproduction, {"solver": BUGS[bug], "penalty": pf.lasso})
    except (ArithmeticError, ValueError, np.linalg.LinAlgError):
        assert report.table.gap.isna().any()
    else:
        assert "FAILED" in capsys.readouterr().out


def scikit_learn(X, y, lam, intercept=False):
    model = Lasso(lam / len(y), fit_intercept=intercept, tol=1e-13, max_iter=100_000, copy_X=False).fit(X, y)
    return model.coef_, model.intercept_


def by_cvxpy(penalty, loss="squared"):
    def solver(X, y, lam):
        b = cp.Variable(X.shape[1])
        fit = 0.5 * cp.sum_squares(y - X @ b) if loss == "squared" else cp.sum(cp.logistic(X @ b)) - y @ X @ b
        cp.Problem(cp.Minimize(fit + lam * penalty(X.shape[1]).support(b))).solve(
            "CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12
        )
        return b.value

    return solver


def groups(p):
    return pf.group_lasso(np.arange(p) // 3)


def positive_fused(p):
    return pf.fused_lasso(p) + pf.nonnegative(p)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "penalty", "options"),
    [
        (scikit_learn, pf.lasso, {}),
        (lambda X, y, lam: scikit_learn(X, y, lam, True), pf.lasso, {"intercept": True}),
        (by_cvxpy(pf.lasso), pf.lasso, {}),
        (by_cvxpy(groups), groups, {}),
        (by_cvxpy(positive_fused), positive_fused, {}),
        (by_cvxpy(pf.lasso, "logistic"), pf.lasso, {"loss": "logistic"}),
    ],
)
def test_no_false_alarm(solver, penalty, options):
    pf.validate_solver(solver, penalty, **options).assert_ok()


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "multinomial", "cox"])
def test_battery_for_every_loss(loss):
    cases = battery(groups, loss, loss != "cox", (12, 60), 0)
    assert len(cases) > 30
    for case in (case for case in cases if case.name.startswith("planted")):
        np.testing.assert_allclose(case.exact.problem.solve(case.exact.lam, "cvxpy").coef, case.exact.coef, atol=1e-10)
    assert loss == "multinomial" or any(case.name.startswith("planted") for case in cases)


def test_battery_on_disk(tmp_path):
    cases = pf.write_battery(tmp_path, pf.lasso)
    for number, case in enumerate(cases.itertuples()):
        X, y = (np.loadtxt(tmp_path / f"{case.case}_{part}.csv", delimiter=",") for part in "Xy")
        separator = ["\n", ",", ";", "\r\n", " ", "\t"][number % 6]
        text = separator.join(map(str, exact(X, y, case.lam)))
        (tmp_path / f"{case.case}_coef.csv").write_text(text, encoding=["utf-8", "utf-8-sig"][number % 2])
    pf.grade_battery(tmp_path, pf.lasso).assert_ok()
    (tmp_path / "tall_0_coef.csv").write_text('"","x"\n"1",0.5\n')
    (tmp_path / "tall_1_coef.csv").unlink()
    notes = pf.grade_battery(tmp_path, pf.lasso).to_frame().query("not ok").note
    assert list(notes.index) == ["tall_0", "tall_1"]
    assert "no header" in notes["tall_0"]
    with pytest.raises(ValueError, match="not empty"):
        pf.write_battery(tmp_path, pf.lasso)


def test_a_stored_battery_of_format_1_still_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data" / "battery_format_1", tmp_path, dirs_exist_ok=True)
    assert pf.grade_battery(tmp_path, pf.lasso).to_frame().ok.to_dict() == {"right": True, "wrong": False}


@pytest.mark.parametrize(
    ("prox", "failing"),
    [
        (lambda v, t: v * max(0, 1 - t / (np.linalg.norm(v) or 1)), []),
        (lambda v, t: v / np.linalg.norm(v) * max(0, np.linalg.norm(v) - t), ["zeros in v", "ties in v"]),
        (lambda v, t: v * max(0, 1 - t / (np.linalg.norm(v) + 1e-12)), ["tiny and huge scales"]),
    ],
)
def test_check_prox(prox, failing):
    failed = set(pf.check_prox(prox, pf.Ball(4)).to_frame().query("not ok").index)
    assert failed <= set(failing)
    assert bool(failed) == bool(failing)
