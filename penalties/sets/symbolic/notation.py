"""How each operation is written. An empty template for code marks what is only displayed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.sets.display import latex_number, latex_text, listing, printable
from polarfit.penalties.sets.symbolic.formula import (
    ATOM,
    OPEN,
    PRODUCT,
    RELATION,
    SCRIPT,
    ZERO,
    Formula,
    Notation,
)

equal = Notation("{0} = {1}", "{0} = {1}", "{0} == {1}", RELATION)
at_most = Notation("{0} <= {1}", r"{0} \le {1}", "{0} <= {1}", RELATION)
at_least = Notation("{0} >= {1}", r"{0} \ge {1}", "{0} >= {1}", RELATION)
semidefinite = Notation("{0} is positive semidefinite", r"{0} \succeq 0", "{0:a} >> 0", RELATION)
below = Notation("{0} < {1}", "{0} < {1}", "", RELATION)
above = Notation("{0} > {1}", "{0} > {1}", "", RELATION)
nonzero = Notation("{0} != 0", r"{0} \ne 0", "", RELATION)
wherever = Notation("{0}  wherever {1}", r"{0} \quad \text{{wherever }} {1}", "", RELATION)

matmul = Notation("{0:s} {1:p}", "{0:s} {1:p}", "{0:s} @ {1:s}", PRODUCT)
adjoint = Notation("{0:a}'{1:p}", r"{0:a}^\top {1:p}", "{0:a}.T @ {1:s}", PRODUCT)
dot = Notation("{0:a}'{1:p}", r"{0:a}^\top {1:p}", "{0:s} @ {1:s}", PRODUCT)
matrix_dot = Notation("<{0}, {1}>", r"\langle {0}, {1} \rangle", "cp.sum(cp.multiply({0}, {1}))")
transpose = Notation("{0:a}'", r"{0:a}^\top", "{0:a}.T", SCRIPT)
hadamard = Notation("{0:p} * {1:p}", r"{0:p} \odot {1:p}", "cp.multiply({0}, {1})", OPEN)
divided = Notation("{0:p} / {1:s}", r"{0:p} \oslash {1:s}", "{0:p} / {1:s}", OPEN)
pick = Notation("{0:a}_{1}", "{0:a}_{{{1}}}", "{0:a}[{1}]", SCRIPT)
sum_of = Notation("1'{0:p}", r"\mathbf{{1}}^\top {0:p}", "cp.sum({0})", PRODUCT)
column_sums = sum_of._replace(code="cp.sum({0}, axis=0)")
vec = Notation("vec({0})", r"\operatorname{{vec}}({0})", "cp.vec({0}, order='C')")

absolute = Notation("abs({0})", "|{0}|", "cp.abs({0})")
lesser = Notation("min({0}, {1})", r"\min({0},\ {1})", "cp.minimum({0}, {1})")
sign = Notation("sign({0})", r"\operatorname{{sign}}({0})", "cp.sign({0})")
square = Notation("{0:s}^2", "{0:s}^2", "cp.square({0})", SCRIPT)
root = Notation("sqrt({0})", r"\sqrt{{{0}}}", "cp.sqrt({0})")
exp = Notation("exp({0})", r"\exp({0})", "cp.exp({0})")
log = Notation("log({0})", r"\log{0:f}", "cp.log({0})")
x_log_x = Notation("{0:p} log({0})", r"{0:p} \log({0})", "(-cp.entr({0}))", PRODUCT)
squared_norm = Notation("norm({0}, 2)^2", r"\|{0}\|_2^2", "cp.sum_squares({0})", SCRIPT)
squared_frobenius = Notation("norm({0}, fro)^2", r"\|{0}\|_F^2", "cp.sum_squares({0})", SCRIPT)
nuclear_norm = Notation("norm({0}, nuclear)", r"\|{0}\|_*", "cp.normNuc({0})")
operator_norm = Notation("norm({0}, operator)", r"\|{0}\|_{{\mathrm{{op}}}}", "cp.sigma_max({0})")
_entry_product = Notation("{0:p} {1:p}", r"{0:p}\, {1:p}", "cp.multiply({0}, {1})", PRODUCT)


def times(first: Formula, second: Formula) -> Formula:
    """The product of two entries under an `Index`, or of a number and an entry."""
    is_number = not any(leaf.notation.text[0].isalpha() for leaf in first.leaves())
    return first * second if is_number else _entry_product(first, second)


def norm(x: Formula, order: float) -> Formula:
    order = float(order)
    known = {1.0: "cp.norm1({0})", 2.0: "cp.norm2({0})", np.inf: "cp.norm_inf({0})"}
    code = known.get(order, f"cp.pnorm({{0}}, {order!r}, approx=False)")
    subscript = latex_number(order) if order in known else _literal(f"{{{latex_number(order)}}}")
    return Notation(f"norm({{0}}, {order:g})", rf"\|{{0}}\|_{subscript}", code)(x)


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def listed(text: str, latex: str, code: str, items: Sequence[Any]) -> Formula:
    """Any number of arguments, in place of the # of each template."""
    slots = [f"{{{at}}}" for at in range(len(items))]
    inner = listing(slots, str, ", "), listing(slots, str, ",\\ ", r"\ldots"), ", ".join(slots)
    text, latex, code = (_literal(template).replace("#", own) for template, own in zip((text, latex, code), inner))
    return Notation(text, latex, code)(*items)


