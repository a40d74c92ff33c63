"""Piecewise linear paths, knot by knot."""
