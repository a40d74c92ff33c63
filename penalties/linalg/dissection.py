"""Nested dissection of a graph, given by the index arrays of its symmetric adjacency matrix."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled

_LEAF = 28


@compiled
def _search(pointer: Array, neighbour: Array, root: int, level: Array, queue: Array, end: int) -> int:
    """Breadth-first search over the nodes of level -1. They join the queue at `end`, whose new value is returned."""
    head, queue[end], level[root] = end, root, 0
    end += 1
    while head < end:
        node = queue[head]
        for at in range(pointer[node], pointer[node + 1]):
            if level[neighbour[at]] < 0:
                level[neighbour[at]], queue[end] = level[node] + 1, neighbour[at]
                end += 1
        head += 1
    return end


@compiled
def _best_level(level: Array, queue: Array, low: int, high: int) -> tuple[int, int]:
    """The range of the queue that holds the level which is smallest for what it separates."""
    best, found, first = np.inf, (low, high), low + 0
    for at in range(low + 1, high):
        if level[queue[at]] != level[queue[first]]:
            ratio = (at - first) / ((first - low) * (high - at))
            if ratio < best:
                best, found = ratio, (first, at)
            first = at
    return found


@compiled
def dissect(pointer: Array, neighbour: Array) -> tuple[Array, Array]:
    """An order in which each separator follows the parts that it separates.

    Also, at the first position of each separator or leaf, where those parts begin, and -1 elsewhere.
    """
    count = len(pointer) - 1
    order, level, begins = np.arange(count), np.zeros(count, np.intp), np.full(count, -1)
    # Hubs would make every search shallow, so they are the last separator.
    nodes, end = np.empty(count, np.intp), count
    for node in range(count - 1, -1, -1):
        if pointer[node + 1] - pointer[node] > 16 + 4 * np.sqrt(count):
            end -= 1
            order[node], order[end] = order[end], order[node]
    if end < count:
        begins[end] = 0
    ranges = [(0, end)]
    while ranges:
        low, high = ranges.pop()
        if high - low <= _LEAF:
            begins[low] = low
            continue
        for at in range(low, high):
            nodes[at], level[order[at]] = order[at], -1
        end = low
        for at in range(low, high):
            if level[nodes[at]] < 0:
                ranges.append((end, _search(pointer, neighbour, nodes[at], level, order, end)))
                end = ranges[-1][1]
        if ranges[-1][0] > low:
            continue
        # The range is connected. Levels are thinnest when counted from a far node.
        ranges.pop()
        for at in range(low, high):
            level[order[at]] = -1
        _search(pointer, neighbour, order[high - 1], level, nodes, low)
        first, last = _best_level(level, nodes, low, high)
        split = high - (last - first)
        for at in range(low, high):
            order[at if at < first else at - first + split if at < last else at - (last - first)] = nodes[at]
        begins[split] = low
        if split > low:
            ranges.append((low, first))
            ranges.append((first, split))
    return order, begins


@compiled
def borders(pointer: Array, column: Array, starts: Array, begins: Array) -> tuple[Array, Array]:
    """For each separator or leaf, the later nodes that it reaches once the earlier ones are eliminated.

    The graph is in the new order here. Returns where each list starts, and the lists end to end.
    """
    parts = len(starts) - 1
    offsets, seen = np.zeros(parts + 1, np.intp), np.full(starts[-1], -1)
    listed, waiting, depth = np.empty(4 * starts[-1], np.intp), np.empty(parts, np.intp), 0
    for part in range(parts):
        end, last = offsets[part], starts[part + 1]
        if end + len(seen) > len(listed):
            listed = np.concatenate((listed, listed))
        reached = column[pointer[starts[part]] : pointer[last]]
        while True:
            for node in reached:
                if node >= last and seen[node] < part:
                    seen[node], listed[end] = part, node
                    end += 1
            if not depth or starts[waiting[depth - 1]] < begins[part]:
                break
            depth -= 1
            reached = listed[offsets[waiting[depth]] : offsets[waiting[depth] + 1]]
        offsets[part + 1], waiting[depth], depth = end, part, depth + 1
    return offsets, listed[: offsets[-1]]
