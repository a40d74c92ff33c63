"""Judge coefficients, solvers, proximal operators and sets."""
