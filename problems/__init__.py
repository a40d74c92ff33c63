"""Losses, the CVXPY primal and dual, engines, paths and named problems."""
