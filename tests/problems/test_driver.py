"""The route from a program to a solution: attempts, the working set, and terms beside the penalty."""

import io
import sys
import time

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import polarfit as pf
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.terms import Term
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.problems import progress
from polarfit.problems.engines import driver, table
from polarfit.problems.engines.base import Candidate, Engine
from polarfit.problems.fitting import fits


def data(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X[:, :3] @ [2, -1, 1.5] + rng.normal(size=n)


def test_a_fall_back_is_recorded():
    problem = pf.Problem(*data(40, 8), pf.lasso(8) + pf.trend_filter(8))
    hopeless = Engine("hopeless", bool, lambda task: iter([Candidate(np.zeros(8), np.zeros(14), last=False)]))
    (fit,) = fits(problem, np.array([20.0]), (hopeless, table.CONIC))
    assert fit.attempts[["engine", "outcome"]].values.tolist() == [["hopeless", "fell short"], ["cvxpy", "certified"]]
    assert (fit.attempts.seconds > 0).all()
    np.testing.assert_allclose(fit.coef, problem.solve(20).coef, atol=1e-10)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "K",
    [
        pf.sparse_group_lasso(np.arange(600) // 5),
        pf.slope(np.linspace(2, 1, 600)),
        pf.lasso(600) + pf.Subspace(np.ones((600, 1))),
        pf.lasso(600) + 0.2 * pf.total_variation((20, 30)),
    ],
    ids=["groups", "slope", "zero sum", "grid"],
)
def test_a_sparse_path_reads_few_columns(K, loss):
    X, y = data(60, 600)
    problem = pf.Problem(X, y > 0 if loss == "logistic" else y, K, loss, intercept=True)
    path = problem.path(problem.grid(5, 0.4))
    assert all(fit.attempts["columns"].max() < 300 for fit in path[1:])
    other = problem.solve(path[-1].lam, "cvxpy" if problem.program.prox_plan is None else "proximal")
    np.testing.assert_allclose(path[-1].coef, other.coef, atol=1e-9)


@pytest.mark.parametrize("lam", [0, 3])
def test_a_residual_term_and_a_constraint_do_not_follow_lam(lam):
    X, y = data(30, 5)
    program = pf.Problem(X, y, pf.lasso(5)).program
    pinball = Term(pf.Box(np.full(30, -0.7), 0.3).normal_form, sparse.csr_array(-X), y, follows_lam=False)
    total = Term(pf.Box([-np.inf], np.inf).normal_form, sparse.csr_array(np.ones((1, 5))), -np.ones(1), False)
    program = program.derived(further=(pinball, total))
    (solution,) = driver.solve(program, np.array([float(lam)]), table.engines_for(program, "auto", {}), {})
    b = cp.Variable(5)
    r = y - X @ b
    objective = 0.5 * cp.sum_squares(r) + cp.sum(cp.maximum(0.3 * r, -0.7 * r)) + lam * cp.norm1(b)
    expected = cp.Problem(cp.Minimize(objective), [cp.sum(b) == 1]).solve("CLARABEL")
    assert solution.certificate.objective == pytest.approx(expected, rel=1e-7)
    np.testing.assert_allclose(solution.x, b.value, atol=1e-5)


class Cubes(Factor):
    """An atom that no engine knows: the set abs(u) <= radii, given only through the methods of a factor."""

    polyhedral = True

    def __init__(self, radii):
        self.sizes, self.box = np.ones(len(radii), dtype=int), Intervals(-radii, radii)
        for name in ("project", "face"):
            setattr(self, name, getattr(self.box, name))

    extents = property(lambda self: self.box.upper)
    project = face = None

    def scaled(self, by):
        return Cubes(self.extents * by)

    def restricted(self, live):
        return Cubes(self.extents[live]), live

    def support(self, t):
        return float(self.extents @ np.abs(t))

    def gauges(self, v):
        return np.abs(v) / self.extents

    def epigraph(self, t):
        return self.extents @ cp.abs(t), []

    def constraints(self, v, scale):
        return [cp.abs(v) <= scale * self.extents]


def test_a_new_atom_gets_the_proximal_engine_and_the_working_set():
    X, y = data(60, 600)
    weights = np.linspace(1, 2, 600)
    fit = pf.Problem(X, y, FromLowered(Lowered.of(Cubes(weights)), "cubes")).solve(25)
    assert "fell short" not in set(fit.attempts.outcome) and fit.attempts["columns"].max() < 200
    np.testing.assert_allclose(fit.coef, pf.Problem(X, y, pf.lasso(600, weights)).solve(25).coef, atol=1e-10)


def test_a_slow_solve_shows_its_clock_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def one_item():
        deadline = time.monotonic() + 60
        while screen.getvalue().count("0/1") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        yield "done"

    monkeypatch.setattr(progress, "_DELAY", 0.0)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    assert progress.watched(one_item(), 1, "fits") == ["done"]
    assert screen.getvalue().count("0/1") >= 2


def test_a_set_with_hidden_variables_is_checked_without_X(monkeypatch):
    def ordered(b):
        plus = cp.Variable(b.size)
        return cp.sum(2 * plus - b), [limit for part in (plus, plus - b) for limit in (part >= 0, cp.diff(part) <= 0)]

    monkeypatch.setattr(table, "COSTLY_CONIC", 0)
    problem = pf.Problem(*data(60, 400), pf.from_support(400, ordered), intercept=True)
    for fit in problem.path([30, 15]):
        assert fit.attempts["columns"].max() < 200
        np.testing.assert_allclose(fit.coef, problem.solve(fit.lam, "cvxpy").coef, atol=1e-9)
