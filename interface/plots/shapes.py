"""Pictures of sets, in two or three dimensions."""

from typing import Any

from polarfit.inference.arguments import require_set
from polarfit.penalties.arrays import as_flag, as_scale
from polarfit.penalties.sets.algebra import Named, Sum
from polarfit.penalties.sets.base import ConvexSet
from polarfit.plots.drawing import draw, extent, frame, require_small, short
from polarfit.plots.style import axes


def plot_set(
    K: ConvexSet, ax: Any = None, polar: bool = False, summands: bool = False, limit: float | None = None
) -> Any:
    """Draw K, and if asked its `polar`, which is the penalty's unit ball, and the `summands` of a Minkowski sum.

    The view runs from -limit to limit on each axis.

    >>> import polarfit as pf
    >>> len(plot_set(pf.lasso(2) + pf.Ball(2), polar=True, summands=True).get_legend().get_texts())
    4
    """
    require_set(K)
    require_small(K.dim, "dimensions")
    polar, summands = as_flag(polar, "polar"), as_flag(summands, "summands")
    inner, others = K, [(K.polar(), "polar: the penalty's unit ball")] * polar
    while isinstance(inner, Named):
        inner = inner.K
    if summands:
        if not isinstance(inner, Sum):
            raise ValueError(f"{K!r} is not a Minkowski sum, so it has no summands")
        others += [(term, short(term)) for term in inner.operands]
    if limit is None:
        limit = (1.6 if K.dim == 2 else 1.1) * max(map(extent, [K, *(other for other, _ in others)])) or 2.0
    ax, limit = axes(ax, K.dim), as_scale(limit, "limit", positive=True)
    draw(ax, K, limit, 0, short(K), clear=bool(others))
    for style, (other, label) in enumerate(others, 1):
        draw(ax, other, limit, style, label, filled=False, clear=True)
    return frame(ax, limit, "u", K.dim)
