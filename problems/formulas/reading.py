"""From a formula and a table to the arguments of a problem."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import as_flag
from polarfit.penalties.labels import Labelled
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import ByName
from polarfit.penalties.sizes import MOST_DENSE, check_dense
from polarfit.problems.formulas.expressions import Expression
from polarfit.problems.formulas.inputs import as_table, check_bare, column_of, kind_of, prepared
from polarfit.problems.formulas.penalty import term_lasso, term_name
from polarfit.problems.formulas.recipe import Recipe, Term, formula_errors, side_by_side
from polarfit.problems.losses import Loss, as_loss
from polarfit.problems.losses.cox import Cox, with_strata
from polarfit.problems.specification import Specification

P = TypeVar("P", bound=Specification)

_CONSTANT: Term = (Expression("1", "literal"),)


def _sides(formula: str, available: list[str]) -> tuple[list[Term], list[Term]]:
    from formulaic import Formula, SimpleFormula

    with formula_errors():
        parsed: Any = Formula.from_spec(formula, context={"__formulaic_variables_available__": available})
    sides: list[Any] = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, SimpleFormula) and len(side) for side in sides):
        raise ValueError(f"formula must be of the form 'response ~ terms', with no |, but is {formula!r}")
    left, right = (
        [tuple(Expression(factor.expr, factor.eval_method.value) for factor in term.factors) for term in side]
        for side in sides
    )
    return left, right


def _check_distinct(formula: str, rest: list[str], factors: list[Expression]) -> None:
    """formulaic knows a factor by its text alone, so it would merge a column named 1 with the intercept."""
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.types import Token

    tokens = list(tokenize(formula))
    columns = {token.token for token in tokens if token.kind is Token.Kind.NAME}
    columns.update(rest if any(token.token == "." for token in tokens) else ())
    if clash := columns & {"1", *(factor.text for factor in factors if factor.method != "lookup")}:
        raise ValueError(
            f"the column {min(clash)!r} cannot be told from the formula's own term {min(clash)}; rename it"
        )


def _parse(formula: str, table: pd.DataFrame, set_aside: list[str]) -> tuple[list[Term], list[Term]]:
    """A dot stands for the columns that are not the response, the weights, an offset or the strata."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ a + b', not {type(formula).__name__}")
    left, right = _sides(formula, [])
    special = [factor for term in right for factor in term if factor.call in ("offset", "strata")]
    taken = {name for factor in [*special, *(f for term in left for f in term)] for name in factor.names}
    rest = [name for name in table.columns if name not in taken.union(set_aside)]
    _check_distinct(formula, list(map(str, rest)), [factor for term in right for factor in term])
    left, right = _sides(formula, list(map(str, rest)))
    if any(len(term) > 1 for term in left):
        raise ValueError("the left side of a formula takes no interactions; write arithmetic as I(a * b)")
    if any(len(term) > 1 and set(term) & set(special) for term in right):
        raise ValueError("offset(...) and strata(...) must be terms of their own, and not part of an interaction")
    return left, right


def _kinds(table: pd.DataFrame, factors: list[Expression], context: Mapping[str, Any]) -> dict[str, str]:
    """Numbers that only name levels keep their type, and so their look in the names of the columns."""
    from formulaic.transforms import TRANSFORMS

    kinds: dict[str, str] = {}
    for factor in factors:
        factor.check_spelling(table.columns, context)
        for name in factor.names:
            if factor.method == "python" and name not in table.columns and (name in context or name in TRANSFORMS):
                continue
            kind = kind_of(column := column_of(table, name))
            if factor.method == "lookup":
                check_bare(column)
            if kind != "number" or factor.call not in ("C", "strata"):
                kinds[name] = kind
            kinds.setdefault(name, "other")
    return kinds


def _response(left: list[Term], table: pd.DataFrame, context: dict[str, Any]) -> Any:
    columns = []
    for (factor,) in left:
        if factor.method == "lookup":
            columns.append(column_of(table, factor.text).reset_index(drop=True))
            continue
        own = Recipe(factor.text, (), _kinds(table, [factor], context), context=context)
        value = own.evaluate(factor, prepared(table, own.kinds))
        if np.shape(value)[:1] != (len(table),):
            raise ValueError(f"the response {factor.text} must have a value for each row")
        columns.append(pd.DataFrame(value) if np.ndim(value) > 1 else pd.Series(value, name=factor.text))
    return (columns[0] if len(columns) == 1 else pd.concat(columns, axis=1)).set_axis(table.index)


def _check_size(recipe: Recipe, inputs: pd.DataFrame) -> None:
    levels = {
        factor: len(pd.unique(np.asarray(recipe.evaluate(factor, inputs))))
        for factor in recipe.factors
        if factor.call == "C" or (factor.method == "lookup" and recipe.kinds[factor.text] == "level")
    }
    widths = {term: prod(levels.get(factor, 1) for factor in term) for term in recipe.terms}
    widest = max(widths, key=widths.__getitem__)
    advice = f"{term_name(widest)!r} has {widths[widest]:,} levels. Merge rare levels, or pass a sparse X to Problem"
    check_dense(len(inputs), sum(widths.values()), "the formula", advice, max(MOST_DENSE, 2 * inputs.size))


