"""Degrees of freedom, estimates of risk, and the choice of lam."""
