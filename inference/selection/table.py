"""A table of tests or intervals that says what they cover."""

import textwrap
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from polarfit.inference.selection.contrasts import Contrasts
from polarfit.penalties.provenance import source


class Table(pd.DataFrame):
    """A DataFrame that prints `attrs["guarantee"]` and `attrs["covers"]` beneath itself."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def _statement(self) -> str:
        return f"{self.attrs['guarantee'].capitalize()}: {self.attrs['covers']}." if "covers" in self.attrs else ""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *textwrap.wrap(self._statement(), 100)])

    def _repr_html_(self) -> str | None:
        html = super()._repr_html_()
        return html and f"{html}<p>{escape(self._statement())}</p>"


def stated(columns: dict[str, Any], guarantee: str, covers: str, **facts: Any) -> pd.DataFrame:
    """`guarantee` is one word, such as "exact" or "asymptotic"."""
    table = Table(columns, copy=False)
    table.attrs = {"guarantee": guarantee, "covers": covers, **facts}
    return table


def guarantee_for(sigma: float) -> str:
    """What becomes of an exact method when it is given this sigma."""
    return "approximate" if source(sigma) else "exact"


def interval_table(
    contrasts: Contrasts, rows: list[int], values: list[list[float]], level: float, guarantee: str, model: str
) -> pd.DataFrame:
    """`values` has the estimate, the two ends and the p-value for each of the `rows` of the contrasts."""
    columns = dict(zip(["estimate", "lower", "upper", "p_value"], np.reshape(values, (-1, 4)).T))
    covers = f"{100 * level:.10g}% intervals for {contrasts.subject} {model}"
    labels = contrasts.labels[np.array(rows, dtype=int)]
    return stated({"variable": labels, **columns}, guarantee, covers, **contrasts.facts)
