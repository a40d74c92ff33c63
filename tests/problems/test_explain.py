"""The displayed mathematics is true: the same formulas, run as code, agree with the certified fit."""

import os
import pickle
import re

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from conformance import GROUPS, OVERLAPPING, TABLE, P
from oracles import solved, tree
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import polarfit as pf
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import Symbol, symbols_in, variables_in
from polarfit.problems.duality.model import Model
from polarfit.problems.duality.steps import _without_residual

N = 12
rng = np.random.default_rng(0)
X = rng.normal(size=(N, P))
Y = X @ [2, 0, 0, -1, 1, 0] + rng.normal(size=N)
WEIGHTS, OFFSET = rng.uniform(0.5, 2, N) * (np.arange(N) != 3), 0.3 * rng.normal(size=N)
CLASSES, TIMES = np.where(rng.permutation(N) < 5, "no", "yes"), np.c_[rng.integers(2, 6, N), np.arange(N) % 4 > 0]
LOSSES = {
    "squared": ("squared", Y),
    "tasks": ("squared", np.c_[Y, Y[::-1]]),
    "huber": (pf.huber(0.8), Y),
    "logistic": ("logistic", CLASSES),
    "proportions": ("logistic", rng.uniform(size=N)),
    "poisson": ("poisson", rng.poisson(2, N)),
    "multinomial": ("multinomial", np.array(list("abc"))[np.arange(N) % 3]),
    "cox": ("cox", TIMES),
    "efron": (pf.cox("efron", np.arange(N) % 2), np.c_[rng.integers(0, 4, N).clip(max=TIMES[:, 0] - 1), TIMES]),
    "quantile": (pf.quantile(0.3), Y),
    "hinge": ("hinge", CLASSES),
    "square_root": ("square_root", Y),
    "support": (pf.support_loss(pf.Ball(N) + 0.2 * pf.lasso(N)), Y),
    "custom": (pf.custom_loss(lambda eta, y: eta + cp.multiply(y, cp.exp(-eta))), np.abs(Y) + 0.1),
    "custom with kinks": (pf.custom_loss(lambda eta, y: cp.pos(cp.abs(y - eta) - 0.3)), Y),
}
ROOT = rng.normal(size=(3, P))
OPTIONS = {
    "ridge": {"ridge": 1.5},
    "ridge vector": {"ridge": np.arange(P) / 2},
    "ridge matrix": {"ridge": ROOT.T @ ROOT, "standardize": True},
    "toward": {"toward": np.arange(P) / 4, "ridge": 0.5, "standardize": True, "intercept": True},
    "bounds": {"constraints": pf.bounds([0, 0, -np.inf, -0.2, 0.1, -np.inf], [1, np.inf, 0, 0.2, 0.1, np.inf])},
    "simplex": {"constraints": lambda b: [cp.sum(b) == 1, b >= 0], "intercept": True},
    "curved": {"constraints": lambda b: [cp.norm(b[:4] - 1) <= 1.5], "toward": np.ones(P), "standardize": True},
    "hidden": {"constraints": lambda b: [cp.sum_largest(b, 2) <= 1], "ridge": 1.0},
}


def problem_with(name, decorated):
    loss, y = LOSSES[name]
    if not decorated:
        return pf.Problem(X, y, pf.lasso(P), loss), y
    offset = {"tasks": np.c_[OFFSET, -OFFSET], "multinomial": np.outer(OFFSET, [1, 0, 2])}.get(name, OFFSET)
    options = {"intercept": name not in ("cox", "efron"), "sample_weight": WEIGHTS, "offset": offset}
    return pf.Problem(X, y, pf.group_lasso(GROUPS), loss, standardize=True, **options), y


def assert_script_is_right(problem, X, y, lam, tolerance=2e-6):
    derivation = problem.explain()
    assert "polarfit" not in derivation.code
    assert all(isinstance(value, np.ndarray | sparse.sparray) for value in derivation.data.values())
    depth = np.cumsum([(mark == "{") - (mark == "}") for mark in re.findall(r"\\.|[{}]", derivation.latex)])
    assert depth.min() == depth[-1] == 0
    names = dict(derivation.data)
    exec(derivation.code, names)
    expected = problem.solve(lam).objective
    for model in (names["primal"](X, y, lam), names["dual"](X, y, lam)):
        found = solved(model.objective, model.constraints).solution.opt_val
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance)


