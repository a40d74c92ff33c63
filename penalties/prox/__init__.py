"""Direct proximal operators."""