def _check_row_by_row(recipe: Recipe, inputs: pd.DataFrame) -> None:
    """A term such as I(x - x.mean()) would be computed anew from whichever rows are predicted together."""
    for factor in [*recipe.factors, *recipe.offsets, *recipe.strata]:
        if factor.unsafe_part(recipe.kinds, recipe.context) is None:
            continue
        if isinstance(whole := recipe.evaluate(factor, inputs), dict):
            whole = side_by_side(*whole.values())
        whole = np.asarray(whole).reshape(len(inputs), -1)
        codes = pd.factorize(whole[:, 0], sort=True)[0]
        for row in {int(codes.argmin()), int(codes.argmax()), len(codes) - 1}:
            alone = recipe.evaluate(factor, inputs.iloc[[row]].reset_index(drop=True))
            alone = np.asarray(side_by_side(*alone.values()) if isinstance(alone, dict) else alone).ravel()
            numeric = whole.dtype.kind == alone.dtype.kind == "f"
            if not (np.allclose(alone, whole[row], 1e-9, 0, True) if numeric else np.array_equal(alone, whole[row])):
                raise ValueError(
                    f"{factor.text} depends on other rows than its own, so new rows could not be predicted. Use "
                    "center(x), scale(x) or bs(x), which remember the training data, or add it to the table as a column"
                )


def _learn(recipe: Recipe, table: pd.DataFrame) -> tuple[Recipe, pd.DataFrame, dict[Term, list[int]]]:
    """The recipe with its state, X, and the columns of each term."""
    inputs = prepared(table, recipe.kinds)
    _check_size(recipe, inputs)
    matrix = recipe.materialize(inputs)
    spec, kept, members = matrix.model_spec, list[int](), {}
    for term, indices in spec.term_indices.items():
        if term.degree and indices:
            key = tuple(Expression(factor.expr, factor.eval_method.value) for factor in term.factors)
            members[key] = list(range(len(kept), len(kept) + len(indices)))
            kept += indices
    if not kept:
        raise ValueError(f"{recipe.text!r} gives no columns besides the intercept")
    levels = {
        text: list(state["categories"]) for text, (_, state) in spec.encoder_state.items() if "categories" in state
    }
    columns = tuple(spec.column_names[at] for at in kept)
    recipe = replace(recipe, columns=columns, levels=levels, state=spec.transform_state)
    recipe.check_levels(inputs, table.index)
    _check_row_by_row(recipe, inputs)
    return recipe, pd.DataFrame(np.asarray(matrix, dtype=float)[:, kept], table.index, list(columns)), members


def _with_constant(right: list[Term], loss: Loss, intercept: Any) -> bool:
    """The Cox loss absorbs a constant, so its factors are coded as under an intercept."""
    if not loss.allows_intercept:
        return True
    if intercept is not None and as_flag(intercept, "intercept") and _CONSTANT not in right:
        raise ValueError("the formula drops the intercept, but intercept=True")
    return _CONSTANT in right if intercept is None else bool(intercept)


def _users_set(K: Any, columns: pd.Index) -> Any:
    if isinstance(K, ByName) and K._naming is not None and K.dim < len(columns):
        try:
            return K._naming.bind(K, columns)  # it counted each term as one column
        except ValueError as error:
            raise ValueError(
                f"{K!r} does not suit the formula's {len(columns)} columns: {error}. K may also be a function of "
                "their number, or a dict of weights for the terms"
            ) from error
    K = K(len(columns)) if callable(K) else K
    if isinstance(K, ConvexSet) and K.dim % len(columns):
        raise ValueError(
            f"{K!r} has dimension {K.dim}, but the formula gives {len(columns)} columns: {columns[:20].tolist()}. "
            "K may also be a function of their number, such as pf.lasso"
        )
    return K


def from_formula(build: Callable[..., P], formula: str, data: Any, K: Any, options: dict[str, Any]) -> P:
    table, context = as_table(data, "data"), dict(options.pop("context", None) or {})
    named = {key: name for key in ("sample_weight", "offset") if isinstance(name := options.get(key), str)}
    left, right = _parse(formula, table, list(named.values()))
    loss = as_loss(options.pop("loss", "cox" if left[0][0].call == "Surv" else "squared"))
    if left[0][0].call == "Surv" and not isinstance(loss, Cox):
        raise ValueError(f"a response Surv(...) needs the Cox loss, not {loss!r}")
    offsets, strata = (tuple(term[0] for term in right if term[0].call == call) for call in ("offset", "strata"))
    if offsets and options.get("offset") is not None:
        raise ValueError("the formula has an offset(...), so offset= cannot be given as well")
    if "offset" in named:
        offsets = (Expression(named["offset"], "lookup"),)
    terms = [term for term in right if term != _CONSTANT and term[0].call not in ("offset", "strata")]
    has_constant = _with_constant(right, loss, options.get("intercept"))
    kinds = _kinds(table, [*(factor for term in terms for factor in term), *offsets, *strata], context)
    y = _response(left, table, context)
    if y.ndim == 1 and kind_of(y) == "level" and loss.is_location:
        raise TypeError(f'the response {y.name!r} holds text or categories; pass loss="logistic" or "multinomial"')
    recipe = Recipe(formula, (*[_CONSTANT] * has_constant, *terms), kinds, offsets, strata, context)
    recipe, X, members = _learn(recipe, table)
    if "sample_weight" in named:
        options["sample_weight"] = column_of(table, named["sample_weight"])
    if offsets:
        options["offset"] = recipe.offset(table)
    if options.get("intercept") is None:
        options["intercept"] = has_constant and loss.allows_intercept
    by_terms = K is None or isinstance(K, Mapping)
    penalty = lasso(X.shape[1]) if by_terms else _users_set(K, X.columns)
    loss = with_strata(loss, Labelled(recipe.stratum_labels(table)) if strata else None)
    problem = build(X, y, penalty, loss, **options)
    if by_terms:
        loss, scale = problem.loss, problem.program.design.scale
        penalty = term_lasso(X, members, recipe.levels, loss.weights, has_constant, scale, loss.outputs, K or {})
        problem = problem.replace(K=penalty)
    problem.__dict__["formula"] = recipe
    return problem
