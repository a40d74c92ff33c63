"""An expression tree that prints as text, as LaTeX and as CVXPY code.

One rule places the parentheses in all three, so running the code tests what is displayed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from polarfit.penalties.sets.display import LONGEST_LIST, latex_number, listing

Style = Literal["text", "latex", "code"]

# How tightly a formula binds. An OPEN one, such as a sum over j or a quotient, would swallow a factor on its right.
RELATION, SUM, OPEN, PRODUCT, SCRIPT, ATOM = range(6)
_NEEDED = {"": RELATION, "o": OPEN, "p": PRODUCT, "s": SCRIPT, "a": ATOM}


class Notation(NamedTuple):
    """A template for each style. `{0}` is an argument as it is, and `{0:o}` one in parentheses unless it binds as
    tightly as OPEN. `p`, `s` and `a` ask the same for PRODUCT, SCRIPT and ATOM. `f` is always in parentheses.
    """

    text: str
    latex: str
    code: str
    binding: int = ATOM

    def __call__(self, *arguments: Any) -> Formula:
        return Formula(self, tuple(map(as_formula, arguments)))


class _Operand(NamedTuple):
    formula: Formula
    style: Style

    def __format__(self, needed: str) -> str:
        shown = self.formula.show(self.style)
        if needed != "f" and self.formula.binding >= _NEEDED[needed]:
            return shown
        return rf"\left({shown}\right)" if self.style == "latex" and r"\frac" in shown else f"({shown})"


class Formula:
    """Arithmetic drops terms that are 0 and factors that are 1. `*` needs a scalar on one side."""

    __array_ufunc__ = None  # makes `np.float64(2) * formula` come here

    def __init__(self, notation: Notation, arguments: tuple[Formula, ...] = ()) -> None:
        self.notation, self.arguments, self.binding = notation, arguments, notation.binding

    def show(self, style: Style) -> str:
        template = getattr(self.notation, style)
        return template.format(*(_Operand(part, style) for part in self.arguments)) if self.arguments else template

    def __repr__(self) -> str:
        return self.show("text")

    def rebuilt(self, arguments: list[Formula]) -> Formula:
        if self.notation == _NEGATION:
            return -arguments[0]
        return arguments[0] / arguments[1] if self.notation == _QUOTIENT else Formula(self.notation, tuple(arguments))

    def replaced(self, changes: Mapping[Any, Formula]) -> Formula:
        """The formula with other formulas in place of some symbols."""
        if not self.arguments:
            return changes.get(self, self)
        return self.rebuilt([part.replaced(changes) for part in self.arguments])

    def leaves(self) -> Iterator[Formula]:
        if not self.arguments:
            yield self
        for part in self.arguments:
            yield from part.leaves()

    def uses(self, notation: Notation) -> bool:
        return self.notation == notation or any(part.uses(notation) for part in self.arguments)

    def __add__(self, other: Any) -> Formula:
        return added([self, other])

    def __radd__(self, other: Any) -> Formula:
        return added([other, self])

    def __sub__(self, other: Any) -> Formula:
        return added([self, -as_formula(other)])

    def __rsub__(self, other: Any) -> Formula:
        return added([other, -self])

    def __neg__(self) -> Formula:
        return self if self is ZERO else self.arguments[0] if self.notation == _NEGATION else _NEGATION(self)

    def __mul__(self, other: Any) -> Formula:
        return _multiplied([self, as_formula(other)])

    def __rmul__(self, other: Any) -> Formula:
        return _multiplied([as_formula(other), self])

    def __truediv__(self, other: Any) -> Formula:
        return self if as_formula(other) is ONE else _QUOTIENT(self, other)

    def __rtruediv__(self, other: Any) -> Formula:
        return as_formula(other) / self


_NEGATION = Notation("-{0:o}", "-{0:o}", "-{0:o}", SUM)
_QUOTIENT = Notation("{0:p} / {1:s}", r"\frac{{{0}}}{{{1}}}", "{0:p} / {1:s}", OPEN)


class _Number(Formula):
    def __init__(self, value: float) -> None:
        latex, code = r"\tfrac12" if value == 0.5 else latex_number(value), repr(value).removesuffix(".0")
        binding = PRODUCT if r"\cdot" in latex else ATOM
        super().__init__(Notation(f"{value:g}", latex, "np.inf" if value == math.inf else code, binding))
        self.value = value

    def __reduce__(self) -> Any:
        return as_formula, (self.value,)


ZERO: Formula = _Number(0.0)
ONE: Formula = _Number(1.0)


def as_formula(value: Any) -> Formula:
    if isinstance(value, Formula):
        return value
    return ZERO if value == 0 else ONE if value == 1 else -as_formula(-value) if value < 0 else _Number(float(value))


class Addition(Formula):
    def __init__(self, terms: list[Formula]) -> None:
        super().__init__(Notation("", "", "", SUM), tuple(terms))

    def signed_terms(self, style: Style) -> list[str]:
        """Each term with its sign before it, and without the middle of a long sum."""
        shown = [term.show(style) for term in self.arguments]
        signed = [shown[0], *(f"- {term[1:]}" if term[0] == "-" else f"+ {term}" for term in shown[1:])]
        if len(signed) <= LONGEST_LIST:
            return signed
        return listing(signed, str, "\n", r"+ \cdots" if style == "latex" else "+ ...").split("\n")

    def show(self, style: Style) -> str:
        if style == "code" and len(self.arguments) > LONGEST_LIST:  # Python cannot compile a very long chain of +
            return f"sum([{', '.join(term.show(style) for term in self.arguments)}])"
        return " ".join(self.signed_terms(style))

    def rebuilt(self, arguments: list[Formula]) -> Formula:
        return added(arguments)


def added(terms: Iterable[Any]) -> Formula:
    kept = [as_formula(term) for term in terms]
    kept = [part for term in kept for part in (term.arguments if isinstance(term, Addition) else [term])]
    kept = [term for term in kept if term is not ZERO]
    return Addition(kept) if len(kept) > 1 else kept[0] if kept else ZERO


class _Product(Formula):
    def __init__(self, factors: list[Formula]) -> None:
        slots = [*(f"{{{at}:p}}" for at in range(len(factors) - 1)), f"{{{len(factors) - 1}:o}}"]
        binding = OPEN if factors[-1].binding == OPEN else PRODUCT
        super().__init__(Notation(" ".join(slots), r"\, ".join(slots), " * ".join(slots), binding), tuple(factors))

    def rebuilt(self, arguments: list[Formula]) -> Formula:
        return _multiplied(arguments)


def _multiplied(factors: list[Formula]) -> Formula:
    """The product, with its sign and its numbers gathered in front."""
    number, others = 1.0, []
    while factors:
        first, *factors = factors
        if isinstance(first, _Number):
            number *= first.value
        elif isinstance(first, _Product) or first.notation == _NEGATION:
            number, factors = number if isinstance(first, _Product) else -number, [*first.arguments, *factors]
        else:
            others.append(first)
    if not number or not others:
        return as_formula(number)
    others = others if abs(number) == 1 else [as_formula(abs(number)), *others]
    product = _Product(others) if len(others) > 1 else others[0]
    return product if number > 0 else -product


def distributed(factor: Formula, formula: Formula) -> Formula:
    """The factor times each term."""
    return added(factor * term for term in (formula.arguments if isinstance(formula, Addition) else [formula]))


class Sentence(NamedTuple):
    """Words of ours, with a `{}` for each formula. A user's text goes in as a formula, by `label`."""

    words: str
    formulas: tuple[Formula, ...] = ()

    def show(self, style: Style) -> str:
        return self.words.format(*(f"${f.show(style)}$" if style == "latex" else f.show("text") for f in self.formulas))


