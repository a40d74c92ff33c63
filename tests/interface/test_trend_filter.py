import pickle
from decimal import Decimal, localcontext

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import solved
from sklearn.model_selection import GridSearchCV

from polarfit import ConvergenceError
from polarfit.estimators import TrendFilter
from polarfit.problems.models import splines

rng = np.random.default_rng(0)
x = rng.choice(np.cumsum(rng.integers(1, 4, 50)), 120).astype(float)
truth = np.sin(x / 12)
y = truth + 0.2 * rng.normal(size=120)


@pytest.mark.parametrize("order", range(4))
def test_against_a_hand_written_model(order):
    weights, (positions, place) = 1 + np.arange(120) % 3, np.unique(x, return_inverse=True)
    f = cp.Variable(len(positions))
    derivative = f
    for k in range(1, order + 1):
        derivative = cp.multiply(k / (positions[k:] - positions[:-k]), cp.diff(derivative))
    solved(cp.Minimize(0.5 * weights @ cp.square(y - f[place]) / weights.sum() + 0.01 * cp.norm1(cp.diff(derivative))))
    model = TrendFilter(order, 0.01).fit(x[:, None], y, weights)
    np.testing.assert_allclose(model.predict(x[:, None]), f.value[place], atol=1e-5)
    new, polynomial = np.array([-20, 7.3, 50.1, 130]), np.polynomial.Polynomial([3, 1, -0.1, 0.001][: order + 1])
    np.testing.assert_allclose(TrendFilter(order).fit(x, polynomial(x)).predict(new), polynomial(new), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("order", range(3))
def test_it_tunes_itself_whatever_the_order_of_the_rows(order):
    model = TrendFilter(order).fit(x, y)
    assert np.mean((model.predict(x) - truth) ** 2) < 0.35 * 0.2**2
    np.testing.assert_array_equal(TrendFilter(order).fit(x[::-1], y[::-1]).predict(x), model.predict(x))
    np.testing.assert_allclose(TrendFilter(order, model.alpha_).fit(x, y).predict(x), model.predict(x), atol=1e-9)


def test_a_quick_wave_beside_a_large_slow_one_is_found():
    t = np.linspace(0, 1, 1000)
    signal = 100 * np.abs(t - 0.5) + 0.3 * np.sin(200 * t)
    noisy = signal + 0.1 * np.random.default_rng(0).normal(size=1000)
    assert np.mean((TrendFilter().fit(t, noisy).predict(t) - signal) ** 2) < 0.1**2 / 2


def test_dates_count_in_days():
    expected = TrendFilter(alpha=0.1).fit(x, y).predict(x)
    dates = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(x, "D"))
    forms = [dates, dates.to_frame(), dates.to_numpy()[:, None], dates.dt.date.tolist(), dates.dt.to_period("D")]
    for form in [*forms, dates.dt.tz_localize("UTC"), dates - dates[0], pl.from_pandas(dates), pd.Index(dates)]:
        model = pickle.loads(pickle.dumps(TrendFilter(alpha=0.1).fit(form, y)))
        np.testing.assert_allclose(model.predict(form), expected, atol=1e-12)
    for wrong in (x, dates.astype(str), dates.dt.tz_localize("UTC")):
        with pytest.raises(TypeError, match="X h"):
            model.predict(wrong)


def test_times_keep_their_zone_in_polars():
    times = pd.Series(pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(x, "D"))
    model = TrendFilter(alpha=0.1).fit(pl.from_pandas(times), y)
    np.testing.assert_array_equal(model.predict(times), TrendFilter(alpha=0.1).fit(times, y).predict(times))
    with pytest.raises(TypeError, match="unlike the fitted times"):
        model.predict(times.dt.tz_localize(None))


@pytest.mark.slow
def test_many_random_positions_are_tuned_without_a_general_solver(monkeypatch):
    monkeypatch.setattr("polarfit.penalties.solver.solve.newton", lambda *_, **__: pytest.fail("Newton's method ran"))
    rng = np.random.default_rng(0)
    t = rng.random(100_000)
    model = TrendFilter().fit(t, np.sin(12 * t**2) + 0.3 * rng.normal(size=len(t)))
    assert np.mean((model.predict(t) - np.sin(12 * t**2)) ** 2) < 1e-4


