"""Linear algebra that SciPy lacks, or does too slowly."""
