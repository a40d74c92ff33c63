"""A set in symbols: its penalty, membership and optimality conditions as text, LaTeX and CVXPY code."""
