"""A model apart from its training data, and the fields of its file. docs/analysis.md describes them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_array, as_flag, frozen
from polarfit.penalties.solver.certificate import Certificate
from polarfit.problems.data.tables import Axes
from polarfit.problems.formulas.expressions import Expression
from polarfit.problems.formulas.recipe import Recipe
from polarfit.problems.losses.cox_curves import Baseline
from polarfit.problems.models.document import decode, encode, read_document, write_document
from polarfit.problems.models.links import MEANS, link_of
from polarfit.problems.models.pattern import pattern_of
from polarfit.problems.models.prediction import Predicts, Rule, baseline_of
from polarfit.problems.models.summary import Summary, coefficient_summary, facts_of
from polarfit.problems.results import Result
from polarfit.problems.solution import Solution
from polarfit.problems.specification import Specification


@dataclass(frozen=True, eq=False, repr=False)
class Model(Result, Predicts):
    """What `load` returns. It predicts and summarizes as the fit did, and holds no training rows.

    >>> import polarfit as pf, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pf.Problem([[1], [2]], [2, 4], pf.lasso(1)).solve(5).save(f"{folder}/model.json")
    ...     model = load(f"{folder}/model.json")
    >>> model.coef.round(12), model.certificate.ok
    (array([1.]), True)
    """

    rule: Rule
    baseline: Baseline | None
    certificate: Certificate
    has_intercept: bool
    pieces: Array | None
    facts: dict[str, Any]

    @classmethod
    def of(cls, problem: Specification, lam: float, solution: Solution) -> "Model":
        rule, facts, pieces = Rule.of(problem, solution), facts_of(problem, lam, solution), pattern_of(solution).pieces
        return cls(rule, baseline_of(problem, rule.coef), solution.certificate, problem.intercept, pieces, facts)

    @property
    def _rule(self) -> Rule:
        return self.rule

    @property
    def _baseline(self) -> Baseline | None:
        return self.baseline

    @property
    def coef(self) -> Any:
        return self.rule.axes.label(self.rule.coef, "coef")

    @property
    def intercept(self) -> Any:
        return self.rule.intercept

    @property
    def lam(self) -> float:
        return float(self.facts["lam"])

    @property
    def classes(self) -> Array | None:
        return self.rule.axes.classes

    def summary(self) -> Summary:
        return coefficient_summary(self.rule, self.has_intercept, self.pieces, self.facts)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary())

    def _facts(self) -> dict[str, Any]:
        return {name: self.facts[name] for name in ("formula", "loss", "lam", "nonzero") if name in self.facts}

    def save(self, file: Any) -> None:
        rule, axes = self.rule, self.rule.axes
        if not self.certificate.ok:
            raise ValueError("this fit is not certified, so it is not saved")
        if (link := link_of(rule.mean)) is None:
            raise ValueError(f"the mean of the {rule.loss} loss is none of {list(MEANS)}, so it cannot be saved")
        content = {
            "loss": rule.loss,
            "link": link,
            "coef": rule.coef.tolist(),
            "intercept": np.asarray(rule.intercept).tolist() if self.has_intercept else None,
            "variables": _write_index(axes.coordinates),
            "is_signal": axes.is_signal,
            "tasks": _write_index(axes.tasks),
            "classes": None if axes.classes is None else _write_classes(axes.classes),
            "needs_offset": rule.needs_offset,
            "formula": rule.formula and _write_formula(rule.formula),
            "baseline": self.baseline and _write_baseline(self.baseline),
            "pieces": None if self.pieces is None else self.pieces.tolist(),
            "summary": encode([list(pair) for pair in self.facts.items()]),
            "certificate": {name: encode(value) for name, value in asdict(self.certificate).items()},
        }
        write_document(file, content)


def _write_index(index: pd.Index | None) -> dict[str, Any] | None:
    return None if index is None else {"labels": encode(index.tolist()), "names": encode(list(index.names))}


def _read_index(stored: dict[str, Any] | None, length: int) -> pd.Index | None:
    if stored is None:
        return None
    labels, names = decode(stored["labels"]), decode(stored["names"])
    if len(labels) != length:
        raise ValueError(f"there are {len(labels)} labels for {length} coefficients")
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return pd.Index(labels, name=names[0], tupleize_cols=False)


def _write_classes(classes: Array) -> dict[str, Any]:
    return {"labels": encode(list(classes)), "dtype": classes.dtype.str}


def _read_classes(stored: dict[str, Any] | None, count: int) -> Array | None:
    if stored is None:
        return None
    if len(labels := decode(stored["labels"])) != count:
        raise ValueError(f"there are {len(labels)} classes, but the coefficients are for {count}")
    return np.fromiter(labels, dtype=object).astype(np.dtype(stored["dtype"]))


def _check_safe(recipe: Recipe) -> None:
    for expression in [*recipe.factors, *recipe.offsets, *recipe.strata]:
        if (part := expression.unsafe_part(recipe.kinds, recipe.context)) is not None:
            raise ValueError(
                f"the formula's term {expression.text} uses {part}, which is not allowed in a saved model, since "
                "loading must never run code from a file. Compute it as a column of the table, or use a transform "
                "that the manual lists under 'Saved models'"
            )


def _write_formula(recipe: Recipe) -> dict[str, Any]:
    _check_safe(recipe)
    return {
        "text": recipe.text,
        "terms": [list(map(list, term)) for term in recipe.terms],
        "offsets": list(map(list, recipe.offsets)),
        "strata": list(map(list, recipe.strata)),
        "inputs": recipe.kinds,
        "levels": {name: encode(levels) for name, levels in recipe.levels.items()},
        "state": {name: encode(state) for name, state in recipe.state.items()},
    }


def _read_formula(stored: dict[str, Any] | None, variables: pd.Index | None) -> Recipe | None:
    if stored is None:
        return None

    def expressions(pairs: list[list[str]]) -> tuple[Expression, ...]:
        return tuple(Expression(str(text), method) for text, method in pairs)

    levels, state = ({name: decode(value) for name, value in stored[key].items()} for key in ("levels", "state"))
    terms, specials = tuple(map(expressions, stored["terms"])), map(expressions, (stored["offsets"], stored["strata"]))
    columns = () if variables is None else tuple(variables)
    recipe = Recipe(
        stored["text"], terms, dict(stored["inputs"]), next(specials), next(specials), {}, columns, levels, state
    )
    _check_safe(recipe)
    return recipe


def _write_baseline(baseline: Baseline) -> dict[str, Any]:
    return {
        "strata": encode(baseline.labels),
        "times": [times.tolist() for times in baseline.times],
        "log_hazards": [hazards.tolist() for hazards in baseline.log_hazards],
    }


def _read_baseline(stored: dict[str, Any] | None) -> Baseline | None:
    if stored is None:
        return None
    labels = decode(stored["strata"])
    times, hazards = ([as_array(part, key) for part in stored[key]] for key in ("times", "log_hazards"))
    if list(map(len, times)) != list(map(len, hazards)) or len(times) != (1 if labels is None else len(labels)):
        raise ValueError("the baseline's strata, times and hazards differ in number")
    return Baseline(labels, times, hazards)


def _read_model(content: dict[str, Any]) -> Model:
    coef, has_intercept = as_array(content["coef"], "coef"), content["intercept"] is not None
    intercept = as_array(content["intercept"] if has_intercept else np.zeros(coef.shape[1:]), "intercept")
    if coef.ndim not in (1, 2) or intercept.shape != coef.shape[1:]:
        raise ValueError(f"coef has shape {coef.shape}, and the intercept {intercept.shape}")
    outputs, labels = intercept.size, _read_index(content["variables"], len(coef))
    tasks, classes = _read_index(content["tasks"], outputs), _read_classes(content["classes"], max(outputs, 2))
    is_signal = as_flag(content["is_signal"], "is_signal")
    axes = Axes(labels if is_signal else None, None if is_signal else labels, tasks, classes, outputs, is_signal)
    rule = Rule(
        coef,
        intercept if intercept.ndim else float(intercept),
        axes,
        str(content["loss"]),
        MEANS[content["link"]],
        as_flag(content["needs_offset"], "needs_offset"),
        _read_formula(content["formula"], labels),
    )
    certificate = Certificate(**{name: decode(value) for name, value in content["certificate"].items()})
    pieces = None if content["pieces"] is None else frozen(np.array(content["pieces"], int).reshape(coef.size))
    facts = dict(decode(content["summary"]))
    return Model(rule, _read_baseline(content["baseline"]), certificate, has_intercept, pieces, facts)


def load(file: Any) -> Model:
    """The model that `fit.save` wrote. It runs no code from the file, and refuses one that was edited or is newer.

    >>> import polarfit as pf, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pf.Problem([[1], [2]], [2, 4], pf.lasso(1)).solve(5).save(f"{folder}/model.json")
    ...     load(f"{folder}/model.json").predict([[3]]).round(12)
    array([3.])
    """
    content = read_document(file)
    try:
        return _read_model(content)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{file} is not a valid model: {cause}") from None
