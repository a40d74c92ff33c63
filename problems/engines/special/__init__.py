"""Engines for one kind of set."""
