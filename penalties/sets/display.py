"""Short text for the numbers and matrices in a set's repr."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polarfit.penalties.arrays import dense


def brief(value: Any) -> str:
    """Small arrays in full, and large ones by their shape."""
    shape = np.shape(value)
    if not shape:
        return f"{value:g}"
    if np.prod(shape) > 12:
        return f"<{shape[0]} values>" if len(shape) == 1 else f"<{shape[0]} x {shape[1]} matrix>"
    return "[" + ", ".join(brief(entry) for entry in np.asarray(dense(value))) + "]"


def latex_number(value: float) -> str:
    digits, _, exponent = f"{value:g}".partition("e")
    return digits.replace("inf", r"\infty") + (rf" \cdot 10^{{{int(exponent)}}}" if exponent else "")


def listing(items: Sequence[Any], show: Callable[[Any], str], separator: str, dots: str = "...") -> str:
    """The items joined, without the middle of a long list."""
    if len(items) <= 12:
        return separator.join(map(show, items))
    return separator.join([*map(show, items[:3]), dots, show(items[-1])])
