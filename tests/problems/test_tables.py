import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_log_loss_score, d2_pinball_score, d2_tweedie_score, r2_score
from test_losses import LOSSES, SETS, make

import polarfit as pf

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(50, 4)), columns=["a", "b_1", "<i>c</i>", "50%"])
y = X @ [1, 1, 0, 0] + 0.3 * rng.normal(size=50) + 2


@pytest.mark.parametrize(
    ("loss", "response", "explained"),
    [
        ("squared", y, r2_score),
        ("logistic", y > 2, d2_log_loss_score),
        ("poisson", y.abs().round(), lambda *pair: d2_tweedie_score(*pair, power=1)),
        (pf.quantile(0.3), y, lambda *pair: d2_pinball_score(*pair, alpha=0.3)),
    ],
)
def test_the_summary_against_scikit_learn(loss, response, explained):
    path = pf.Problem(X, response, pf.lasso(4), loss, intercept=True).path([999, 3.1])
    fit, summary = path[1], path[1].summary()
    assert summary.deviance_explained == pytest.approx(
        explained(response, fit.fitted), abs=2e-3 * (not isinstance(loss, str)) + 1e-12
    )
    assert summary.coef.to_dict() == {"intercept": fit.intercept, **fit.coef}
    assert summary.df == pf.degrees_of_freedom(fit) and "deviance explained" in repr(summary.round(2))
    assert path.summary().deviance_explained.tolist() == pytest.approx([0, summary.deviance_explained])


def test_names_stay_text():
    summary = pf.Problem.from_formula("y ~ Q('<i>c</i>') + b_1 + `50%`", X.assign(y=y)).solve(1).summary()
    assert "<i>" not in summary._repr_html_()
    pytest.importorskip("jinja2")
    assert r"b\_1" in summary.to_latex() and r"50\%" in summary.to_latex()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_path_predicts_as_its_fits_do(loss):
    path = make(loss, SETS["lasso"], options=True).path([1, 0.5])
    rows = path[0].problem.X[:3]
    np.testing.assert_array_equal(path.predict(rows, 0.5), [fit.predict(rows, 0.5) for fit in path])
    assert path.summary().df.tolist() == [fit.summary().df for fit in path]


def test_pieces_and_rank():
    steps = pd.Series([0, 0.1, 5.1, 5, 4.9, 9], list("abcdef"))
    fit = pf.Problem(None, steps, pf.fused_lasso(6)).solve(0.5)
    assert "pieces=3" in repr(fit)
    assert fit.summary()[["first", "last", "size"]].to_numpy().tolist() == [["a", "b", 2], ["c", "e", 3], ["f", "f", 1]]
    fused = pf.Problem(X, y, pf.fused_lasso(4) + pf.lasso(4), intercept=True).solve(10).summary()
    assert fused.pieces == 2 and fused.piece.dropna().tolist() == [0, 0, 1, 1]
    bent = pf.Problem(None, np.abs(np.arange(21) - 10.0), pf.trend_filter(21)).solve(0.1)
    assert bent.summary().pieces == 2
    assert (
        pf.Problem(None, np.kron([[0, 1], [2, 3]], np.ones((2, 2))).ravel(), pf.total_variation((4, 4)))
        .solve(0.01)
        .summary()
        .pieces
        == 4
    )
    low = pf.Problem(None, np.diag([5, 3, 1]).ravel(), pf.nuclear_norm((3, 3))).path([4, 2])
    assert low.summary()["rank"].tolist() == [1, 2] and "rank=2" in repr(low[1])


def test_a_signal_has_gaps_and_keeps_its_index():
    signal = pd.Series([1e6, 1e6 + 1, np.nan, 1e6 + 3, 1e6 + 4], pd.date_range("2024-01-01", periods=5))
    problem = pf.Problem(None, signal, pf.trend_filter(5), sample_weight=signal.notna())
    fit = problem.solve(1)
    for values in (fit.coef, fit.fitted, fit.residual, problem.path([1]).coefs.iloc[0]):
        assert values.index.equals(signal.index)
    np.testing.assert_allclose(fit.fitted - 1e6, np.arange(5), atol=1e-8)
    for refused in (lambda: problem.replace(sample_weight=None), lambda: pf.Problem(None, signal, pf.lasso(5))):
        with pytest.raises(ValueError, match=r"NaN .* 2024-01-03.*weight 0"):
            refused()
