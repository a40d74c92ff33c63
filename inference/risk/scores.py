"""The score that cross-validation judges by: a function, a scikit-learn scorer, or concordance."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.problems.losses import Loss
from polarfit.problems.losses.cox import Cox
from polarfit.problems.losses.cox_curves import concordance, concordant_share


class Score(NamedTuple):
    """`of(loss, rows, predictor)` is the score on some rows, from their linear predictor with its offset."""

    name: str
    greater_is_better: bool
    of: Callable[[Loss, Array, Array], float]


def _mean(loss: Loss, predictor: Array) -> Array:
    return loss.mean(predictor)[:, 0] if loss.is_vector else loss.mean(predictor)


def _by_function(function: Callable[[Any, Array], float], loss: Loss, rows: Array, predictor: Array) -> float:
    return function(loss.response[rows], _mean(loss, predictor))


def _by_concordance(loss: Any, rows: Array, predictor: Array) -> float:
    found = concordant_share(loss.y[rows], predictor[:, 0], loss.codes[rows], loss.weights[rows])
    if np.isnan(found):
        raise ValueError("the test rows of a fold have no comparable pair, so no concordance; use fewer folds")
    return found


def _by_scorer(scorer: Any, name: str, coded: bool, loss: Loss, rows: Array, predictor: Array) -> float:
    """A scorer that was named cannot be told the positive class, so it sees the classes `coded` as 0, 1, ..."""
    from polarfit.inference.risk.predicted import PredictedClasses, PredictedValues

    y, weights = loss.response[rows], loss.weights[rows]
    if (classes := loss.classes) is None:
        model: Any = PredictedValues(_mean(loss, predictor))
    else:
        if coded:
            y, classes = np.argmax(y[:, None] == classes, axis=1), np.arange(len(classes))
        model = PredictedClasses(classes, predictor, loss.mean(predictor) if loss.is_likelihood else None)
    try:
        found = scorer(model, predictor, y, **({"sample_weight": weights} if np.ptp(weights) else {}))
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"the score {name} cannot judge a fold under the {loss.name} loss: {error}") from error
    if np.isnan(found):
        raise ValueError(f"the score {name} is not defined on the test rows of a fold; use fewer or stratified folds")
    return float(found)


def _refuse_greater_is_better(function: Any) -> None:
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", "")
    if function is concordance:
        raise ValueError('a function as score must be lower for a better fit; pass score="concordance"')
    if _is_from_sklearn(function) and name.endswith(("_score", "_corrcoef")):
        from sklearn.metrics import get_scorer_names

        short = name.removesuffix("_score")
        remedy = f'"{short}"' if short in get_scorer_names() else f"sklearn.metrics.make_scorer({name})"
        raise ValueError(
            f"a function as score must be lower for a better fit, but {name} is higher; pass score={remedy}"
        )


def _is_from_sklearn(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("sklearn.")


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        return True
    return True


def read_score(score: Any, loss: Loss) -> Score | None:
    if score is None or (isinstance(score, str) and score == "deviance"):
        return None
    if isinstance(score, str) and score == "concordance":
        if not isinstance(loss, Cox):
            raise ValueError(f'score="concordance" needs the Cox loss, not {loss.name}; for classes, use "roc_auc"')
        return Score(score, True, _by_concordance)
    if not (isinstance(score, str) or callable(score)):
        raise TypeError(
            f"score must be a scorer's name or a function of (y, predicted_mean), not {type(score).__name__}"
        )
    _refuse_greater_is_better(score)
    if isinstance(score, str) or (_is_from_sklearn(score) and not inspect.isfunction(score)):
        from sklearn.metrics import get_scorer

        if isinstance(loss, Cox):
            raise ValueError('scikit-learn\'s scorers do not apply to the Cox loss; use score="concordance"')
        name = str(score)
        return Score(name, True, partial(_by_scorer, get_scorer(score), name, isinstance(score, str)))
    if not _takes_two(score):
        raise TypeError("score must be a function of (y, predicted_mean), a scorer's name, or from make_scorer")
    return Score(getattr(score, "__name__", "score"), False, partial(_by_function, score))
