"""Denoising on a graph by minimum cuts (Hochbaum; Chambolle and Darbon).

The multiplier is a flow that evens out x. Within a piece of the graph, as much as possible flows from above the mean
to below it. Either the piece is then flat, or the full arcs split it into a higher and a lower part.

`network` has, for each node, where its arcs start, and for each arc, its far end, its reverse, its capacity and flow.
"""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, Matrix, largest
from polarfit.penalties.compiling import compiled
from polarfit.penalties.linalg.ties import Ties

Network = tuple[Array, Array, Array, Array, Array]


@compiled
def _measure(network: Network, nodes: Array, excess: Array, distance: Array, queue: Array) -> int:
    """Find each node's distance from a shortage. Those that can reach one are queued, and their number returned."""
    pointer, far, reverse, capacity, flow = network
    head = end = 0
    for node in nodes:
        distance[node], queue[end] = 0 if excess[node] < 0 else len(nodes), node
        end += excess[node] < 0
    while head < end:
        node, head = queue[head], head + 1
        for arc in range(pointer[node], pointer[node + 1]):
            if distance[far[arc]] == len(nodes) and -flow[arc] < capacity[reverse[arc]]:
                distance[far[arc]], queue[end], end = distance[node] + 1, far[arc], end + 1
    return end


@compiled
def _drain(network: Network, nodes: Array, excess: Array, distance: Array, queue: Array, ring: Array) -> None:
    """Goldberg and Tarjan's pushing and relabelling, until no excess can reach a shortage."""
    pointer, far, reverse, capacity, flow = network
    size = len(nodes)
    while True:
        head = end = 0
        for at in range(_measure(network, nodes, excess, distance, queue) - 1, -1, -1):
            ring[end] = queue[at]
            end += excess[queue[at]] > 0
        if not end:
            return
        work = size  # after this many arcs, the distances are stale enough to measure anew
        while head != end and work >= 0:
            node, head = ring[head], head + 1 if head < size else 0
            left, own = excess[node], distance[node]
            while left > 0 and own < size and work >= 0:
                nearest = size
                for arc in range(pointer[node], pointer[node + 1]):
                    other, room = far[arc], capacity[arc] - flow[arc]
                    if room <= 0:
                        continue
                    if distance[other] >= own:
                        nearest = min(nearest, distance[other] + 1)
                        continue
                    moved = min(left, room)
                    flow[arc] = capacity[arc] if moved == room else flow[arc] + moved
                    flow[reverse[arc]], left = -flow[arc], left - moved
                    if excess[other] <= 0 < excess[other] + moved:
                        ring[end], end = other, end + 1 if end < size else 0
                    excess[other] += moved
                    if left == 0:
                        break
                if left > 0:
                    own, work = nearest, work - int(pointer[node + 1]) + int(pointer[node])
            excess[node], distance[node] = left, own


@compiled
def _connect(network: Network, nodes: Array, high: Array, seen: Array, queue: Array) -> list[int]:
    """Close the arcs between high and low nodes, sort the nodes by connected piece, and return the pieces' ends."""
    pointer, far, reverse, capacity, flow = network
    ends, head, end = [0], 0, 0
    for root in nodes:
        if seen[root]:
            continue
        seen[root], queue[end], end = True, root, end + 1
        while head < end:
            node, head = queue[head], head + 1
            for arc in range(pointer[node], pointer[node + 1]):
                if high[far[arc]] != high[node]:
                    capacity[arc], capacity[reverse[arc]] = flow[arc], -flow[arc]
                elif not seen[far[arc]] and capacity[arc] + capacity[reverse[arc]] > 0:
                    seen[far[arc]], queue[end], end = True, far[arc], end + 1
        ends.append(end)
    for at in range(len(nodes)):
        nodes[at], seen[queue[at]], high[queue[at]] = queue[at], False, False
    return ends


@compiled
def _level_out(network: Network, y: Array) -> Array:
    """The estimate. The flow is left in the network, whose capacities are used up."""
    count = len(y)
    x, excess, order = np.zeros(count), y.copy(), np.arange(count).astype(np.uint32)
    distance, queue, ring = np.zeros(count, np.intp), np.empty(count + 1, np.uint32), np.empty(count + 1, np.uint32)
    high, seen, pieces = np.zeros(count, np.bool_), np.zeros(count, np.bool_), [(0, count)]
    while pieces:
        first, last = pieces.pop()
        nodes, stranded, size = order[first:last], 0.0, 0.0
        for _ in range(2):  # the second pass removes the round-off of the first
            total = 0.0
            for node in nodes:
                total += excess[node]
            for node in nodes:
                x[node], excess[node] = x[node] + total / len(nodes), excess[node] - total / len(nodes)
                size = max(size, abs(excess[node]))
        if len(nodes) == 1:
            continue
        _drain(network, nodes, excess, distance, queue, ring)
        shortage = 0.0
        for node in nodes:
            stranded, shortage = stranded + max(excess[node], 0.0), shortage - min(excess[node], 0.0)
        if min(stranded, shortage) > 1e-14 * size:
            for node in nodes:
                high[node] = distance[node] == len(nodes)
            ends = _connect(network, nodes, high, seen, queue)
            for piece in range(len(ends) - 1):
                pieces.append((first + ends[piece], first + ends[piece + 1]))
    return x


def fuse_graph(y: Array, D: Matrix, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The proximal operator and its multiplier, for intervals around 0 on the rows of an incidence matrix."""
    # Entry e of D is the arc that leaves its column, and entry e ^ 1 is that arc's reverse.
    capacity = D.data * np.where(D.data > 0, np.repeat(upper, 2), np.repeat(lower, 2))
    by_node = sparse.csr_array((np.arange(D.nnz), D.indices, D.indptr), shape=D.shape).tocsc()
    entry, arc, flow = by_node.data, np.empty(D.nnz, dtype=np.uint32), np.zeros(D.nnz)
    arc[entry] = np.arange(D.nnz)
    network = by_node.indptr.astype(np.uint32), D.indices[entry ^ 1].astype(np.uint32), arc[entry ^ 1]
    x = _level_out((*network, capacity[entry], flow), y)
    # Pieces that were split at their common level differ by round-off, and are tied exactly.
    jumps = np.abs(D @ x)
    if jumps[close := jumps <= 1e-13 * largest(y - y.mean()) + 8 * EPS * largest(x)].any():
        x = Ties(D, close, np.ones(len(x))).snap(x)
    return x, flow[arc[::2]] / D.data[::2]
