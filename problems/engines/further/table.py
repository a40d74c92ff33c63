"""Which engine solves a program that has further terms, a ridge matrix or an operator as X."""

from typing import Any

from polarfit.problems.engines import table
from polarfit.problems.engines.base import Engine
from polarfit.problems.program import Program


def engines_for(program: Program, method: str, options: dict[str, Any]) -> tuple[Engine, ...]:
    """The rows for a user's `method`. A plain program gets those of the main table."""
    if method in ("proximal", "coordinate"):
        program.require_plain(f'method="{method}"', allow=["toward"])
    engines = table.engines_for(program, method, options)
    return engines if program.extras.keys() <= {"toward"} or method != "auto" else (table.CONIC,)
