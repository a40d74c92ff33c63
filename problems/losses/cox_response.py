"""Read survival times, in the layouts in which people keep them."""

from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_array, frozen
from polarfit.penalties.labels import read

# Columns with these names go to their place, whatever order they came in.
_PLACES = {"start": 0, "tstart": 0, "entry": 0, "status": 2, "event": 2}
_LAYOUT = (
    "the cox loss needs y with two columns: time, and status (1 for an event, 0 if censored); "
    "or three: start, stop and status"
)


def _arranged(table: pd.DataFrame) -> pd.DataFrame:
    """The start first and the status last. A column is the status by its name, or as the only boolean one."""
    places = [_PLACES.get(str(name).lower(), 1) for name in table.columns]
    flags = [dtype.kind == "b" for dtype in table.dtypes]
    if 2 not in places and sum(flags) == 1:
        places[flags.index(True)] = 2
    return table.iloc[:, np.argsort(places, kind="stable")]


def read_survival(y: Any) -> Array:
    """The checked columns (time, status) or (start, stop, status)."""
    given = read(y)
    values = given.values
    if isinstance(values, np.ndarray) and values.dtype.names and values.ndim == 1:
        values = pd.DataFrame(values)
    elif given.columns is not None and not isinstance(values, pd.DataFrame):
        values = pd.DataFrame(values, columns=given.columns)
    values = as_array(_arranged(values) if isinstance(values, pd.DataFrame) else values, "y")
    if values.shape[1:] not in ((2,), (3,)):
        raise ValueError(f"{_LAYOUT}. It has shape {values.shape}")
    if not np.isin(values[:, -1], (0, 1)).all():
        found = np.unique(values[:, -1])
        listed = ", ".join(f"{code:g}" for code in found[:6]) + ", ..." * (len(found) > 6)
        remedy = f"If {found[-1]:g} marks the event, pass status == {found[-1]:g}" if len(found) <= 6 else _LAYOUT
        raise ValueError(
            f"the status in y must be 1 for an event and 0 if censored, but has the values {listed}. "
            f"{remedy[0].upper()}{remedy[1:]}"
        )
    if values.shape[1] == 3 and (empty := values[:, 0] >= values[:, 1]).any():
        row = int(np.argmax(empty))
        raise ValueError(
            f"each row of y is an interval (start, stop], but row {row if given.rows is None else given.rows[row]} "
            f"has start {values[row, 0]:g} and stop {values[row, 1]:g}"
        )
    return frozen(values)
