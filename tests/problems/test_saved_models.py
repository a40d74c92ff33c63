import json
import os
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from test_formulas import DATA, from_formula, table

import polarfit as pf
from polarfit.problems.models.document import read_document, write_document
from polarfit.problems.models.saved import load

FIXTURE = Path(__file__).parents[1] / "data" / "model_format_1.json"
NEW = table(12, seed=1).assign(dose=np.linspace(2, 8, 12), age=np.arange(30, 42))
NUMBERS = ["age", "dose", "hours worked"]


def binned(data):
    return data.assign(band=pd.cut(data.age, [0, 35, 50, 99]))


FORMULAS = {
    "transforms": ("y ~ poly(age, 2) * site + bs(dose, df=4) + cr(`hours worked`, df=3, constraints='center')", {}),
    "contrasts": (
        "y ~ C(site, contr.treatment('west')) + C(grade, Sum) + band + I(np.sqrt(age) / 2) + scale(dose)",
        {},
    ),
    "offset": ("claims ~ site + offset(log(Q('hours worked')))", {"loss": "poisson"}),
    "tasks": ("y + claims ~ age + site", {}),
    "classes": ("kind ~ age + site", {"loss": "multinomial"}),
    "flags": ("smokes ~ y + site", {"loss": "logistic"}),
    "hinge": ("smokes ~ y + site", {"loss": "hinge"}),
    "quantile": ("y ~ age + site", {"loss": pf.quantile(0.9), "constraints": pf.bounds(0, 1)}),
    "root": ("y ~ age + dose", {"loss": "square_root", "toward": [0.1, 0.1], "ridge": np.eye(2) + 1}),
    "custom": ("y ~ age + site", {"loss": pf.custom_loss(lambda eta, y: cp.abs(eta - y))}),
    "cox": ("Surv(time, status == 2) ~ age + site + strata(smokes, grade)", {"loss": pf.cox("efron")}),
}


def assert_same(fit, model, X):
    assert model.predict(X).tobytes() == fit.predict(X).tobytes()
    assert model.certificate == fit.certificate and np.array_equal(model.intercept, fit.intercept)
    pd.testing.assert_frame_equal(pd.DataFrame(model.coef), pd.DataFrame(fit.coef))
    assert repr(model.summary()) == repr(fit.summary())


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_predicts_the_same_bits(name, tmp_path):
    formula, options = FORMULAS[name]
    fit = from_formula(formula, binned(DATA), **options).solve(0.1)
    fit.save(file := tmp_path / "model.json")
    assert_same(fit, model := load(file), binned(NEW))
    assert "id7" not in file.read_text() and file.stat().st_size < 5000
    if fit.problem.loss.classes is not None:
        np.testing.assert_array_equal(model.classify(NEW), fit.classify(NEW), strict=True)
    if name == "cox":
        assert model.survival(NEW, [3, 10]).tobytes() == fit.survival(NEW, [3, 10]).tobytes()
    model.save(again := tmp_path / "again.json")
    assert again.read_bytes() == file.read_bytes()


def test_matrices_and_signals(tmp_path):
    X, file = DATA[NUMBERS], tmp_path / "model.json"
    pairs = X.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("é", 1)], names=["one", "two"]), axis=1)
    for design in (X, pairs, X.to_numpy(), sparse.csr_array(X.to_numpy())):
        fit = pf.Problem(design, DATA.y, pf.fused_lasso(3), intercept=True).solve(500)
        fit.save(file)
        assert_same(fit, load(file), design)
    signal = pd.Series([0, 1, 9.0], pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo", name="day").tolist())
    fit = pf.Problem(None, signal, pf.fused_lasso(3)).solve(2)
    fit.save(file)
    assert_same(fit, load(file), np.eye(3))


@pytest.mark.parametrize("term", ["I(age.clip(30))", "np.sinh(dose)", "twice(age)", "log(age)", "I(age * 2 ** 3)"])
def test_other_code_is_refused_on_saving(term, tmp_path):
    fit = from_formula(f"y ~ {term}", DATA, context={"twice": lambda x: 2 * x, "log": np.log1p}).solve(1)
    with pytest.raises(ValueError, match="not allowed in a saved model"):
        fit.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "term",
    [
        "open(MARK, 'w')",
        "np.save(MARK, age)",
        "I(age.to_csv(MARK))",
        "I([open(MARK, 'w') for _ in age])",
        "scale(age, center='\"')",
        "scale(age, _state=age)",
        "I(print)",
        "I(age + 9 ** 9 ** 9)",
    ],
)
def test_other_code_is_refused_on_loading(term, tmp_path):
    content = read_document(FIXTURE)
    content["formula"]["terms"][1] = [[term.replace("MARK", repr(str(tmp_path / "mark"))), "python"]]
    write_document(file := tmp_path / "model.json", content)
    with pytest.raises(ValueError, match="not allowed in a saved model"):
        load(file)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode("utf-16"),
    ],
)
def test_format_1(rewrite, tmp_path):
    (file := tmp_path / "model.json").write_bytes(rewrite(FIXTURE.read_text()))
    row = {"age": 40, "dose": 3.5, "site": "west", "smokes": True, "hours worked": 20}
    np.testing.assert_allclose(
        load(file).survival(row, [5, 15]), [[0.7411512888381682, 0.3595307067409884]], rtol=1e-12
    )


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda text: text[:-40], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: text.replace("west", "east"), "edited"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2, which is newer"),
        (lambda text: "[1, 2]", "not a model"),
    ],
)
def test_a_damaged_file(rewrite, message, tmp_path):
    (file := tmp_path / "model.json").write_text(rewrite(FIXTURE.read_text()))
    with pytest.raises(ValueError, match=message):
        load(file)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (file := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        load(FIXTURE).save(file)
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]
