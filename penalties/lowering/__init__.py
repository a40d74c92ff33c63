"""From a set to its normal form."""
