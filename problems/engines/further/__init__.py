"""Engines for programs with more than a penalty. They stand above the driver, since some solve plain programs."""