def test_gaps_and_refusals():
    seen = np.arange(120) % 7 > 0
    gappy = np.where(seen, y, np.nan)
    expected = TrendFilter(alpha=0.1).fit(x[seen], y[seen]).predict(x)
    np.testing.assert_array_equal(TrendFilter(alpha=0.1).fit(x, gappy, seen).predict(x), expected)
    for X, response, message in [
        (x, gappy, "weight 0"),
        (gappy, y, "missing"),
        (np.c_[x, x], y, "one nonempty column"),
        (x[:3], y[:3], "at least 5 points"),
        (x, y[1:], "120 rows"),
        (pd.Series(x), pd.Series(y)[::-1], "different indexes"),
    ]:
        with pytest.raises(ValueError, match=message):
            TrendFilter().fit(X, response)
    assert GridSearchCV(TrendFilter(), {"alpha": [0.01, 99]}).fit(x[:, None], y).best_params_ == {"alpha": 0.01}


def test_a_cubic_on_many_random_positions():
    """Their gaps go down to 1e-7. The residual must be orthogonal to cubics, and pull no harder than lam on a knot."""
    rng = np.random.default_rng(0)
    t = np.sort(rng.random(1500))
    noisy = np.sin(12 * t**2) + 0.3 * rng.normal(size=1500)
    residual = noisy - TrendFilter(3, 1e-4 / 1500).fit(t, noisy).predict(t)
    hinges = np.prod([t[:, None] - t[k : k - 4] for k in (1, 2, 3)], axis=0) / 6 * (t[:, None] > t[3:-1])
    np.testing.assert_allclose(residual @ np.vander(t, 4), 0, atol=1e-9)
    assert np.abs(residual @ hinges).max() == pytest.approx(1e-4, rel=1e-6)


def wave(n):
    rng = np.random.default_rng(n)
    t = np.sort(rng.random(n))
    return t, np.sin(12 * t**2) + 0.3 * rng.normal(size=n)


def test_the_knots_of_an_ill_conditioned_cubic_are_optimal_in_60_digits():
    t, noisy = wave(300)
    search = splines.KnotSearch(t, noisy, np.ones(300), 3)
    lam = 1e-5 * search.lambda_max()
    fit, spline = search.solve(lam)
    with localcontext(prec=60):
        s, target, signs = (np.array([Decimal(v) for v in part]) for part in (t, noisy, np.sign(spline.jumps)))
        hinges = np.prod([s[:, None] - s[k : k - 4] for k in (1, 2, 3)], axis=0) / 6 * (t[:, None] > t[3:-1])
        basis = np.column_stack([*(s**k for k in range(4)), hinges[:, search.knots]])
        system = np.column_stack([basis.T @ basis, basis.T @ target - Decimal(lam) * np.r_[[0] * 4, signs]])
        for k in range(len(system)):  # Gauss-Jordan elimination
            row = system[k] / system[k, k]
            system -= np.outer(system[:, k], row)
            system[k] = row
        residual, jumps = target - basis @ system[:, -1], system[4:, -1]
        assert (jumps * signs > 0).all() and len(jumps) > 20
        assert float(np.abs(residual @ hinges).max()) <= lam * (1 + 1e-10)
        optimum = float(residual @ residual / 2 + Decimal(lam) * (jumps @ signs))
    assert fit.certificate.ok and fit.objective == pytest.approx(optimum, rel=1e-10)
    np.testing.assert_allclose(noisy - spline.at(t), residual.astype(float), atol=1e-7)


def test_a_search_that_misses_a_knot_is_refused(monkeypatch):
    t, noisy = wave(1500)
    search = splines.KnotSearch(t, noisy, np.ones(1500), 3)
    monkeypatch.setattr(splines, "_ON_BOUND", 0.01)
    with pytest.raises(ConvergenceError, match="to be certified"):
        search.solve(1e-3 * search.lambda_max())
