"""What results share: a short repr and a notebook rendering, both from one list of facts."""

import reprlib
from html import escape
from typing import Any

import pandas as pd


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def class_facts(loss: Any) -> dict[str, str]:
    """The class whose log odds the coefficients raise, or the classes in the order of the outputs."""
    if loss.classes is None:
        return {}
    classes = loss.classes.tolist()
    return {"positive_class": repr(classes[1])} if loss.is_vector else {"classes": reprlib.repr(classes)}


class Result:
    def _facts(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """The result as a table."""
        return pd.DataFrame([self._facts()])

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}={_shown(value)}" for name, value in self._facts().items())
        return f"{type(self).__name__}({facts})"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>{self.to_frame().to_html(max_rows=20, max_cols=20)}"
