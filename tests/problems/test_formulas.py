import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import solved

import polarfit as pf

from_formula = pf.Problem.from_formula


def table(n=90, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": rng.integers(18, 70, n),
            "dose": rng.uniform(1, 9, n),
            "site": rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2]),
            "grade": rng.integers(1, 4, n),
            "smokes": rng.random(n) < 0.4,
            "hours worked": rng.uniform(5, 50, n),
        },
        index=[f"id{i}" for i in range(n)],
    )
    eta = 0.03 * data.age + (data.site == "west") * (1 + 0.2 * data.dose) - data.smokes
    return data.assign(
        y=eta + rng.normal(size=n),
        claims=rng.poisson(data["hours worked"] * np.exp(eta / 4) / 10),
        time=np.ceil(30 * rng.exponential(np.exp(-eta / 2))),
        status=2 * (rng.random(n) < 0.7),
        kind=pd.cut(eta + rng.normal(size=n), 3, labels=["low", "mid", "high"]),
    )


DATA = table()


def test_the_default_penalty_against_a_hand_written_model():
    weights = 1 + np.arange(90) % 3
    blocks = [DATA[["age"]], np.log(DATA[["dose"]]), pd.get_dummies(DATA.site).iloc[:, :2]]
    blocks = [block.to_numpy(float) - np.average(block.to_numpy(float), axis=0, weights=weights) for block in blocks]
    parts, root = [block @ cp.Variable(block.shape[1]) for block in blocks], np.sqrt(weights)
    eta = sum(parts) + cp.Variable()
    sizes = [np.sqrt(block.shape[1]) * cp.norm(cp.multiply(root, part)) for block, part in zip(blocks, parts)]
    model = solved(cp.Minimize(0.5 * cp.sum_squares(cp.multiply(root, DATA.y.to_numpy() - eta)) + 2 * sum(sizes)))
    for standardize in (False, True):
        problem = from_formula("y ~ age + log(dose) + site", DATA, sample_weight=weights, standardize=standardize)
        fit = problem.solve(2)
        assert fit.objective == pytest.approx(model.value, rel=1e-8)
        np.testing.assert_allclose(fit.fitted, eta.value, atol=1e-4)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ age + site + C(grade) + smokes",
        "y ~ site * age * smokes + age:dose + dose",
        "y ~ 0 + site * age",
        "y ~ site:C(grade) + site:C(smokes) + C(grade) + cr(age, df=4)",
        "kind ~ site * age",
        "Surv(time, status == 2) ~ site * age - 1",
    ],
)
def test_the_fit_depends_on_no_units_or_reference_level(formula):
    other = DATA.assign(
        site=pd.Categorical(DATA.site, ["west", "unused", "north", "south"]),
        age=1e3 * DATA.age + 1e4,
        grade=-DATA.grade,
        smokes=~DATA.smokes,
    )
    options = {"loss": "multinomial"} if formula.startswith("kind") else {}
    one, two = (from_formula(formula, data, **options) for data in (DATA, other))
    assert one.lambda_max() == pytest.approx(two.lambda_max(), rel=1e-9)
    first, second = (problem.solve(0.2 * one.lambda_max()) for problem in (one, two))
    assert first.objective == pytest.approx(second.objective, rel=1e-10)
    np.testing.assert_allclose(first.residual, second.residual, atol=1e-8)


def test_an_empty_cell_is_held_at_zero():
    data = DATA[(DATA.site != "west") | (DATA.grade != 3)]
    fit = from_formula("y ~ site * C(grade)", data).solve(0)
    assert fit.unique and fit.coef["site[T.west]:C(grade)[T.3]"] == 0
    np.testing.assert_allclose(fit.fitted, data.groupby(["site", "grade"]).y.transform("mean"))


def test_one_raw_row_in_any_form():
    formula = "claims ~ site * scale(age) + bs(dose, df=4) + C(grade) + smokes + offset(log(`hours worked`))"
    fit = pickle.loads(pickle.dumps(from_formula(formula, DATA, loss="poisson").solve(0.5)))
    row = DATA.iloc[[7]].drop(columns="claims")
    record = row.to_dict("records")[0]
    for form in (row, row.iloc[:, ::-1], record, [record], row.iloc[0], pl.DataFrame([record]), row.convert_dtypes()):
        assert fit.predict(form) == pytest.approx(fit.fitted[[7]], rel=1e-12)
    assert fit.predict(row, offset=0) * row["hours worked"].item() == pytest.approx(fit.fitted[[7]])
    np.testing.assert_allclose(fit.predict(fit.problem.X, np.log(DATA["hours worked"])), fit.fitted)
    assert fit.problem.replace(rows=np.arange(60)).solve(1).predict(record).shape == (1,)
    assert fit.problem.replace(X=fit.problem.X).formula is None


def test_a_dot_leaves_out_the_response_weights_and_offset():
    data = DATA[["y", "age", "dose", "grade", "site"]]
    problem = from_formula("log(y + 9) ~ . + offset(log(dose))", data, sample_weight="grade")
    assert problem.solve(1).coef.index.tolist() == ["age", "site[T.south]", "site[T.west]"]
    assert problem.intercept and not from_formula("y ~ age - 1", data).intercept


