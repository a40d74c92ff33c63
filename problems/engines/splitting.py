"""The splitting method, which lives with the solver."""

from polarfit.penalties.solver.splitting import alternate

__all__ = ["alternate"]
