"""The derivation of a problem's dual."""

from dataclasses import dataclass
from typing import Any

from polarfit.penalties.sets.symbolic.formula import Style
from polarfit.penalties.sets.symbolic.layout import Block, typeset
from polarfit.problems.duality import steps
from polarfit.problems.duality.model import Model
from polarfit.problems.duality.script import script
from polarfit.problems.specification import Specification


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    """The steps from a primal to its dual, as text by `str()`, as `latex`, and as `code`.

    Attributes:
        latex: paragraphs and displays for a document that loads amsmath. It is also Markdown.
        code: a script without polarfit. Its `primal(X, y, lam)` and `dual(X, y, lam)` return CVXPY problems.
        data: the arrays that the script's other names stand for.

    >>> import polarfit as pf
    >>> derivation = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2)).explain()
    >>> "norm(X'r, inf) <= lam" in str(derivation)
    True
    >>> names = dict(derivation.data)
    >>> exec(derivation.code, names)
    >>> print(names["dual"]([[1, 0], [0, 1], [1, 1]], [3, 1, 2], 2).solve().round(6))
    4.75
    """

    text: str
    latex: str
    code: str
    data: dict[str, Any]

    def __repr__(self) -> str:
        return self.text

    def _repr_latex_(self) -> str:
        return self.latex

    _repr_markdown_ = _repr_latex_


def _numbered(sections: dict[str, list[Block]], style: Style) -> str:
    heading = "$\\textbf{{{}. {}}}$\n\n" if style == "latex" else "{}. {}\n"
    numbered = enumerate(sections.items(), 1)
    return "\n\n".join(heading.format(count, title) + typeset(blocks, style) for count, (title, blocks) in numbered)


def explain(problem: Specification) -> Derivation:
    model = Model(problem)
    sections = {title: step(model) for title, step in steps.STEPS.items()}
    return Derivation(_numbered(sections, "text"), _numbered(sections, "latex"), *script(model))


def summary(problem: Specification) -> str:
    """The primal, the dual and the KKT conditions in LaTeX."""
    return typeset(steps.summary(Model(problem)), "latex")
