"""What the pictures draw, read back from their artists."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import polarfit as pf

X2, Y2 = np.array([[1.0, 0.3], [0.2, 1.0]]), np.array([3.0, 1.4])
rng = np.random.default_rng(0)
UNITS = np.array([1e4, 1, 1e-3, 10])
X = pd.DataFrame(rng.normal(size=(60, 4)) * UNITS, columns=list("abcd"))
PROBLEM = pf.Problem(X, X @ ([3, 2, 1, 0] / UNITS) + rng.normal(size=60), pf.lasso(4), intercept=True, standardize=True)
NORMS = np.linalg.norm(X - X.mean(), axis=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(ax, label):
    (line,) = (line for line in ax.lines if line.get_label().startswith(label))
    return line.get_xydata()


@pytest.mark.parametrize(("lam", "K"), [(0, pf.lasso(2)), (0.7, pf.lasso(2)), (0.7, pf.lasso(2) + pf.nonnegative(2))])
def test_with_a_ridge_the_region_holds_it_too(lam, K):
    fit = pf.Problem(X2, Y2, K, ridge=1).solve(lam)
    ax = pf.plot_constraint(fit)
    outline = np.array([b for b in ax.lines[0].get_xydata() if b.any()])
    costs = [lam * np.abs(b).sum() + b @ b / 2 for b in (fit.coef, *outline)]
    np.testing.assert_allclose(costs, costs[0])
    assert len(outline) > 90
    np.testing.assert_allclose(drawn(ax, "unpenalized")[0], np.linalg.solve(X2, Y2))


def test_the_faces_are_named_by_their_active_sets():
    fit = pf.Problem(pd.DataFrame(X2, columns=["a", "b"]), Y2, pf.lasso(2)).solve(1)
    ax = pf.plot_duality(fit)
    labels = {
        text.get_text().replace("\N{MINUS SIGN}", "-"): text
        for text in ax.texts
        if text.get_text()[:1] in "+\N{MINUS SIGN}"
    }
    labels.pop("")
    assert len(labels) == 8
    for name, text in labels.items():
        tight = [f"{'+-'[int(u < 0)]}{column}" for u, column in zip(text.xy @ X2, "ab") if abs(u) > 0.999]
        assert name == ", ".join(tight)
    np.testing.assert_allclose([text.xy for text in ax.texts if not text.get_text()], X2.T)
    first, corner, last = next(line for line in ax.lines if len(line.get_xydata()) == 3).get_xydata()
    assert (first - corner) @ (last - corner) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("lam", [0, 99])
def test_duality_at_the_ends_of_the_path_with_columns_too_long_to_draw(lam):
    ax = pf.plot_duality(pf.Problem(10 * np.vstack([X2, [1, 1]]), [3, 1, 2], pf.lasso(2)).solve(lam))
    assert len(drawn(ax, "columns of $X$, times")) == 1


@pytest.mark.parametrize("axis", ["linear", "log", "l1"])
def test_a_path_is_in_the_units_of_the_penalty(axis):
    path = PROBLEM.exact_path()
    ax = pf.plot_path(path, labels=2, axis=axis)
    assert [text.get_text() for text in ax.texts] == ["a", "b"]
    assert (ax.get_xscale() == "log", ax.xaxis_inverted()) == (axis == "log", axis != "l1")
    coef = path.coefs.iloc[2] * NORMS
    place = coef.abs().sum() if axis == "l1" else path.knots[2]
    curve = ax.lines[-2].get_xydata()
    assert curve[np.argmin(np.abs(curve[:, 0] - place))] == pytest.approx([place, coef.a])


def test_intervals_are_in_the_units_of_the_penalty():
    table = pf.selective_intervals(PROBLEM.solve(3), 1).iloc[::-1].reset_index(drop=True)
    ends = np.array(pf.plot_intervals(table).collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(
        ends, table[["lower", "upper"]] * pd.Series(NORMS, X.columns)[table.variable].values[:, None]
    )


def test_a_tuning_curve_names_its_score_and_the_sizes():
    tuned = pf.tune(PROBLEM, lams=[100, 20, 0.001], score="r2", rng=0)
    ax = pf.plot_tuning(tuned)
    assert ax.get_ylabel().startswith("r2")
    (top,) = ax.child_axes
    assert [int(text.get_text()) for text in top.get_xticklabels()] == [np.count_nonzero(f.coef) for f in tuned.path][
        ::-1
    ]


def test_a_history_is_two_curves():
    fit = PROBLEM.solve(3, "proximal", record=True)
    primal, dual = (line.get_ydata() for line in pf.plot_history(fit).lines)
    assert dual[0] < fit.objective < primal[0]
    assert dual[-1] == pytest.approx(primal[-1], rel=1e-5)


def test_the_ties_of_an_ellipse_lie_between_its_centres_of_curvature():
    ax = pf.plot_projection(lambda t: [2 * np.cos(t), np.sin(t)], span=(0, 2 * np.pi))
    ties = np.vstack(ax.collections[-1].get_segments())
    np.testing.assert_allclose([ties.min(axis=0), ties.max(axis=0)], [[-1.5, 0], [1.5, 0]], atol=1e-3)


def test_a_circle_on_the_sphere_has_ties_at_the_poles():
    ax = pf.plot_projection(lambda t: [np.cos(t), np.sin(t), 1], span=(0, 2 * np.pi), angular=True)
    np.testing.assert_allclose(np.abs(ax.lines[1].get_ydata()), 90, atol=0.05)
    assert "0.785 radians" in ax.get_legend().get_texts()[1].get_text()


@pytest.mark.parametrize(("angular", "radius"), [(False, "0.141"), (True, "0.142")])
def test_the_gap_in_a_ring_sets_its_critical_radius(angular, radius):
    ax = pf.plot_projection(lambda t: [np.cos(t), np.sin(t), 0][: 2 + angular], span=(-3, 3), angular=angular)
    assert radius in ax.get_legend().get_texts()[1].get_text()


def test_a_tube_follows_steiner():
    u, v = drawn(pf.plot_tube(pf.lasso(2), 0.5), "within").T
    assert abs(u[:-1] @ v[1:] - u[1:] @ v[:-1]) / 2 == pytest.approx(4 + 8 * 0.5 + np.pi / 4, rel=1e-3)


def test_what_a_picture_cannot_show_is_refused():
    fit = pf.Problem(X2, Y2, pf.lasso(2), constraints=pf.bounds(0, 1)).solve(1)
    for plot in (pf.plot_constraint, pf.plot_duality):
        with pytest.raises(ValueError, match="constraints"):
            plot(fit)
    with pytest.raises(ValueError, match="dimension 2"):
        pf.plot_euler_characteristic(np.zeros(9), [1, 2, 3])
