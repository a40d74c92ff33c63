"""What the intervals are for: linear functions of the selected model's coefficients."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.inference.selection.model import Model
from polarfit.penalties.arrays import Matrix, as_matrix, dense, scale_rows
from polarfit.penalties.labels import Labelled, in_order, pairs, read, read_named
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sets.structure import LinearTrend
from polarfit.problems.data.tables import names
from polarfit.problems.specification import Specification


def coefficient_labels(problem: Specification) -> pd.Index | None:
    """With several outputs, a label is a pair of a variable and an output."""
    variables = problem.axes.coordinates
    if problem.loss.is_vector:
        return variables
    return pairs(range(problem.p) if variables is None else variables, problem.axes.outputs)


class Contrasts(NamedTuple):
    """Sparse rows on the coefficients in the units of X, with their labels and a phrase for them.

    `facts` are for the table's `attrs`.
    """

    rows: Matrix
    labels: Any
    subject: str
    facts: dict[str, Any]


def _differences(problem: Specification, kind: str) -> Contrasts:
    if kind not in ("jumps", "kinks"):
        raise ValueError(f'contrasts must be "jumps", "kinks", or a matrix with a row for each contrast, not {kind!r}')
    if not problem.loss.is_vector:
        raise ValueError(f"contrasts={kind!r} needs one response; pass a matrix on the coefficients read by rows")
    rows, subject = sparse.eye_array(problem.p, format="csr"), "the jumps b[j] - b[j - 1]"
    rows = rows[1:] - rows[:-1]
    if kind == "kinks":
        subject = "the second differences"
        if isinstance(trend := problem.K.structure, LinearTrend):
            rows, subject = scale_rows(1 / np.diff(trend.positions), rows), "the changes of slope"
        rows = rows[1:] - rows[:-1]
    return Contrasts(rows, names(problem.axes.coordinates, 1 + np.arange(rows.shape[0])), subject, {})


def _given(problem: Specification, contrasts: Any) -> Contrasts:
    labels, count = coefficient_labels(problem), problem.program.coef_count
    if isinstance(contrasts, Mapping):
        if not contrasts or not all(map(pd.api.types.is_list_like, contrasts.values())):
            raise ValueError('a dict of contrasts maps each name to its weights, as in {"a - b": {"a": 1, "b": -1}}')
        parts = [_given(problem, _padded(weights, labels, count)).rows for weights in contrasts.values()]
        table = Labelled(sparse.vstack(parts), pd.Index(list(contrasts), tupleize_cols=False))
    elif len((table := read(contrasts)).shape) == 1:
        table = Labelled(np.asarray(dense(in_order(table, labels, "contrasts", 0).values))[None])
    else:
        table = in_order(table, labels, "contrasts", 1) if table.shape else table
    rows = sparse.csr_array(as_matrix(table, "contrasts"))
    if rows.shape[1] != count:
        raise ValueError(f"contrasts has shape {rows.shape}, but needs a column for each of the {count} coefficients")
    return Contrasts(rows, names(table.rows, np.arange(rows.shape[0])), "the contrasts", {})


def _padded(weights: Any, labels: pd.Index | None, count: int) -> Any:
    """Weights that name only some of the variables, with 0 for the others."""
    if (table := read_named(weights)).rows is None:
        return weights
    labels = pd.RangeIndex(count) if labels is None else labels
    if len(unknown := table.rows.difference(labels, sort=False)):
        raise ValueError(f"contrasts names {unknown[:5].tolist()}, which are not among the variables")
    return table.values.reindex(labels, fill_value=0)


def read_contrasts(contrasts: Any, model: Model) -> Contrasts:
    problem = model.fit.problem
    if contrasts is not None:
        return _differences(problem, contrasts) if isinstance(contrasts, str) else _given(problem, contrasts)
    sets, labels = model.tied_sets(), coefficient_labels(problem)
    leaders = np.array([members[0] for members in sets], dtype=int)
    listed = [names(labels, members).tolist() for members in sets if len(members) > 1]
    subject = "the coefficients" + " (a row stands for all those tied to it)" * bool(listed)
    rows = Triplets.picking(leaders, problem.program.coef_count).tocsr()
    facts: dict[str, Any] = {"tied": {members[0]: tuple(members) for members in listed}}
    if problem.standardize:
        norms = problem.program.design.scale[leaders // problem.loss.outputs]
        facts["column_norms"] = dict(zip(names(labels, leaders).tolist(), norms.tolist()))
    return Contrasts(rows, names(labels, leaders), subject, facts)
