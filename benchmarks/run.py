"""Run the named workloads, or all of them."""

import argparse
import warnings

import large
import numpy as np
import regression
import specialists
import structured
from harness import compare

WORKLOADS = regression.WORKLOADS | structured.WORKLOADS | specialists.WORKLOADS | large.WORKLOADS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--order", choices="CF", default="F", help="the memory layout of X")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.names or WORKLOADS:
        compare(name, WORKLOADS[name](np.random.default_rng(options.seed), order=options.order), not options.alone)
