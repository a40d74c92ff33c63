"""Labelled input, in any order and from any library, gives what plain arrays give in the right order."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import polarfit as pf
from polarfit.problems.specification import reweighted

rng = np.random.default_rng(0)
NAMES, CLASSES = list("dacb"), list("uvw")
X = pd.DataFrame(rng.normal(size=(40, 4)), columns=NAMES)
y = X.to_numpy() @ [3, -2, 1, 0] + rng.normal(size=40)
labels = np.array(CLASSES)[np.digitize(y, [-1, 1])]
w = pd.Series([1.0, 2, 3, 0.5], NAMES)
D = pd.DataFrame(rng.normal(size=(3, 4)), list("xyz"), NAMES)
Q, c = D.T @ D, pd.Series([1.0, 2, 4], D.index)
OFFSET = pd.DataFrame(rng.normal(size=(40, 3)), columns=CLASSES)
TABLES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "xarray": xr.DataArray,
}


def shuffled(value):
    return value.iloc[::-1] if value.ndim == 1 else value.iloc[::-1, [2, 0, 1, *range(3, value.shape[1])]]


# Each set is built twice: from plain arrays, and from shuffled tables.
SETS = {
    "lasso": lambda f: pf.lasso(4, f(w)),
    "adaptive": lambda f: pf.adaptive_lasso(f(w)),
    "signs": lambda f: pf.sign_constraints(f(np.sign(w - 2))),
    "box": lambda f: pf.Box(-w.to_numpy() if f is np.asarray else -w, f(2 * w)),
    "ellipsoid": lambda f: pf.Ellipsoid(f(Q)),
    "polytope": lambda f: pf.Polytope(f(D - D.mean())),
    "polyhedron": lambda f: pf.Polyhedron(f(D), c.to_numpy() if f is np.asarray else c) & pf.lasso(4),
    "subspace": lambda f: pf.Subspace(f(D.T)),
    "generalized": lambda f: pf.generalized_lasso(f(D), c.to_numpy() if f is np.asarray else c),
    "compose": lambda f: pf.lasso(3, c.to_numpy() if f is np.asarray else c).compose(f(D)),
    "preimage": lambda f: pf.lasso(3, f(c)).preimage(f(D)) & pf.Ball(4),
    "image": lambda f: pf.lasso(3, f(c)).__rmatmul__(f(D.T)),
    "labels": lambda f: 2 * pf.group_lasso(f(w > 1)) + pf.lasso(4),
    "tree": lambda f: pf.tree_lasso([-1, 0, 0, 1], f(w)),
    "parents": lambda f: pf.tree_lasso([-1, 0, 0, 1] if f is np.asarray else {"b": "a", "a": "d", "c": "d", "d": None}),
    "on": lambda f: pf.lasso(2, [1, 5]).on([3, 0] if f is np.asarray else ["b", "d"], 4),
    "edges": lambda f: (
        pf.graph_fused_lasso([(0, 1), (1, 3)], 4, [1, 9])
        if f is np.asarray
        else pf.graph_fused_lasso([("d", "a"), ("a", "b")], 4, {("a", "b"): 9, ("d", "a"): 1})
    ),
}


@pytest.mark.parametrize("name", SETS)
def test_a_set_follows_its_names_or_is_refused(name):
    plain, named = SETS[name](np.asarray), pickle.loads(pickle.dumps(SETS[name](shuffled)))
    expected = pf.Problem(X.to_numpy(), y, plain).solve(5).coef
    problem = pf.Problem(X, y, named)
    np.testing.assert_allclose(problem.solve(5).coef, expected, atol=1e-8)
    np.testing.assert_allclose(named.prox(3 * w), plain.prox(3 * w.to_numpy()), atol=1e-8)
    np.testing.assert_allclose(pf.Problem(None, 3 * w, named).solve(1).coef, plain.prox(3 * w.to_numpy()), atol=1e-8)
    if name != "tree":  # whose parents are positions
        np.testing.assert_allclose(problem.replace(X=X[sorted(X)]).solve(5).coef[NAMES], expected, atol=1e-8)
    for call in (lambda: pf.Problem(X.to_numpy(), y, named), lambda: named.support(w.to_numpy())):
        with pytest.raises(ValueError, match="built from names"):
            call()


def test_default_labels_are_positions_unless_the_columns_are_those_numbers():
    K, b = pf.Box(0, pd.Series([1, 2, 3])), [1, 10, 100]
    assert K.support(b) == K.support(pd.Series(b, list("abc"))) == K.support(pd.Series(b)[::-1]) == 321


@pytest.mark.parametrize("kind", TABLES)
def test_every_library_is_read_alike(kind):
    table, other = TABLES[kind], X[sorted(X)]
    K = pf.lasso(3).compose(D.to_numpy()) + pf.lasso(4)
    expected = pf.Problem(X.to_numpy(), labels, K, "multinomial", offset=OFFSET.to_numpy()).solve(2)
    K = pf.lasso(3).compose(table(D.reset_index(drop=True).iloc[:, ::-1])) + pf.lasso(4)
    problem = pf.Problem(table(other), labels, K, "multinomial", offset=table(OFFSET.iloc[:, ::-1]))
    fit = problem.replace(offset=table(OFFSET[list("vwu")])).solve(2)
    np.testing.assert_allclose(fit.predict(table(X), table(OFFSET.iloc[:, ::-1])), expected.fitted, atol=1e-8)
    assert pf.check_kkt(problem, 2, shuffled(fit.coef)).ok
    weights = abs(Q) / 10
    found = pf.graphical_lasso(table(X), 0.1, table(weights.iloc[::-1, ::-1].reset_index(drop=True)), from_data=True)
    plain = pf.graphical_lasso(X.to_numpy(), 0.1, weights.to_numpy(), from_data=True)
    np.testing.assert_allclose(found.precision.loc[NAMES, NAMES], plain.precision, atol=1e-9)
    times = pd.DataFrame({"status": 1.0 * (X.a > -1), "time": 1.0 * (y > 0)})
    cox = [pf.Problem(X, t, pf.lasso(4), "cox").solve(1).coef for t in (table(times), times.to_numpy()[:, ::-1])]
    np.testing.assert_allclose(*cox)
    with pytest.raises(ValueError, match="position" if kind == "xarray" else "column 'c' of X has a missing"):
        pf.Problem(table(X.assign(c=X.c.mask(X.c > 1))), y, K)


def test_weights_for_several_outputs():
    weights = pd.DataFrame(1 + rng.random((4, 3)), NAMES, CLASSES)
    for named, plain in [
        (pf.lasso(12, shuffled(weights)), pf.lasso(12, weights.to_numpy().ravel())),
        (pf.row_groups((4, 3), shuffled(w)), pf.row_groups((4, 3), w.to_numpy())),
    ]:
        fits = [pf.Problem(X, labels, K, "multinomial").solve(2) for K in (named, plain)]
        np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-9)


ORDER = ["low", "mid", "high"]
ORDERED = {
    "pandas": lambda codes: pd.Series(pd.Categorical.from_codes(codes, ORDER, ordered=True)),
    "frame": lambda codes: ORDERED["pandas"](codes).to_frame(),
    "polars": lambda codes: pl.Series(np.array(ORDER)[codes], dtype=pl.Enum(ORDER)),
    "arrow": lambda codes: pa.DictionaryArray.from_arrays(codes, ORDER, ordered=True),
    "pandas on arrow": lambda codes: pd.Series(pd.arrays.ArrowExtensionArray(ORDERED["arrow"](codes))),
}


@pytest.mark.parametrize("kind", ORDERED)
def test_ordered_categories_keep_their_order(kind):
    two, three, rows = 2 * (y > 0), np.digitize(y, [-1, 1]), np.arange(30)
    for codes, loss in [(three, "multinomial"), (two, "logistic")]:
        problem, coded = (pf.Problem(X, given, pf.lasso(4), loss) for given in (ORDERED[kind](codes), codes))
        for derive in (
            lambda P: P,
            lambda P: reweighted(P, rows),
            lambda P: P.replace(rows),
            lambda P: P.replace(y=P.y),
        ):
            np.testing.assert_allclose(derive(problem).solve(2).coef, derive(coded).solve(2).coef)
    assert "positive_class='high'" in repr(problem.solve(2))
    assert pf.ordered_test(y, ORDERED[kind](three), 9).statistic == pf.ordered_test(y, three, 9).statistic


def test_proportions_in_any_container():
    shares = np.where(y > 0, 0.75, 0.25)
    for given in (shares.astype(object), pd.Series(shares, dtype="Float64"), list(map(Decimal, shares))):
        np.testing.assert_array_equal(pf.Problem(X, given, pf.lasso(4), "logistic").y, shares)


def test_columns_of_several_levels_with_several_outputs():
    wide = X.set_axis(pd.MultiIndex.from_product([list("ab"), [1, 2]]), axis=1)
    path = pf.Problem(wide, OFFSET, pf.lasso(4)).path([2, 1])
    assert path.to_frame().loc[1.0, [(("b", 1), "v")]].item() == path[1].coef.loc[("b", 1), "v"] != 0


WITH_OFFSET = pf.Problem(X, labels, pf.lasso(4), "multinomial", offset=OFFSET).solve(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WITH_OFFSET.predict(X, OFFSET[::-1]), "different indexes"),
        (lambda: WITH_OFFSET.predict(X, OFFSET.to_numpy().T), "shape"),
        (lambda: WITH_OFFSET.problem.replace(X=X[::-1]), "different indexes"),
        (lambda: pf.Problem(X, y, pf.Box(-w[::-1], w.to_numpy())), "upper has no labels"),
        (lambda: pf.generalized_lasso(D.to_numpy(), c), "have none to match"),
        (lambda: pf.Problem(X, np.ma.masked_less(1 * (y > 0), 1), pf.lasso(4), "logistic"), "masked"),
        (lambda: pf.PenalizedClassifier().fit(X, np.ma.array(labels, mask=y > 3)), "masked"),
        (lambda: pf.Problem(X, pa.array([None, *labels[1:]]), pf.lasso(4), "multinomial"), "missing label"),
        (lambda: WITH_OFFSET.problem.solve(10**400), "too large"),
        (lambda: pf.isotonic(3, increasing="no"), "increasing must be True or False"),
        (lambda: pf.total_variation((2, 2), isotropic="no"), "isotropic must"),
        (lambda: WITH_OFFSET.problem.solve(1, "proximal", record="no"), "record must"),
        (lambda: pf.hierarchical_lasso(X, y, 1, strong="no"), "strong must"),
        (lambda: pf.graphical_lasso(Q, 1, from_data="no"), "from_data must"),
        (lambda: pf.sparse_pca(X, 1, scotlass="no"), "scotlass must"),
        (lambda: pf.PenalizedRegressorCV(one_standard_error="no").fit(X, y), "one_standard_error must"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_battery_answer_has_p_rows_of_k(tmp_path):
    cases = pf.write_battery(tmp_path, pf.lasso, "multinomial", widths=(4, 6)).iloc[[2]]
    cases.to_csv(tmp_path / "cases.csv", index=False)
    case = cases.iloc[0]
    data = [np.loadtxt(tmp_path / f"{case.case}_{part}.csv", delimiter=",") for part in "Xy"]
    exact = pf.Problem(*data, pf.lasso(case.p), "multinomial").solve(case.lam).coef
    for answer, note in [(exact, ""), (exact.ravel(), "4 rows of 3"), (np.vstack([exact, [np.nan] * 3]), "NaN")]:
        np.savetxt(tmp_path / f"{case.case}_coef.csv", answer, "%.17g", ",")
        row = pf.grade_battery(tmp_path, pf.lasso).to_frame().iloc[0]
        assert row.ok == (not note) and note in row.note


@pytest.mark.parametrize("estimator", [pf.PenalizedRegressor, pf.PenalizedClassifier])
def test_score_pairs_rows_as_fit_does(estimator):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), index=list("abcdefghijklmnopqrst"))
    labels = (table[0] > 0).astype(int)
    model = estimator(alpha=0.01).fit(table, labels)
    assert model.score(table, labels) == model.score(table, labels.to_numpy())
    for arguments in [(labels[::-1],), (labels, labels[::-1] + 1)]:
        with pytest.raises(ValueError, match="different indexes"):
            model.score(table, *arguments)
