"""Read the Python in a formula without running it: the columns that it uses, and whether it is safe to run."""

import ast
from collections.abc import Collection
from typing import NamedTuple

_ELEMENTWISE = "abs sqrt cbrt square power exp expm1 log log1p log2 log10 sin cos tan tanh arcsin arctan arcsinh sign"
_CONTRASTS = "Treatment Sum Helmert Diff Poly contr.treatment contr.SAS contr.sum contr.helmert contr.diff contr.poly"
_TRANSFORMS = "C I Q abs log log2 log10 exp exp2 center scale standardize poly bs cr cs cc offset strata"
SAFE_CALLS = frozenset(
    [
        *_TRANSFORMS.split(),
        *_CONTRASTS.split(),
        *(f"np.{name}" for name in f"{_ELEMENTWISE} floor ceil minimum maximum clip where".split()),
    ]
)
_SAFE_NAMES = frozenset([*_CONTRASTS.split(), "np.pi", "np.e", "np.inf"])
# formulaic pastes an expression's text into the code that it runs, where these could end a string early.
_QUOTES = frozenset("\"'`\\")
# What R calls the functions that have another name here.
_FROM_R = {
    "factor": "C",
    "ns": "cr",
    **{name: f"np.{name}" for name in ("sqrt", "log1p", "sin", "cos", "floor")},
    "ceiling": "np.ceil",
    "ifelse": "np.where",
    "pmin": "np.minimum",
    "pmax": "np.maximum",
}


class Expression(NamedTuple):
    """A factor of a formula. `method` is formulaic's: "lookup" for a column, "literal" or "python"."""

    text: str
    method: str

    def _parsed(self) -> tuple[ast.expr, dict[str, str]]:
        """The syntax tree, and the names in backticks under their stand-ins."""
        from formulaic.utils.code import sanitize_variable_names

        aliases: dict[str, str] = {}
        try:
            return ast.parse(sanitize_variable_names(self.text, {}, aliases), mode="eval").body, aliases
        except (SyntaxError, IndexError, RecursionError) as error:
            raise ValueError(f"{self.text!r} is not a valid expression: {error}") from None

    @property
    def call(self) -> str | None:
        """The name of the outermost function."""
        tree = self._parsed()[0] if self.method == "python" else None
        return ast.unparse(tree.func) if isinstance(tree, ast.Call) else None

    @property
    def names(self) -> list[str]:
        """Every name that could be a column."""
        if self.method != "python":
            return [self.text] * (self.method == "lookup")
        tree, aliases = self._parsed()
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        functions = [call.func for call in calls]
        quoted = [argument for call in calls if ast.unparse(call.func) == "Q" for argument in call.args]
        found = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]
        return [aliases.get(name, name) for name in found] + [
            node.value for node in quoted if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]

    def check_spelling(self, columns: Collection[str], defined: Collection[str]) -> None:
        """Name the Python for what is written as in R."""
        for node in ast.walk(self._parsed()[0]) if self.method == "python" else ():
            match node:
                case ast.Attribute() if (name := ast.unparse(node)) in columns:
                    remedy = f"the column {name} in backticks, as `{name}`"
                case ast.Call(ast.Name(name)) if name in _FROM_R and name not in defined:
                    remedy = f"{_FROM_R[name]} for R's {name}"
                case ast.BinOp(_, ast.BitXor(), ast.Constant()):
                    remedy = "a power with ** and not ^"
                case _:
                    continue

            raise ValueError(f"{self.text} is read as Python, so write {remedy}")

    def unsafe_part(self, columns: Collection[str], redefined: Collection[str]) -> str | None:
        """The first part that is not arithmetic on columns and constants, or a call from the fixed list."""
        if self.method != "python":
            known = self.text in columns if self.method == "lookup" else self.text.replace(".", "", 1).isdecimal()
            return None if known and self.method in ("lookup", "literal") else self.text
        tree, aliases = self._parsed()

        def is_column(node: ast.AST) -> bool:
            return isinstance(node, ast.Name) and aliases.get(node.id, node.id) in columns

        def is_listed(node: ast.AST, names: frozenset[str]) -> bool:
            return (name := ast.unparse(node)) in names and name.partition(".")[0] not in redefined

        def is_runaway(node: ast.BinOp) -> bool:
            """Arithmetic on constants alone can build a huge integer, and on lists or text a huge sequence."""
            operands = [part for side in (node.left, node.right) for part in _through_arithmetic(side)]
            constants = [part.value for part in operands if isinstance(part, ast.Constant)]
            if any(isinstance(part, ast.List | ast.Tuple) for part in operands) or str in map(type, constants):
                return True
            varies = any(is_column(part) or getattr(part, "id", "") == "Q" for part in ast.walk(node))
            return isinstance(node.op, ast.Pow | ast.LShift) and not varies

        def first_unsafe(node: ast.AST) -> ast.AST | None:
            match node:
                case ast.Constant(str() as text):
                    return node if _QUOTES.intersection(text) or not text.isprintable() else None
                case ast.Constant(int() | float() | None):
                    return None
                case ast.Name() | ast.Attribute():
                    return None if is_column(node) or is_listed(node, _SAFE_NAMES) else node
                case ast.Call(function, arguments, keywords):
                    if not is_listed(function, SAFE_CALLS):
                        return function
                    if any((keyword.arg or "_").startswith("_") for keyword in keywords):
                        return node
                    parts = [*arguments, *(keyword.value for keyword in keywords)]
                case ast.BinOp(left, _, right) if not is_runaway(node):
                    parts = [left, right]
                case ast.UnaryOp(_, operand):
                    parts = [operand]
                case ast.Compare(left, _, others):
                    parts = [left, *others]
                case ast.List(parts) | ast.Tuple(parts):
                    pass
                case _:
                    return node
            return next(filter(None, map(first_unsafe, parts)), None)

        return None if (found := first_unsafe(tree)) is None else ast.unparse(found)


def _through_arithmetic(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp):
        return _through_arithmetic(node.left) + _through_arithmetic(node.right)
    return [node]
