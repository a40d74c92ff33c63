"""Loops compiled by Numba. Import them where they are used, since importing Numba is slow."""
