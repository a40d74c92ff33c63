"""Convex sets, their algebra, and named penalties. Nothing here knows of X or y."""
