"""Newton's method on the active blocks of a product of intervals and balls."""
