"""The dual of a problem: in symbols, as a script, and its value at any residual."""
