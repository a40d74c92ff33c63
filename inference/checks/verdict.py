"""A report that passes or fails."""

import pandas as pd

from polarfit.problems.results import Result


class Verdict(Result):
    table: pd.DataFrame

    @property
    def ok(self) -> bool:
        return bool(self.table["ok"].all())

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise AssertionError with the whole report unless it passed. For use in a test."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(repr(self))

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()