def breach(formula, names):
    """How far a displayed relation is from holding at the values of its variables."""

    def value(part):
        found = eval(part.show("code"), names)
        return np.asarray(getattr(found, "value", found), dtype=float)

    first, *others = formula.arguments
    if formula.notation == nt.for_each_group:
        return max(breach(first, names | {"k": k, "g": g}) for k, g in enumerate(names[others[0].name]))
    if formula.notation == nt.wherever:
        sides = [value(side) for side in others[0].arguments]
        margin = {nt.nonzero: abs(sides[0]), nt.above: sides[0] - sides[-1], nt.below: sides[-1] - sides[0]}
        with np.errstate(all="ignore"):
            left, right = map(value, first.arguments)
        return np.where(margin[others[0].notation] > 1e-3, np.abs(left - right), 0).max()
    if formula.notation.code in ("", "{0}"):
        return breach(first, names)
    if formula.notation == nt.equal:
        return np.abs(value(first) - value(others[0])).max()
    return max(np.max(need.violation()) for need in eval(f"[{formula.show('code')}]", names))


def namespace(model, X, y, lam, formulas):
    names = {"cp": cp, "np": np, "sparse": sparse, "X": X, "y": y, "lam": lam}
    names |= {symbol.name: symbol.value for symbol in model.board.known}
    exec("\n".join(model.loss.preamble), names)
    return names | {symbol.name: eval(symbol.declaration, names) for symbol in variables_in(formulas)}


def assert_steps_are_right(problem, X, y, lam):
    """The KKT conditions, the recovery, the Lagrangian and lambda_max, at the solutions of the primal and the dual."""
    model = Model(problem)
    conditions = [formula for some in model.conditions.values() for formula in some] + list(model.loss.recovery)
    names = namespace(model, X, y, lam, [*model.primal.formulas, *model.dual.formulas])
    names["eta"] = eval(model.predictor.show("code"), names)
    for sense, (objective, constraints, definitions) in [(cp.Minimize, model.primal), (cp.Maximize, model.dual)]:
        exec("\n".join(" = ".join(side.show("code") for side in one.arguments) for one in definitions), names)
        needs = eval(f"[{', '.join(need.show('code') for need in constraints)}]", names)
        solved(sense(eval(objective.show("code"), names)), needs)
    for condition in conditions:
        if all(symbol.name in names for symbol in symbols_in([condition])):  # a conic form's own variables are not
            assert breach(condition, names) < 2e-3 * max(1, lam), condition
    if (formula := model.lambda_max(Symbol("r0"))) is not None and not problem.program.form.C.conic:
        top = problem.lambda_max()
        names["r0"] = problem.solve(2 * top).residual
        assert eval(formula.show("code"), names).value == pytest.approx(top, rel=1e-7)
        if model.null_residual:
            np.testing.assert_allclose(eval(model.null_residual.show("code"), names), names["r0"], atol=1e-9)
    return model, names


@pytest.mark.parametrize("name", TABLE)
def test_every_set(name):
    y = Y[:N]
    problem = pf.Problem(X[:, : TABLE[name].K.dim], y, TABLE[name].K)
    assert_script_is_right(problem, problem.X, y, 3.0)
    assert_steps_are_right(problem, problem.X, y, 3.0)


