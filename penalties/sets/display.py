"""Short text for the numbers and matrices in a set's repr."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polarfit.penalties.arrays import dense

LONGEST_LIST = 12  # what a reader can take in at a glance
_IN_TEXT = {character: "\\" + character for character in "#$%&_{}"}
# These have no command that both LaTeX and notebooks know in text, so they are set as mathematics.
_AS_MATH = {"\\": r"\backslash", "^": r"\hat{\ }", "~": r"{\sim}", "<": "{<}", ">": "{>}", "|": "{|}"}
# pdflatex stops at these, which are common in the names of measurements.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_AS_MATH |= {letter: "\\" + name for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)}
_AS_MATH |= {"Δ": r"\Delta", "Σ": r"\Sigma", "Ω": r"\Omega", "≤": r"{\le}", "≥": r"{\ge}"}


def brief(value: Any) -> str:
    """Small arrays in full, and large ones by their shape."""
    shape = np.shape(value)
    if not shape:
        return f"{value:g}"
    if np.prod(shape) > LONGEST_LIST:
        return f"<{shape[0]} values>" if len(shape) == 1 else f"<{shape[0]} x {shape[1]} matrix>"
    return "[" + ", ".join(brief(entry) for entry in np.asarray(dense(value))) + "]"


def latex_number(value: float) -> str:
    digits, _, exponent = f"{value:g}".partition("e")
    return digits.replace("inf", r"\infty") + (rf" \cdot 10^{{{int(exponent)}}}" if exponent else "")


def printable(text: Any) -> str:
    """A user's text on one line, with no character that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def latex_text(text: Any) -> str:
    """A user's text, to be set within mathematics."""
    escapes = _IN_TEXT | {character: rf"}}{command}\texttt{{" for character, command in _AS_MATH.items()}
    escaped = printable(text).translate(str.maketrans(escapes)).replace(", ", r",}\ \allowbreak \texttt{")
    return rf"\texttt{{{escaped}}}"


def listing(items: Sequence[Any], show: Callable[[Any], str], separator: str, dots: str = "...") -> str:
    """The items joined, without the middle of a long list."""
    if len(items) <= LONGEST_LIST:
        return separator.join(map(show, items))
    return separator.join([*map(show, items[:3]), dots, show(items[-1])])
