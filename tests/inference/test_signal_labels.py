"""With X=None the index of y labels the coefficients."""

import pandas as pd

import polarfit as pf

SIGNAL = pf.Problem(None, pd.Series([3.0, 1.0, -4.0], list("abc")), pf.lasso(3))


def test_check_kkt_matches_a_signal_by_label():
    report = pf.check_kkt(SIGNAL, 2, pd.Series({"c": -2, "b": 0, "a": 1}))
    assert report.ok
    assert report.by_variable.coef.to_dict() == {"a": 1, "b": 0, "c": -2}
    assert not pf.check_kkt(SIGNAL, 2, pd.Series({"c": 1, "b": 0, "a": -2})).ok


def test_a_signal_keeps_its_index_under_new_values():
    assert SIGNAL.replace(y=[5, 0, 0]).solve(2).coef.to_dict() == {"a": 3, "b": 0, "c": 0}