SPECIAL = {
    "products of balls": pf.product(pf.Ball(2), 2 * pf.Ball(4)),
    "mixed product": pf.product(pf.fused_lasso(3), pf.Ball(2, 1), pf.Box(0, 0)),
    "disjoint sum": pf.lasso(2).on([0, 3], P) + pf.Ball(2).on([5, 1], P),
    "extreme groups": pf.group_lasso(GROUPS, [0, np.inf, 1]),
    "extreme overlapping groups": pf.group_lasso([*OVERLAPPING, [0]], [1, 2, 0, np.inf]),
    "extreme latent groups": pf.latent_group_lasso([[0, 1], [1, 2], [2, 3]], [1, np.inf, 2], dim=P),
    "uneven box": pf.Box([0, -1, -np.inf, -2, 0, -np.inf], [0, 2, 1, np.inf, 1, np.inf]),
    "shifted terms": pf.Box(np.ones(P), 2) + pf.Box(-1.5 * np.ones(P), -1.5),
    "zero times": 0 * pf.isotonic(P) + 0 * pf.Ball(P) + pf.lasso(P),
    "many terms": sum(pf.Ball(2).on([i, j], P) for i in range(P) for j in range(i)) / 5,
    "written differences": pf.from_support(P, lambda b: cp.tv(b) + 2 * cp.norm(b[[0, 2]] - cp.sum(b) / 6, "inf")),
    "written with a variable": pf.from_support(P, lambda b: (cp.norm1(z := cp.Variable(P, nonneg=True)), [b <= z])),
    "written without a notation": pf.from_constraints(P, lambda u: [cp.geo_mean(1 - u[:2]) >= 0.5, cp.abs(u) <= 1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECIAL)
def test_special_spellings(name):
    problem = pf.Problem(X, Y, SPECIAL[name], intercept=True)
    assert_script_is_right(problem, X, Y, 2.0)
    assert_steps_are_right(problem, X, Y, 2.0)


@pytest.mark.parametrize("decorated", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss(name, decorated):
    problem, y = problem_with(name, decorated)
    assert_script_is_right(problem, X, y, 0.3)
    assert_steps_are_right(problem, X, y, 0.3)


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_and_its_lagrangian(name):
    problem = pf.Problem(X, Y, pf.lasso(P) + 0.5 * pf.fused_lasso(P), offset=OFFSET, **OPTIONS[name])
    assert_script_is_right(problem, X, Y, 1.0)
    model, names = assert_steps_are_right(problem, X, Y, 1.0)
    # At the optimal multipliers, the least Lagrangian is the optimum. A box keeps their error from mattering.
    parts = [*model.penalty_parts, *model.further]
    domain = [need for part in parts for need in part.domain]
    fixed = {symbol.name: names[symbol.name].value for symbol in variables_in(model.dual.formulas)}
    names = namespace(model, X, Y, 1.0, [model.lagrangian, *domain]) | fixed | {"eta": cp.Variable(N)}
    lagrangian = eval(model.lagrangian.show("code"), names)
    needs = [eval(need.show("code"), names) for need in domain] + [cp.abs(x) <= 30 for x in lagrangian.variables()]
    assert solved(cp.Minimize(lagrangian), needs).value == pytest.approx(problem.solve(1.0).objective, rel=1e-5)


@pytest.mark.parametrize("design", [None, sparse.csr_array(X), pd.DataFrame(X), aslinearoperator(X)], ids=type)
def test_every_kind_of_design(design):
    problem = pf.Problem(design, Y, pf.fused_lasso(N if design is None else P))
    assert_script_is_right(problem, design, Y, 1.0)
    assert_steps_are_right(problem, np.eye(N) if design is None else X, Y, 1.0)


def test_at_lam_0_only_the_domain_of_the_penalty_is_left():
    assert_script_is_right(pf.Problem(X, Y, pf.lasso(P) + pf.isotonic(P)), X, Y, 0.0)


def check_tree(number):
    rng = np.random.default_rng(number)
    K = tree(lambda options: options[rng.integers(len(options))], rng, dim := int(rng.integers(2, 7)), depth=3).K
    assert_script_is_right(pf.Problem(X[:, :dim], Y, K), X[:, :dim], Y, rng.uniform(0.5, 5), 1e-4)


@pytest.mark.parametrize("number", range(4))
def test_random_tree(number):
    check_tree(number)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(4, int(os.environ.get("POLARFIT_TREES", 100))))
def test_many_random_trees(number):
    check_tree(number)


@pytest.mark.parametrize(
    ("K", "options", "lines"),
    [
        (pf.lasso(P), {}, ["norm(X'r, inf) <= lam", "lambda_max = norm(X'y, inf)", "0.5 norm(y - X b, 2)^2"]),
        (pf.lasso(P) + pf.generalized_lasso(ROOT), {}, ["X'r = u + D'v", "norm(u, inf) <= lam", "norm(v, inf) <= lam"]),
        (pf.group_lasso(GROUPS), {"intercept": True}, ["norm((X'r)_g, 2) <= lam w_g  for each g", "1'r = 0"]),
        (pf.lasso(P) & 2 * pf.Ball(P), {}, ["norm(X'r, inf) <= lam", "norm(X'r, 2) <= 2 lam"]),
        (pf.hull(pf.lasso(P), 2 * pf.Ball(P)), {}, ["lam max(norm(b, 1), 2 norm(b, 2))"]),
        (TABLE["from_constraints-k-support"].K, {}, ["sum_largest(u^2, 2) <= 1"]),
        (pf.lasso(P), OPTIONS["simplex"], ["1'b = 1"]),
    ],
)
def test_what_a_teacher_would_write(K, options, lines):
    text = str(pf.Problem(X, Y, K, **options).explain())
    assert [line for line in lines if line not in text] == []


def test_the_fused_signal_ends_in_its_box_constrained_form():
    text = " ".join(str(pf.Problem(None, Y, pf.fused_lasso(N)).explain()).split())
    assert "minimize over u 0.5 norm(y - D'u, 2)^2 subject to norm(u, inf) <= lam" in text
    assert "b = y - D'u" in text
    assert "partial sums of v" in text


@pytest.mark.parametrize("options", [{}, {"intercept": True}])
def test_eliminating_the_residual_keeps_the_solution(options):
    problem = pf.Problem(None, Y, pf.lasso(N) + pf.trend_filter(N), **options)
    residual, reduced = _without_residual(model := Model(problem))
    names = namespace(model, None, Y, 0.5, reduced.formulas)
    objective, *needs = (eval(formula.show("code"), names) for formula in reduced.formulas)
    solved(cp.Minimize(objective), needs)
    np.testing.assert_allclose(eval(residual.show("code"), names).value, problem.solve(0.5).residual, atol=1e-5)


@pytest.mark.parametrize("options", [{"loss": pf.huber(1)}, {"loss": pf.quantile(0.5)}, {"sample_weight": WEIGHTS}])
def test_a_residual_that_leaves_the_fit_open_is_not_said_to_give_it(options):
    text = str(pf.Problem(None, Y, pf.fused_lasso(N), **options).explain())
    assert "gives the coefficients" not in text
    assert "partly open" in text


def test_constraints_that_exclude_0():
    text = str(pf.Problem(X, Y, pf.lasso(P), constraints=[pf.bounds(-0.1), lambda b: [cp.sum(b) == 1]]).explain())
    assert "a solution has b = 0" not in text
    assert "b >= -0.1" in text


def test_the_legend_calls_each_matrix_by_its_own_name():
    K = pickle.loads(pickle.dumps(pf.generalized_lasso(ROOT) + pf.fused_lasso(P)))
    text = " ".join(str(pf.Problem(X, TIMES, K, "cox", ridge=ROOT.T @ ROOT).explain()).split())
    assert all(words in text for words in ["(D2 b)_j = b_{j+1} - b_j", "Q = R2'R2"])
    assert "cumsum" not in text


def test_subscripts_are_listed():
    assert re.search(r"for each i in S\d?, k", str(problem_with("multinomial", True)[0].explain()))


def test_greek_labels_need_no_unicode_engine():
    assert pf.Problem(pd.DataFrame(X[:, :2], columns=["TNF-β", "≥65"]), Y, pf.lasso(2)).explain().latex.isascii()


def test_labels_stay_text():
    names = ["a_1$", "{0}%", "<b>&", "\\input{x}", "two\nlines", '"""; 1/0 #']
    K = pf.group_lasso({name: [name] for name in names})
    problem = pf.Problem(pd.DataFrame(X, columns=names), np.where(Y > 0, *names[4:]), K, "logistic")
    derivation = pickle.loads(pickle.dumps(problem.explain()))
    assert_script_is_right(problem, X, problem.y, 0.5)
    assert all(escaped in derivation.latex for escaped in (r"a\_1\$", r"\{0\}\%"))
    assert not re.search(r"<b>|\\input", derivation.latex + problem._repr_latex_() + problem.K._repr_latex_())
    assert "two lines" in str(derivation)


def test_large_data_are_symbols():
    p = 200_000
    derivation = pf.Problem(None, np.zeros(p), pf.fused_lasso(p) + pf.lasso(p, np.arange(p))).explain()
    assert max(map(len, [str(derivation), derivation.latex, derivation.code])) < 8000
    assert derivation.data["D"].shape == (p - 1, p)