def greatest(items: Sequence[Any]) -> Formula:
    return items[0] if len(items) == 1 else listed("max(#)", r"\max\left(#\right)", "cp.maximum(#)", items)


def as_matrix(x: Formula, shape: Sequence[int]) -> Formula:
    """A vector read by rows. The display leaves the shape to a remark."""
    code = f"cp.reshape({{0}}, {tuple(map(int, shape))}, order='C')"
    return Notation("mat({0})", r"\operatorname{{mat}}({0})", code)(x)


def part(x: Formula, key: str) -> Formula:
    """x[key], for a Python index or slice."""
    return Notation(f"{{0:a}}[{key}]", f"{{0:a}}[{key.replace(':', '{{:}}')}]", f"{{0:a}}[{key}]", SCRIPT)(x)


def shown(text: str, latex: str | None = None) -> Formula:
    """Mathematics of ours that a sentence quotes."""
    return Formula(Notation(text, latex or text, "", ATOM))


def label(text: Any) -> Formula:
    """Text that must stay text, such as a column's name."""
    return shown(printable(text), latex_text(text))


class Index(NamedTuple):
    """A subscript that runs over all entries, or over a `subset` of them. The code works on whole arrays."""

    letter: str
    subset: Formula | None = None

    def _written(self, text: str, latex: str, code: str, binding: int, x: Formula) -> Formula:
        """# stands for the range of the subscript."""
        if self.subset is None:
            return Notation(text.replace("#", self.letter), latex.replace("#", self.letter), code, binding)(x)
        text, latex = text.replace("#", f"{self.letter} in {{1}}"), latex.replace("#", rf"{self.letter} \in {{1}}")
        return Notation(text, latex, code, binding)(x, self.subset)

    def of(self, x: Formula) -> Formula:
        code = "{0:a}" if self.subset is None else "{0:a}[{1}]"
        letters = self.letter if len(self.letter) == 1 else _literal(f"{{{self.letter}}}")
        notation = Notation(f"{{0:a}}_{self.letter}", f"{{0:a}}_{letters}", code, SCRIPT)
        return notation(x) if self.subset is None else notation(x, self.subset)

    def _over(self, name: str, x: Formula) -> Formula:
        text = f"{name}_# {{0:o}}" if self.subset is None else f"{name}_{{{{#}}}} {{0:o}}"
        return self._written(text, rf"\{name}_{{{{#}}}} {{0:o}}", f"cp.{name}({{0}})", OPEN, x)

    def sum(self, x: Formula) -> Formula:
        return x if x is ZERO else self._over("sum", x)

    def max(self, x: Formula) -> Formula:
        return self._over("max", x)

    def each(self, relation: Formula) -> Formula:
        # Of several subscripts the first is the row, to which alone the subset applies.
        rest = "".join(f", {letter}" for letter in self.letter[1:])
        text, latex = "{0}  for each #" + rest, r"{0} \quad \text{{for each }} #" + rest
        return self._replace(letter=self.letter[0])._written(text, latex, "{0}", RELATION, relation)

    def where(self, relation: Formula, guard: Formula) -> Formula:
        found = wherever(relation, guard)
        return found if self.subset is None else self._written("{0}, for #", r"{0},\ #", "", RELATION, found)


_LOOP = "{0} for k, g in enumerate({1})"
for_each_group = Notation("{0}  for each g in {1}", r"{0} \quad \text{{for each }} g \in {1}", f"*[{_LOOP}]", RELATION)
sum_over_groups = Notation("sum_{{g in {1}}} {0:o}", r"\sum_{{g \in {1}}} {0:o}", f"sum([{_LOOP}])", OPEN)
max_over_groups = Notation("max_{{g in {1}}} {0:o}", r"\max_{{g \in {1}}} {0:o}", f"cp.max(cp.hstack([{_LOOP}]))", OPEN)
stacked_over_groups = Notation("({0} : g in {1})", r"({0} : g \in {1})", f"cp.hstack([{_LOOP}])")
# Inside these loops: the entries of a vector that lie in the group, and the group's own member of a family.
in_group = Notation("{0:a}_g", "{0:a}_g", "{0:a}[g]", SCRIPT)
of_group = in_group._replace(code="{0:a}[k]")


def spread(x: Formula, dim: int, indices: Formula | None = None) -> Formula:
    """A vector of zeros with x at the indices, which by default are those of the group g."""
    at = Formula(Notation("g", "g", "g")) if indices is None else indices
    code = f"sparse.eye_array({dim}, format='csc')[:, {{1}}] @ {{0:s}}"
    return Notation("pad_{1}({0})", r"\operatorname{{pad}}_{{{1}}}({0})", code, PRODUCT)(x, at)
