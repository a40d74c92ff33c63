"""Passes over the graph of risk sets. `shares` holds each operand's part of each sum."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled

# This many columns are whitened together, since each step of one waits for the step before.
_TILE = 4


@compiled
def totals(left: Array, right: Array, factors: Array, risks: Array) -> tuple[Array, Array]:
    """The total of every node, and the shares."""
    base = len(risks) + 1
    total, shares = np.empty(base + len(left)), np.empty((len(left), 2))
    for i in range(len(risks)):
        total[i] = risks[i]
    total[base - 1] = 0.0
    for k in range(len(left)):
        a, b = total[left[k]], factors[k] * total[right[k]]
        total[base + k] = both = a + b
        shares[k, 0], shares[k, 1] = a / both, b / both
    return total, shares


@compiled
def log_totals(left: Array, right: Array, factors: Array, log_risks: Array) -> tuple[Array, Array]:
    """The same in logs, for risks that span more than a double can."""
    base = len(log_risks) + 1
    total, shares = np.empty(base + len(left)), np.empty((len(left), 2))
    for i in range(len(log_risks)):
        total[i] = log_risks[i]
    total[base - 1] = -np.inf
    for k in range(len(left)):
        a, b = total[left[k]], np.log(factors[k]) + total[right[k]]
        ratio, larger = np.exp(-abs(a - b)), int(b > a)
        total[base + k] = (b if larger else a) + np.log1p(ratio)
        shares[k, larger], shares[k, 1 - larger] = 1 / (1 + ratio), ratio / (1 + ratio)
    return total, shares


@compiled
def flows(left: Array, right: Array, shares: Array, masses: Array) -> Array:
    """Hand each node's mass down in proportion to the shares. What reaches a row is its expected events."""
    flow, base = masses.copy(), len(masses) - len(left)
    for k in range(len(left) - 1, -1, -1):
        through = flow[base + k]
        flow[left[k]] += shares[k, 0] * through
        flow[right[k]] += shares[k, 1] * through
    return flow


@compiled
def hessian_product(left: Array, right: Array, shares: Array, strengths: Array, rows: Array, change: Array) -> Array:
    """The gradient of half the sum of strength * (mean of the change on the left - that on the right)^2."""
    base = len(rows) + 1
    work, pulls, product = np.zeros(base + len(left)), np.empty(len(left)), np.zeros(len(change))
    for i in range(len(rows)):
        work[i] = change[rows[i]]
    for k in range(len(left)):
        a, b = work[left[k]], work[right[k]]
        work[base + k], pulls[k] = shares[k, 0] * a + shares[k, 1] * b, strengths[k] * (a - b)
    work[:] = 0.0
    for k in range(len(left) - 1, -1, -1):
        through = work[base + k]
        work[left[k]] += shares[k, 0] * through + pulls[k]
        work[right[k]] += shares[k, 1] * through - pulls[k]
    for i in range(len(rows)):
        product[rows[i]] = work[i]
    return product


@compiled
def whiten(left: Array, right: Array, shares: Array, roots: Array, rows: Array, columns: Array, out: Array) -> None:
    """For each of the columns, entry k of `out` is roots[k] times the difference of its means on the sides of sum k."""
    base, last = len(rows) + 1, len(columns) - 1
    means = np.zeros((base + len(roots), _TILE))
    for first in range(0, len(columns), _TILE):
        for i in range(len(rows)):
            for j in range(_TILE):
                means[i, j] = columns[np.uint64(min(first + j, last)), np.uint64(rows[i])]
        for k in range(len(roots)):
            # Starting from the heavier side keeps a constant exact, and a huge entry with no risk harmless.
            swap = shares[k, 1] > shares[k, 0]
            heavy, light = (right[k], left[k]) if swap else (left[k], right[k])
            share, root = (shares[k, 0], roots[k]) if swap else (shares[k, 1], -roots[k])
            for j in range(_TILE):
                gap = means[light, j] - means[heavy, j]
                means[np.uint64(base + k), j] = means[heavy, j] + share * gap
                out[np.uint64(min(first + j, last)), k] = root * gap


@compiled
def concordant_pairs(ranks: Array, weights: Array, is_event: Array, distinct: int) -> tuple[float, float]:
    """The weight of the concordant pairs, with ties counted as half, and that of all comparable pairs.

    The entries come by stage. One that is no event adds its weight, which may be negative, to a Fenwick tree.
    """
    tree, at_rank, at_risk, agreeing, pairs = np.zeros(distinct + 1), np.zeros(distinct), 0.0, 0.0, 0.0
    for entry in range(len(ranks)):
        rank, weight = ranks[entry], weights[entry]
        if is_event[entry]:
            below, node = 0.5 * at_rank[rank], rank
            while node > 0:
                below += tree[node]
                node -= node & -node
            agreeing, pairs = agreeing + weight * below, pairs + weight * at_risk
        else:
            at_rank[rank] += weight
            at_risk += weight
            node = rank + 1
            while node <= distinct:
                tree[node] += weight
                node += node & -node
    return agreeing, pairs