def test_weights_of_terms():
    fit = from_formula("y ~ age * site + dose", DATA, {"site": 0, "site:age": np.inf}).solve(1e3)
    np.testing.assert_allclose(fit.fitted, DATA.groupby("site").y.transform("mean"))


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ age + site", DATA.assign(site=DATA.site.mask(DATA.age > 60)), "column 'site' has a missing value in row"),
        ("y ~ log(dose)", DATA.assign(y=DATA.y.mask(DATA.age > 60)), "column 'y' has a missing"),
        ("y ~ log(grade - 1)", DATA, r"column 'log\(grade - 1\)' of X has a value that is not finite in row 'id"),
        ("y ~ weight", DATA, "no column named 'weight'"),
        ("y ~ log(weight)", DATA, "no column named 'weight'"),
        ("y ~ I(age - age.mean())", DATA, "depends on other rows"),
        ("y ~ lag(age)", DATA, "depends on other rows|missing"),
        (
            "y ~ dose",
            DATA.assign(dose=DATA.dose.astype(str).mask(DATA.age > 60, "?")),
            r"numbers as text, such as '\?'",
        ),
        ("y ~ age", DATA.assign(age=pd.to_datetime(DATA.age, unit="D")), "column 'age' has type datetime"),
        ("age + site", DATA, "response ~ terms"),
        ("y ~ age +", DATA, "cannot be evaluated"),
        ("site ~ age", DATA, 'pass loss="logistic"'),
        ("y ~ C(`class`)", DATA.rename(columns={"site": "class"}), r"Q\('class'\)"),
        ("y ~ 1", DATA, "no columns"),
        ("y ~ age + strata(site)", DATA, "needs the Cox loss"),
        ("Surv(time, status) ~ age", DATA, "values 0, 2"),
        ("y ~ id", pd.DataFrame({"y": 0.0, "id": [f"p{i}" for i in range(8000)]}), "'id' has 8,000 levels"),
    ],
)
def test_refusals(formula, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_formula(formula, data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"site": "east"}, "'site' has the level 'east' in row 0"),
        ({"grade": 4}, r"'C\(grade\)' has the level 4"),
        ({"site": None}, "column 'site' has a missing value"),
        ({"dose": "high"}, "column 'dose' held numbers"),
        ({"dose": 99.0}, r"bs\(dose, df=4\)"),
    ],
)
def test_new_rows_are_checked_by_column(change, message):
    fit = from_formula("y ~ site + C(grade) + bs(dose, df=4)", DATA).solve(1)
    with pytest.raises((ValueError, TypeError), match=message):
        fit.predict({"site": "west", "grade": 1, "dose": 3} | change)


@pytest.mark.parametrize(
    ("by_term", "by_position"),
    [
        (lambda p: pf.lasso(p, {"site": 0, "site:age": 2}), pf.lasso(5, [0, 0, 1, 2, 2])),
        (pf.group_lasso({"a": ["site", "site:age"], "b": ["age"]}), pf.group_lasso([[0, 1, 3, 4], [2]])),
        (pf.group_lasso({"site": "a", "site:age": "a", "age": "b"}), pf.group_lasso([[0, 1, 3, 4], [2]])),
        (pf.Ball(2).on(["site"], 5), pf.Ball(2).on([0, 1], 5)),
    ],
)
def test_a_set_names_terms(by_term, by_position):
    fits = [from_formula("y ~ site * age", DATA, K).replace(rows=slice(80)).solve(3) for K in (by_term, by_position)]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "formula"), [("1", "y ~ ."), ("1", "y ~ age + `1`"), ("log(age)", "y ~ . + log(age)")]
)
def test_a_column_that_is_spelled_like_a_term_is_not_lost(name, formula):
    data = DATA[["y", "age", "dose"]].rename(columns={"dose": name})
    with pytest.raises(ValueError, match="cannot be told from"):
        from_formula(formula, data)
    assert from_formula("y ~ 1 + log(age)", data).solve(0).coef.index.tolist() == ["log(age)"]


@pytest.mark.parametrize(
    ("term", "remedy", "mended"),
    [
        ("factor(grade)", "write C for", "C(grade)"),
        ("sqrt(age)", "write np.sqrt for", "np.sqrt(age)"),
        ("I(age^2)", r"with \*\*", "I(age**2)"),
        ("log(dose.mg)", "`dose.mg`", "log(`dose.mg`)"),
    ],
)
def test_habits_from_r_get_a_remedy_that_works(term, remedy, mended):
    data = DATA.rename(columns={"dose": "dose.mg"})
    with pytest.raises(ValueError, match=remedy):
        from_formula(f"y ~ {term}", data)
    assert from_formula(f"y ~ {mended}", data).solve(0).coef.all()


def test_surv_takes_the_names_that_r_gives_its_arguments():
    plain, named = (from_formula(f"Surv({y}) ~ age", DATA) for y in ("time, status > 0", "event=status > 0, time=time"))
    np.testing.assert_array_equal(named.solve(0).coef, plain.solve(0).coef)
