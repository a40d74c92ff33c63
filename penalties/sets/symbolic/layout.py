"""Sentences and displayed formulas, set as text for a terminal or as LaTeX.

The LaTeX has commands only between dollar signs, so that it is also Markdown, which notebooks render.
"""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.sets.display import LONGEST_LIST, brief
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import (
    ATOM,
    ONE,
    Addition,
    Formula,
    Notation,
    Sentence,
    Style,
    Symbol,
    say,
    symbols_in,
    variables_in,
)
from polarfit.penalties.sets.symbolic.pieces import Board, Piece, Splitting, Term, split

_WIDTH = 100
# A sum whose text is longer than this continues on another line. Typeset, it then fits the width of an article.
_LONGEST_LINE = 72


def words(text: str) -> Formula:
    return nt.shown(text, rf"\text{{{text}}}")


def commas(formulas: Sequence[Formula]) -> Formula:
    return nt.listed("#", "#", "", formulas)


def over(action: str, variables: Sequence[Formula]) -> Formula:
    """The head of an optimization, such as "minimize over b"."""
    latex = rf"\underset{{{{{{0}}}}}}{{{{\text{{{{{action}}}}}}}}}"
    return Notation(f"{action} over {{0}}", latex, "", ATOM)(commas(variables))


class Display(NamedTuple):
    """Formulas on lines of their own, each after a lead that may be None."""

    rows: Sequence[tuple[Formula | None, Formula]]

    def show(self, style: Style) -> str:
        lines = [
            ("" if lead is None or count else lead.show(style), line)
            for lead, formula in self.rows
            for count, line in enumerate(_lines(formula, style))
        ]
        if style == "latex":
            rows = [rf"{lead}\quad & {line}" if lead else f"& {line}" for lead, line in lines]
            return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"
        width = max(len(lead) for lead, _ in lines)
        return "\n".join(f"    {lead:<{width + 2 * bool(width)}}{line}" for lead, line in lines)


def _lines(formula: Formula, style: Style) -> list[str]:
    if not isinstance(formula, Addition):
        return [formula.show(style)]
    lines, length = [""], 0
    for text, term in zip(formula.signed_terms("text"), formula.signed_terms(style)):
        if length and length + len(text) > _LONGEST_LINE:
            lines, length = [*lines, r"\quad {}" if style == "latex" else " "], 0
        lines[-1], length = f"{lines[-1]} {term}" if lines[-1] else term, length + len(text) + 1
    return lines


def under(lead: Formula | None, formulas: Sequence[Formula]) -> list[tuple[Formula | None, Formula]]:
    """Rows with the lead on the first, and without the middle of a very long list."""
    if len(formulas) > 2 * LONGEST_LIST:
        left_out = words(f"... and {len(formulas) - LONGEST_LIST - 1} more ...")
        formulas = [*formulas[:LONGEST_LIST], left_out, formulas[-1]]
    return [(None if count else lead, formula) for count, formula in enumerate(formulas)]


def display(*formulas: Formula) -> Display:
    return Display(under(None, formulas))


Block = Sentence | Display


def typeset(blocks: Sequence[Block], style: Style) -> str:
    def one(block: Block) -> str:
        shown = block.show(style)
        is_prose = style == "text" and isinstance(block, Sentence)
        return textwrap.fill(shown, _WIDTH, break_long_words=False, break_on_hyphens=False) if is_prose else shown

    return ("\n\n" if style == "latex" else "\n").join(map(one, blocks))


def _value(value: Any) -> str:
    if value.dtype == object:
        is_short = sum(map(np.size, value)) <= 2 * LONGEST_LIST
        return f"[{', '.join(map(brief, value))}]" if is_short else f"{len(value)} lists"
    return brief(value).strip("<>")


def legend(symbols: Sequence[Symbol]) -> list[Block]:
    """What each symbol stands for, with the value of any small data."""
    found: list[Block] = []
    for symbol in symbols:
        if (meaning := symbol.meaning) is None:
            continue
        if symbol.value is None or symbol.value.dtype.kind not in "fiuO":
            found.append(say(f"{{}}: {meaning.words}.", symbol, *meaning.formulas))
        else:
            value = nt.label(_value(symbol.value))
            found.append(say(f"{{}} ({{}}): {meaning.words}.", symbol, value, *meaning.formulas))
    if len(found) <= 2 * LONGEST_LIST:
        return found
    return [*found[: 2 * LONGEST_LIST], say(f"The other {len(found) - 2 * LONGEST_LIST} symbols are like these.")]


def written_penalty(b: Formula, piece: Piece) -> Display:
    own = [symbol for symbol in variables_in([piece.value, *piece.domain]) if symbol not in variables_in([b])]
    name = Notation("h_K({0}) =", "h_K({0}) =", "")(b)
    lead = Notation("{0} {1}", r"{0} {1}", "")(name, over("min", own)) if own else name
    return Display([(lead, piece.value), *under(words("subject to" if own else "provided that"), piece.domain)])


def written_set(splitting: Splitting, point: Symbol, changes: dict[Any, Formula]) -> Display:
    """The set whose points the splitting links to `point`, after the changes have made its scale 1."""
    element: Formula = point
    if len(splitting.links) == 1 and splitting.links[0][0] is point:
        element, splitting = splitting.links[0][1], splitting._replace(links=[])
    needs = splitting.joined().replaced(changes).membership
    opening = Notation("K = {{{0} :", r"K = \{{{0} :", "")(element)
    if not needs:
        return Display([(opening, nt.shown("no constraint}", r"\text{no constraint}\}"))])
    closed = [
        *(Notation("{0},", "{0},", "")(need) for need in needs[:-1]),
        Notation("{0}}}", r"{0} \}}", "")(needs[-1]),
    ]
    return Display(under(opening, closed))


def described(terms: Sequence[Term]) -> str:
    """A set and its penalty in LaTeX."""
    board, b, point = Board(), Symbol("b"), Symbol("a")
    splitting = split(board, terms, b, point, ONE, copies=True)
    piece = splitting.joined()
    symbols = symbols_in([piece.value, *piece.domain, *piece.membership])
    displays = [written_set(splitting, point, {}), written_penalty(b, piece)]
    return typeset([*displays, *legend(symbols), *board.remarks.values()], "latex")
