"""Checks of solutions and solvers, degrees of freedom and risk, tests, intervals and geometry."""
