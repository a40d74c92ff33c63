"""A test of each selected group as a whole (Loftus and Taylor, 2015)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from polarfit.inference.arguments import problem_of, require_fit
from polarfit.inference.parallel import counted
from polarfit.inference.risk.degrees import require_gaussian
from polarfit.inference.selection.contrasts import coefficient_labels
from polarfit.inference.selection.selective import Selection
from polarfit.inference.selection.table import stated
from polarfit.penalties.arrays import Array
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.named.groups import group_lasso
from polarfit.problems.data.tables import names
from polarfit.problems.fit import Fit


def _members(fit: Fit, groups: Any) -> list[Array]:
    """The coefficients of each group, and each other coefficient by itself."""
    problem = fit.problem
    if groups is not None:
        problem = problem.replace(K=group_lasso(groups, dim=problem.program.coef_count))
    form = problem.program.form
    A, starts, sizes = form.A.tocsr(), form.C.starts[form.C.sizes > 1], form.C.sizes[form.C.sizes > 1]
    found = [np.unique(A.indices[A.indptr[start] : A.indptr[start + size]]) for start, size in zip(starts, sizes)]
    if groups is None and not (found and all(map(len, found))):
        raise ValueError(f"{problem.K!r} does not show its groups of coefficients; pass groups=, as for group_lasso")
    alone = np.setdiff1d(np.arange(form.dim), np.concatenate([[], *found]))
    return sorted([*found, *alone[:, None]], key=lambda group: group[0])


def _test(selection: Selection, rank: int, part: Array) -> tuple[float, float]:
    """The statistic and the p-value."""
    if not (length := float(np.linalg.norm(part))):
        return 0.0, 1.0
    z = length / selection.noise.sigma
    law = selection.law(part / length, rank, lambda _: [-z])[0]
    return z * z, float(expit(law.log_odds(z))) if law.above else 1.0


def selective_group_tests(
    fit: Fit, sigma: float | None = None, groups: Any = None, condition: str = "signs"
) -> pd.DataFrame:
    """Test whether each selected group adds anything to the rest of the selected model.

    The `statistic` is the rise in the residual sum of squares when the group is left out, over sigma^2, and `df` is
    the fall in rank. Its chi-squared or F law is truncated to the values that give the same selection. `groups` is
    as in `group_lasso`, and defaults to those of K. The rest is as in `selective_intervals`.

    >>> import polarfit as pf
    >>> fit = pf.Problem(None, [0, 3, 1, 0], pf.group_lasso([0, 0, 1, 1], weights=1)).solve(2)
    >>> selective_group_tests(fit, sigma=1).round(4)
        group  df  statistic  p_value
    0  (0, 1)   2        9.0   0.0821
    Exact: each p-value tests whether its group's coefficients are all 0 in the selected model, given
    that the model and its signs were selected.
    """
    require_fit(fit)
    require_gaussian(problem_of(fit), "selective_group_tests")
    members, selection = _members(fit, groups), Selection(fit, sigma, condition, "selective_group_tests")
    labels, count = coefficient_labels(fit.problem), fit.problem.program.coef_count
    is_free, rows = np.diff(selection.model.span.indptr) > 0, []
    for group in counted([group for group in members if is_free[group].any()], "groups"):
        rank, part = selection.refit.joint_target(Triplets.picking(group, count).tocsr())
        rows.append((tuple(names(labels, group).tolist()), rank, *_test(selection, rank, part)))
    kinds = {"group": object, "df": int, "statistic": float, "p_value": float}
    columns = {name: pd.Series([row[at] for row in rows], dtype=kind) for at, (name, kind) in enumerate(kinds.items())}
    covers = f"each p-value tests whether its group's coefficients are all 0 in the selected model, {selection.given}"
    return stated(columns, selection.noise.guarantee, covers)
