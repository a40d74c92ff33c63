"""The sets that users write: immutable expression trees that lower to the normal form."""

# ConvexSet's operators build these modules' classes, which subclass it, so it must be defined first.
from polarfit.penalties.sets import base  # noqa: F401
