"""What a formula learned from its table, as plain data, so that it can turn new rows into columns."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_array
from polarfit.penalties.labels import Labelled, read
from polarfit.problems.formulas.expressions import Expression
from polarfit.problems.formulas.inputs import as_table, prepared

Term = tuple[Expression, ...]


def side_by_side(*columns: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(np.asarray, columns))))


def _same(column: Any) -> Any:
    return column


def _surv(time: Any, time2: Any = None, event: Any = None) -> pd.DataFrame:
    """With R's names for the arguments."""
    return side_by_side(*(column for column in (time, time2, event) if column is not None))


_SPECIALS = {"offset": _same, "strata": side_by_side, "Surv": _surv}


@contextmanager
def formula_errors() -> Iterator[None]:
    """A value that is not finite is refused later, by its column."""
    from formulaic.errors import FormulaicError

    try:
        with np.errstate(all="ignore"):
            yield
    except SyntaxError as error:
        raise ValueError(
            f"the formula cannot be evaluated: {error.msg} in {(error.text or '').strip()!r}. Inside a call, write a "
            "column whose name is a Python keyword as Q('class')"
        ) from error
    except FormulaicError as error:
        raise ValueError(f"the formula cannot be evaluated: {error}") from error


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """A formula and its state.

    Attributes:
        terms: the factors of each term, with any intercept.
        kinds: the kind of each column of the table that the right side uses.
        offsets, strata: the terms offset(...) and strata(...), which give no columns.
        context: the user's own functions and constants.
        columns: the names of the columns of X.
        levels: those of each categorical factor.
        state: what transforms such as `scale` and `bs` have learned.
    """

    text: str
    terms: tuple[Term, ...]
    kinds: dict[str, str]
    offsets: tuple[Expression, ...] = ()
    strata: tuple[Expression, ...] = ()
    context: dict[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    levels: dict[str, list[Any]] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.text

    @property
    def factors(self) -> list[Expression]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    def following(self, changes: Collection[str]) -> "Recipe | None":
        """The recipe that still describes a problem after `replace` has changed these arguments."""
        if "X" in changes:
            return None
        return replace(self, offsets=()) if "offset" in changes else self

    def inputs(self, table: pd.DataFrame, expressions: Iterable[Expression]) -> pd.DataFrame:
        names = [name for expression in expressions for name in expression.names]
        return prepared(table, {name: self.kinds[name] for name in names if name in self.kinds})

    def evaluate(self, expression: Expression, inputs: pd.DataFrame) -> Any:
        """One factor, before any encoding."""
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.layered_mapping import LayeredMapping
        from formulaic.utils.stateful_transforms import stateful_eval

        if expression.method == "lookup":
            return inputs[expression.text]
        names = LayeredMapping(LayeredMapping(dict(inputs.items()), name="data"), self.context, _SPECIALS, TRANSFORMS)
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(expression.text, names, {}, copy.deepcopy(self.state), None)
        except Exception as error:  # the expression is the user's own code
            raise ValueError(f"{expression.text} cannot be evaluated: {type(error).__name__}: {error}") from error
        return getattr(value, "__wrapped__", value)

    def materialize(self, inputs: pd.DataFrame) -> Any:
        """formulaic's matrix, whose `model_spec` has the state that it used or learned."""
        from formulaic import ModelSpec, SimpleFormula
        from formulaic.parser import types

        terms = [types.Term([types.Factor(text, eval_method=how) for text, how in term]) for term in self.terms]
        spec = ModelSpec(
            SimpleFormula(terms),
            na_action="ignore",  # type: ignore[arg-type]
            output="numpy",
            transform_state=copy.deepcopy(self.state),
            encoder_state={
                text: (types.Factor.Kind.CATEGORICAL, {"categories": list(levels)})
                for text, levels in self.levels.items()
            },
        )
        with formula_errors():
            return spec.get_model_matrix(inputs, context=self.context)

    def check_levels(self, inputs: pd.DataFrame, rows: pd.Index) -> None:
        """formulaic would code a level that it has not seen as the reference level."""
        for factor in self.factors:
            if (levels := self.levels.get(factor.text)) is not None:
                values, known = np.asarray(self.evaluate(factor, inputs), dtype=object).ravel(), set(levels)
                if unseen := [value for value in pd.unique(values) if value not in known]:
                    row = next(row for row, value in zip(rows.tolist(), values) if value not in known)
                    raise ValueError(
                        f"{factor.text!r} has the level {unseen[0]!r} in row {row!r}, which the model has not "
                        f"seen; its levels are {levels[:20]}"
                    )

    def design(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns of X for raw rows."""
        inputs = self.inputs(table, self.factors)
        self.check_levels(inputs, table.index)
        matrix = self.materialize(inputs)
        spec = matrix.model_spec
        kept = [at for term, indices in spec.term_indices.items() if term.degree for at in indices]
        same_state = {key: set(own) for key, own in spec.transform_state.items()} == {
            key: set(own) for key, own in self.state.items()
        }
        if tuple(spec.column_names[at] for at in kept) != self.columns or not same_state:
            raise ValueError(f"{self.text} does not give these rows the columns that it gave in training")
        return pd.DataFrame(np.asarray(matrix, dtype=float)[:, kept], table.index, list(self.columns))

    def is_raw(self, X: Any) -> bool:
        """Whether new rows have yet to pass through the formula. An array, or the columns of X, have passed."""
        if isinstance(X, Mapping | pd.Series) or (isinstance(X, list) and X and isinstance(X[0], Mapping)):
            return True
        if (columns := read(X).columns) is None:
            return isinstance(X, np.ndarray) and X.dtype.names is not None
        return set(columns) != set(self.columns) or set(self.kinds) <= set(columns)

    def offset(self, table: pd.DataFrame) -> Array:
        inputs = self.inputs(table, self.offsets)
        parts = (
            pd.Series(np.asarray(self.evaluate(term, inputs)), table.index, name=term.text) for term in self.offsets
        )
        return np.sum([as_array(part, "the formula") for part in parts], axis=0)

    def stratum_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        inputs = self.inputs(table, self.strata)
        return pd.concat([self.evaluate(term, inputs) for term in self.strata], axis=1, ignore_index=True)

    def new_rows(self, X: Any, offset: Any) -> tuple[Any, Any]:
        """X and the offset for a prediction. An offset that is given replaces the formula's."""
        if not self.is_raw(X):
            return X, offset
        table = as_table(X, "X")
        rows = table.index if isinstance(X, pd.DataFrame) else None
        design = self.design(table)
        return Labelled(design, rows, design.columns), self.offset(table) if offset is None and self.offsets else offset
