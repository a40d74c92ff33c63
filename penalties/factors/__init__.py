"""The numerical leaves of the normal form: simple sets with a projection and a known face structure."""
