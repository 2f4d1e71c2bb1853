"""Exact optimal transport by a dual network simplex.

A basis is a spanning tree over K sources (nodes 0 to K-1) and K sinks (K to 2K-1). An optimal tree stays dual
feasible when only the masses change, so each pair of samples starts from the tree of the pair before it.

Every node keeps the set of nodes below it as bits, and their net supply, which is the flow on the arc to its
parent. A pivot then touches only the nodes on its cycle.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from pilot_dask.kernels import inlined, kernel

# Flows of a unit mass below this are rounding.
FLOW_TOLERANCE = 4e-15
# Tied costs can make the simplex cycle. Pivots see them parted by this share of the largest; totals do not.
TIE_BREAK = 1e-12
ROOT = 0
ONE = np.uint64(1)
# Lehmer's random numbers, which part the ties in the same way everywhere.
MULTIPLIER, MODULUS = 48271, 2147483647
MAX_PIVOTS_PER_NODE = 1000


class Basis(NamedTuple):
    """The tree. Most arrays have one entry for each node; the last three are scratch space, allocated once."""

    cost: np.ndarray  # (2K, K): from each node to every node of the other side
    potential: np.ndarray  # the dual variables: those of an arc's two ends add up to its cost
    parent: np.ndarray
    below: np.ndarray  # (2K, words): the subtree's sources as bits, then from a fresh word its sinks
    size: np.ndarray  # of the subtree
    supply: np.ndarray  # the subtree's sources less its sinks
    order: np.ndarray
    pending: np.ndarray
    cheapest: np.ndarray


@intrinsic
def _lowest_bit(context: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, True))

    return types.int64(types.uint64), build


@inlined
def _ranked(value: float) -> np.int64:
    """An integer in the order of the non-negative `value`: a search for the largest of those vectorises."""
    return np.int64(np.float32(value).view(np.int32))


@kernel
def first_basis(cost: np.ndarray) -> Basis:
    """A dual feasible tree: the root feeds every sink, and each other source its cheapest one."""
    k = len(cost)
    words = (k + 63) // 64
    # Each other kind of constructor would add a tenth of a second to the first run.
    both = np.empty((2 * k, k))
    below = np.empty((2 * k, 2 * words), np.uint64)
    parent, size = np.empty(2 * k, np.int64), np.empty(2 * k, np.int64)
    for node in range(2 * k):
        parent[node] = ROOT
        size[node] = 1
        for word in range(2 * words):
            below[node, word] = 0
    largest = 1e-200
    for i in range(k):
        for j in range(k):
            largest = max(largest, abs(cost[i, j]))
        # Node i is bit i % 64 of word i // 64.
        below[i, i >> 6] = below[k + i, words + (i >> 6)] = ONE << np.uint64(i & 63)
    noise = 1
    for i in range(k):
        best = np.inf
        for j in range(k):
            noise = noise * MULTIPLIER % MODULUS
            both[i, j] = both[k + j, i] = cost[i, j] + largest * TIE_BREAK * noise / MODULUS
            if both[i, j] - both[ROOT, j] < best:
                best = both[i, j] - both[ROOT, j]
                parent[i] = k + j
        if i != ROOT:
            below[parent[i], i >> 6] |= below[i, i >> 6]
            size[parent[i]] += 1
    parent[ROOT] = ROOT
    size[ROOT] = 2 * k
    order, pending = np.empty(2 * k, np.int64), np.empty(2 * k, np.int64)
    return Basis(both, np.empty(2 * k), parent, below, size, np.empty(2 * k), order, pending, np.empty(k))


@kernel
def solve(basis: Basis, sources: np.ndarray, sinks: np.ndarray) -> int:
    """Pivot `basis` to the optimum for these masses, each summing to 1. Returns the number of pivots."""
    cost, potential, parent, below, size, supply, order, pending, cheapest = basis
    k = len(sources)
    n = 2 * k
    words = below.shape[1] // 2

    # Flows and potentials are rebuilt from the tree for each problem, so rounding never accumulates.
    for node in range(k):
        supply[node], supply[k + node] = sources[node], -sinks[node]
        pending[node] = pending[k + node] = 0
    # A counting sort by the size of the subtree puts children before their parents in `order`.
    for node in range(1, n):
        pending[size[node]] += 1
    for count in range(1, n):
        pending[count] += pending[count - 1]
    for node in range(1, n):
        pending[size[node]] -= 1
        order[pending[size[node]]] = node
    # Supplies are summed up the tree, and potentials handed down it.
    for at in range(n - 1):
        supply[parent[order[at]]] += supply[order[at]]
    potential[ROOT] = supply[ROOT] = 0.0
    for at in range(n - 2, -1, -1):
        node = order[at]
        above = parent[node]
        potential[node] = cost[node, above - k if above >= k else above] - potential[above]

    for pivots in range(MAX_PIVOTS_PER_NODE * n):
        # The leaving arc has the steepest negative flow: its square over the size of the cut.
        steepest = np.int64(0)
        for node in range(n):
            deficit = max(supply[node] if node >= k else -supply[node], FLOW_TOLERANCE) - FLOW_TOLERANCE
            slope = np.float32(deficit * deficit) / np.float32(size[node] * (n - size[node]) + 1)
            # The slope and the node in one integer, so that one maximum finds both. Without a deficit the root wins.
            steepest = max(steepest, _ranked(slope) << 32 | (n - node))
        leaving = n - (steepest & 0xFFFFFFFF)
        if leaving == ROOT:
            return pivots

        # The entering arc is the cheapest across the cut in the other direction. Its near end is searched
        # node by node on the smaller side of the cut, its far end as a vector.
        is_small = 2 * size[leaving] <= n
        # Flipping the subtree's bits gives the nodes outside it.
        flip = np.uint64(0) if is_small else ~np.uint64(0)
        # 0 if the near end is a source, and 1 if it is a sink.
        near_side = int((leaving < k) == is_small)
        near_base, far_base = near_side * k, (1 - near_side) * k
        for far in range(k):
            cheapest[far] = np.inf
        # List the near ends in `order`, and find each far end's cheapest arc from them.
        n_near = 0
        for word in range(words):
            bits = below[leaving, near_side * words + word] ^ flip
            while bits:
                near = 64 * word + _lowest_bit(bits)
                if near >= k:
                    break
                bits &= bits - ONE
                near += near_base
                order[n_near] = near
                n_near += 1
                own = potential[near]
                for far in range(k):
                    reduced = cost[np.uint64(near), far] - own
                    cheapest[far] = reduced if reduced < cheapest[far] else cheapest[far]
        # Nodes of the other kind on the same side of the cut cannot be the far end. List those in `pending`.
        n_far = 0
        for word in range(words):
            bits = below[leaving, (1 - near_side) * words + word] ^ flip
            while bits:
                far = 64 * word + _lowest_bit(bits)
                if far >= k:
                    break
                bits &= bits - ONE
                pending[n_far] = far_base + far
                n_far += 1
                cheapest[far] = np.inf
        step = np.inf
        far_end = -1
        for far in range(k):
            reduced = cheapest[far] - potential[np.uint64(far_base + far)]
            if reduced < step:
                step = reduced
                far_end = far
        if far_end < 0:
            supply[leaving] = 0.0  # no arc crosses the cut, so the deficit is the totals' rounding
            continue
        # Shift the potentials on the smaller side by the entering arc's reduced cost, and find its near end.
        near_end = order[0]
        for at in range(n_near):
            near = order[at]
            if cost[near, far_end] - potential[near] == cheapest[far_end]:
                near_end = near
            potential[near] += step
        for at in range(n_far):
            potential[pending[at]] -= step

        # The entering arc's ends inside and outside the subtree that is cut off.
        inner, outer = (near_end, far_base + far_end) if is_small else (far_base + far_end, near_end)
        moved_size, moved_supply = size[leaving], supply[leaving]
        # Below their common ancestor, the old ancestors lose the subtree and the new ones gain it.
        old, new = parent[leaving], outer
        while old != new:
            # The end with the smaller subtree cannot be the ancestor, so that one climbs.
            loses = size[old] - moved_size <= size[new]
            node = old if loses else new
            sign = -1 if loses else 1
            old = parent[old] if loses else old
            new = new if loses else parent[new]
            size[node] += sign * moved_size
            supply[node] += sign * moved_supply
            for word in range(2 * words):
                below[node, word] ^= below[leaving, word]
        # The subtree now hangs from `inner`, so the path from there to its old top turns round.
        length = 0
        node = inner
        while node != leaving:
            order[length] = node
            length += 1
            node = parent[node]
        for at in range(length - 1, -1, -1):
            # The child becomes the top of the whole subtree, and its old parent keeps what was not below the child.
            child = order[at]
            parent[node] = child
            size[node], size[child] = moved_size - size[child], moved_size
            supply[node], supply[child] = moved_supply - supply[child], moved_supply
            for word in range(2 * words):
                whole = below[node, word]
                below[node, word] ^= below[child, word]
                below[child, word] = whole
            node = child
        parent[inner] = outer
    raise RuntimeError("The transport simplex did not converge.")


@inlined
def arc(basis: Basis, node: int) -> tuple[int, int, float]:
    """The source, sink and flow of the tree's arc above `node`."""
    k = len(basis.cheapest)
    above = basis.parent[node]
    flow = abs(basis.supply[node])
    return min(node, above), max(node, above) - k, flow if flow > FLOW_TOLERANCE else 0.0


@inlined
def total_cost(basis: Basis, cost: np.ndarray) -> float:
    total = 0.0
    for node in range(1, len(basis.parent)):
        source, sink, flow = arc(basis, node)
        total += flow * cost[source, sink]
    return total


@kernel
def emd_tile(left: np.ndarray, right: np.ndarray, cost: np.ndarray, upper: bool, distances: np.ndarray) -> None:
    """Fill in the `distances` from each row of `left` to each of `right`; with `upper`, only above the diagonal."""
    basis = first_basis(cost)
    for i in range(len(left)):
        first = i + 1 if upper else 0
        for at in range(first, len(right)):
            # Back and forth, so that each pair follows a neighbour.
            j = len(right) - 1 + first - at if i % 2 else at
            solve(basis, left[i], right[j])
            distances[i, j] = total_cost(basis, cost)
