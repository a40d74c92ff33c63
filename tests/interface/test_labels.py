import io
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import polarfit as pf

rng = np.random.default_rng(0)
NASTY = r"<b>$\x{_1$"
X = pd.DataFrame(rng.normal(size=(30, 4)), index=rng.permutation(30) + 100, columns=["d", NASTY, "a", "c"])
y = X @ [2, -3, 0, 0.5] + rng.normal(size=30)
PROBLEM = pf.Problem(X, y, pf.lasso(4), intercept=True)
WEIGHTS = pd.Series([0.0, 1, 2, 3], ["a", "c", "d", NASTY])


def test_labels_come_out():
    fit = PROBLEM.solve(3)
    for labels in (fit.coef.index, fit.dual.index, PROBLEM.path().coefs.columns, PROBLEM.exact_path().coefs.columns):
        assert labels.equals(X.columns)
    for table in (pf.covariance_test(PROBLEM), pf.spacing_test(PROBLEM, 1), PROBLEM.exact_path().to_frame()):
        assert table.variable[0] == NASTY
    assert pf.graphical_lasso(X.cov(), 0.1).precision.columns.equals(X.columns)
    assert pf.Problem(X, np.array(list("xyz") * 10), pf.lasso(4), "multinomial").solve(1).coef.columns.tolist() == list(
        "xyz"
    )


@pytest.mark.parametrize(
    ("by_name", "by_position"),
    [
        (pf.lasso(4, WEIGHTS), pf.lasso(4, [2, 3, 0, 1])),
        (pf.lasso(4, {"c": 9}), pf.lasso(4, [1, 1, 1, 9])),
        (pf.adaptive_lasso(WEIGHTS), pf.adaptive_lasso([2, 3, 0, 1])),
        (pf.group_lasso([["a", "d"], ["c", NASTY]], [1, 5]), pf.group_lasso([[2, 0], [3, 1]], [1, 5])),
        (pf.group_lasso(WEIGHTS.map({0: "u", 1: "u", 2: "v", 3: "u"})), pf.group_lasso([[0], [1, 2, 3]])),
        (
            pf.lasso(4) + 2 * pf.latent_group_lasso({"g": ["c", "d"]}, {"g": 3}, dim=4),
            pf.lasso(4) + 6 * pf.Ball(2).on([0, 3], 4),
        ),
        (pf.product(pf.lasso(2, WEIGHTS[:1:-1]), pf.Ball(2)), pf.product(pf.lasso(2, [2, 3]), pf.Ball(2))),
    ],
)
def test_groups_and_weights_by_name(by_name, by_position):
    expected = PROBLEM.replace(K=by_position).solve(4).coef
    for problem in (pf.Problem(X, y, pickle.loads(pickle.dumps(by_name)), intercept=True), PROBLEM.replace(K=by_name)):
        np.testing.assert_allclose(problem.solve(4).coef, expected, atol=1e-12)


def test_other_containers_give_the_same_fit():
    whole = (10 * X).round()
    expected = pf.Problem(whole, y, pf.lasso(4)).solve(3).coef
    for data, response in [
        (whole.astype("Int64"), y.astype("Float64")),
        (whole.astype(object), y.to_frame()),
        (whole.astype(pd.SparseDtype(float, 0)), y.tolist()),
    ]:
        pd.testing.assert_series_equal(pf.Problem(data, response, pf.lasso(4)).solve(3).coef, expected, rtol=1e-12)
    np.testing.assert_array_equal(PROBLEM.solve(3).predict(X.iloc[:, ::-1]), PROBLEM.solve(3).predict(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.Problem(X, y.sort_index(), pf.lasso(4)), "different indexes"),
        (lambda: PROBLEM.replace(sample_weight=pd.Series(np.ones(30))), "different indexes"),
        (lambda: pf.tune(PROBLEM, groups=pd.Series(np.arange(30) % 3)), "different indexes"),
        (lambda: pf.PenalizedRegressor().fit(X, y.sort_index()), "different indexes"),
        (lambda: pf.Problem(X.assign(a="text"), y, pf.lasso(4)), "column 'a'"),
        (lambda: pf.Problem(X.astype({"c": "category"}), y, pf.lasso(4)), "column 'c'"),
        (
            lambda: pf.Problem(X.astype("Float64").assign(c=lambda t: t.c.mask(t.c > 1)), y, pf.lasso(4)),
            "column 'c'.*missing",
        ),
        (lambda: PROBLEM.solve(1).predict(X.rename(columns={"a": "z"})), r"missing \['a'\]"),
        (lambda: pf.Problem(X, y, pf.group_lasso([["a", "z"]], dim=4)), "no column named 'z'"),
        (lambda: pf.Problem(X.to_numpy(), y, pf.group_lasso([list(X)])), "DataFrame"),
    ],
)
def test_nothing_is_paired_silently(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_results_print_briefly_pickle_and_escape_their_labels():
    fit = PROBLEM.solve(3, "proximal", record=True)
    for result in [
        *(
            fit,
            fit.history,
            PROBLEM.path(),
            PROBLEM.exact_path(),
            pf.check_kkt(PROBLEM, 3, np.ones(4)),
            pf.tune(PROBLEM, "gcv"),
        ),
        *(pf.stability_selection(PROBLEM, subsamples=3), pf.kac_rice_test(PROBLEM, 1), pf.gaussian_width(pf.Ball(2))),
        *(pf.graphical_lasso(X.cov(), 0.01), pf.complete_matrix(X.head(3), 1), pf.hierarchical_lasso(X, y, 3)),
        *(pf.sparse_pca(X, 1.2), pf.dantzig_selector(X, y, 3), pf.error_bound(X, pf.lasso(4), np.ones(4), 1)),
    ]:
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert len(repr(result)) < 900
        assert "<table" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_pictures_draw_a_label_that_is_not_valid_mathtext():
    fit = PROBLEM.solve(3)
    for ax in (
        pf.plot_path(PROBLEM.exact_path()),
        pf.plot_kkt(pf.check_kkt(PROBLEM, 3, 0.9 * fit.coef)),
        pf.plot_intervals(pf.selective_intervals(fit, 1)),
        pf.plot_constraint(pf.Problem(X.iloc[:, :2], y, pf.lasso(2)).solve(30)),
    ):
        ax.figure.savefig(io.BytesIO())
        assert any("<b>" in text.get_text() for text in ax.findobj(Text))


@pytest.mark.parametrize(
    ("K", "area"), [(pf.lasso(2) + pf.Ball(2), 12 + np.pi), (pf.lasso(2).polar(), 2), (pf.Orthant(2), 4.4**2)]
)
def test_a_drawn_set_has_the_right_area(K, area):
    u, v = pf.plot_set(K, limit=4).lines[0].get_data()
    assert abs(u[:-1] @ v[1:] - u[1:] @ v[:-1]) / 2 == pytest.approx(area, rel=1e-3)


def test_pictures_use_the_axes_that_they_are_given():
    ax = pf.plot_qq([1, 2], stats.expon())
    assert pf.plot_duality(pf.Problem(None, [3, 1], pf.Ball(2)).solve(1), ax) is ax
    with pytest.raises(ValueError, match="3d"):
        pf.plot_set(pf.Ball(3), ax)
