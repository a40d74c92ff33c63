"""Solve and certify  min f(x) + h_C(M x + offset),  the program behind every fit and every query of a set."""