def say(words: str, *formulas: Formula) -> Sentence:
    return Sentence(words, formulas)


class _Itself(Formula):
    def __reduce__(self) -> str:
        return "ITSELF"


# In the meaning of a symbol, this stands for the symbol, whose name depends on what else is on the board.
ITSELF = _Itself(Notation("it", "it", ""))


class Symbol(Formula):
    """A name. A variable has a `declaration` in CVXPY, and data have a `value`."""

    def __init__(
        self,
        name: str,
        latex: str | None = None,
        meaning: Sentence | None = None,
        value: Any = None,
        declaration: str | None = None,
    ) -> None:
        super().__init__(Notation(name, latex or name, name))
        self.name, self.value, self.declaration, self.meaning = name, value, declaration, meaning
        if meaning is not None:
            named = {ITSELF: Formula(self.notation)}
            self.meaning = say(meaning.words, *(formula.replaced(named) for formula in meaning.formulas))


def symbols_in(formulas: Iterable[Formula]) -> list[Symbol]:
    return list(dict.fromkeys(leaf for formula in formulas for leaf in formula.leaves() if isinstance(leaf, Symbol)))


def variables_in(formulas: Iterable[Formula]) -> list[Symbol]:
    return [symbol for symbol in symbols_in(formulas) if symbol.declaration]
