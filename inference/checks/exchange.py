"""The battery as CSV files, for solvers in other languages."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polarfit.inference.checks.battery import Penalty, battery, build_problem
from polarfit.inference.checks.grading import SolverReport, grade
from polarfit.penalties.arrays import Array, as_array, as_scale

_COLUMNS = ["case", "lam", "n", "p", "loss", "intercept", "format"]
_FORMAT = 1


def write_battery(
    folder: str | PathLike[str],
    penalty: Penalty,
    loss: str = "squared",
    intercept: bool = False,
    widths: tuple[int, int] = (12, 60),
    rng: Any = 0,
) -> pd.DataFrame:
    """Write the battery of `validate_solver` to a new or empty folder, and return its list of cases.

    `cases.csv` has a header and a row for each case. `<case>_X.csv` and `<case>_y.csv` hold bare numbers.
    Write each answer to `<case>_coef.csv` in the same way, as p rows of k with k outputs, and then
    call `grade_battery`.

    >>> import tempfile, polarfit as pf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_battery(folder, pf.lasso).loc[0, "case"]
    'tall_0'
    """
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty; write the battery to a new folder, so that nothing is overwritten")
    if not isinstance(loss, str):
        raise TypeError(f"the battery's files hold a loss by name, so {loss!r} cannot be written; use validate_solver")
    cases = battery(penalty, loss, intercept, widths, rng)
    folder.mkdir(parents=True, exist_ok=True)
    for case in cases:
        np.savetxt(folder / f"{case.name}_X.csv", case.X, "%.17g", ",")
        np.savetxt(folder / f"{case.name}_y.csv", case.y, "%.17g", ",")
    rows = [[case.name, case.exact.lam, *case.X.shape, loss, int(intercept), _FORMAT] for case in cases]
    listing = pd.DataFrame(rows, columns=_COLUMNS)
    listing.to_csv(folder / "cases.csv", index=False)
    return listing


def _read_numbers(file: Path) -> Array:
    try:
        # NA and NaN stay text, so that only cells with nothing in them count as padding.
        table = pd.read_csv(
            file, header=None, sep=r"\s*[,;]\s*|\s+", engine="python", dtype=str, keep_default_na=False, na_values=[""]
        )
        cells = table.dropna(how="all").dropna(axis=1, how="all").replace('"', "", regex=True).replace("NA", "NaN")
        return as_array(cells.to_numpy(dtype=object, na_value=np.nan), "it")
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"cannot read {file.name}, which must hold bare numbers with decimal points, and no header or "
            f"row names: {error}"
        ) from None


def grade_battery(folder: str | PathLike[str], penalty: Penalty, tolerance: float = 1e-5) -> SolverReport:
    """Grade the files `<case>_coef.csv` in a folder from `write_battery`, under the same `penalty`.

    An answer that is missing or unreadable fails its case, with the cause in the table.

    >>> import tempfile, polarfit as pf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = write_battery(folder, pf.lasso)
    ...     grade_battery(folder, pf.lasso).ok
    False
    """
    folder, tolerance = Path(folder), as_scale(tolerance, "tolerance", positive=True)
    listing = pd.read_csv(folder / "cases.csv", dtype={"lam": str})
    if not set(_COLUMNS) <= set(listing) or listing.empty or (listing["format"] != _FORMAT).any():
        raise ValueError(
            f"cases.csv must be as write_battery wrote it, with the columns {_COLUMNS} and format {_FORMAT}"
        )
    rows = []
    for case in listing.itertuples():
        X, y = (_read_numbers(folder / f"{case.case}_{part}.csv") for part in "Xy")
        if X.shape != (case.n, case.p):
            raise ValueError(f"{case.case}_X.csv has shape {X.shape}, but cases.csv says {(case.n, case.p)}")
        exact = build_problem(X, y, penalty, case.loss, bool(case.intercept)).solve(float(case.lam))
        try:
            answer: Array | Exception = _read_numbers(folder / f"{case.case}_coef.csv")
        except ValueError as error:
            answer = error
        rows.append(grade(exact, answer, tolerance))
    return SolverReport(pd.DataFrame(rows, listing["case"]))
