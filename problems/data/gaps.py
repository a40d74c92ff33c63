"""NaN as a gap in a signal, where the weight is 0."""

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array
from polarfit.penalties.labels import Labelled


def filled(y: Labelled, weights: Array) -> tuple[Labelled, Array | None]:
    """y with an observed row in each gap, so that the gap sets no scale, and which rows the gaps are."""
    values = y.values if isinstance(y.values, pd.Series | pd.DataFrame) else np.asanyarray(y.values)
    missing = np.asarray(pd.isna(values)) | (np.ma.getmask(values) if np.ma.isMA(values) else False)
    if not (gaps := missing.reshape(len(weights), -1).any(axis=1)).any():
        return y, None
    if (counted := gaps & (weights > 0)).any():
        row = int(np.argmax(counted))
        raise ValueError(
            f"y has NaN (a missing value) in row {row if y.rows is None else y.rows[row]}. To leave it as a gap in the "
            "signal, give it weight 0, as with sample_weight=~np.isnan(y)"
        )
    observed = np.flatnonzero(weights)
    nearby = observed[np.minimum(np.searchsorted(observed, np.arange(len(gaps))), len(observed) - 1)]
    return Labelled(values.take(np.where(gaps, nearby, np.arange(len(gaps))), axis=0), *y.axes), gaps


def with_gaps(y: Array, gaps: Array | None) -> Array:
    """The response as it was given, so that new weights cannot turn a filler into an observation."""
    if gaps is None:
        return y
    restored = y.astype(float if y.dtype.kind == "f" else object)
    restored[gaps] = np.nan
    return restored
