"""Problems from a formula and a table. formulaic is slow to import, so it is imported late."""
