"""The transport problem, as a flow among clusters (Tokuyama and Nakano 1995).

The arc from one cluster to another holds the rows that could move along it, cheapest first, in a
pairing heap (Fredman et al. 1986). Prices are the potentials of successive shortest paths.
"""

import heapq
from typing import Any

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.tiles import squared_distance

# Of an arc. `_NEXT` leads on among the arcs of its tail, and `_NEXT + 1` among those of its head.
_TAIL, _HEAD, _NEXT, _TOP = 0, 1, 2, 4
_ROW, _CHILD, _SIBLING = 0, 1, 2  # of a heap's entry
# Between far groups of clusters few rows are near a tie, and each would take a search of its own.
_PATIENCE, _LOOSENING = 32, 1.04


@kernel("squares")
def squares_to(X: np.ndarray, centers: np.ndarray, labels: np.ndarray, squares: np.ndarray) -> None:
    """From each row to the one of the (k, padded d) centres that its label names."""
    for i in range(len(X)):
        squares[i] = squared_distance(X, i * X.shape[1], centers, labels[i])


@inline
def _meld(entries: np.ndarray, keys: np.ndarray, a: Any, b: Any) -> Any:
    if a < 0 or b < 0:
        return max(a, b)
    if keys[b] < keys[a]:
        a, b = b, a
    entries[b, _SIBLING], entries[a, _CHILD] = entries[a, _CHILD], b
    return a


@inline
def _without_top(entries: np.ndarray, keys: np.ndarray, top: Any) -> Any:
    child, pairs = entries[top, _CHILD], -1
    while child >= 0:
        other = entries[child, _SIBLING]
        following = entries[other, _SIBLING] if other >= 0 else -1
        pair = _meld(entries, keys, child, other)
        entries[pair, _SIBLING], pairs, child = pairs, pair, following
    top = -1
    while pairs >= 0:
        following = entries[pairs, _SIBLING]
        top, pairs = _meld(entries, keys, top, pairs), following
    return top


@inline
def _arc(graph: Any, a: Any, b: Any) -> Any:
    """It is made if it is new."""
    arcs, least, firsts, table, used = graph
    slot = ((a * len(firsts) + b) * 2654435761 >> 7) & (len(table) - 1)
    while table[slot] >= 0:
        arc = table[slot]
        if arcs[arc, _TAIL] == a and arcs[arc, _HEAD] == b:
            return arc
        slot = (slot + 1) & (len(table) - 1)
    arc = used[0]
    used[0], table[slot], least[arc] = arc + 1, arc, np.inf
    arcs[arc, _TAIL], arcs[arc, _HEAD], arcs[arc, _TOP] = a, b, -1
    arcs[arc, _NEXT], arcs[arc, _NEXT + 1] = firsts[a, 0], firsts[b, 1]
    firsts[a, 0] = firsts[b, 1] = arc
    return arc


@inline
def _offer(graph: Any, heaps: Any, options: np.ndarray, costs: np.ndarray, i: Any, a: Any) -> None:
    """Enter a row of cluster a on the arcs to its other options."""
    (arcs, least, _, _, used), (entries, keys), own = graph, heaps, 0
    while options[i, own] != a:
        own += 1
    for place in range(options.shape[1]):
        if options[i, place] != a:
            arc, entry = _arc(graph, a, options[i, place]), used[1]
            used[1], keys[entry] = entry + 1, costs[i, place] - costs[i, own]
            entries[entry, _ROW], entries[entry, _CHILD] = i, -1
            top = _meld(entries, keys, arcs[arc, _TOP], entry)
            arcs[arc, _TOP], least[arc] = top, keys[top]


@inline
def _withdraw(graph: Any, heaps: Any, labels: np.ndarray, arc: Any) -> None:
    """Drop the rows at the top of an arc that have left its tail."""
    arcs, least, entries, keys = graph[0], graph[1], heaps[0], heaps[1]
    top = arcs[arc, _TOP]
    while top >= 0 and labels[entries[top, _ROW]] != arcs[arc, _TAIL]:
        top = _without_top(entries, keys, top)
    arcs[arc, _TOP], least[arc] = top, keys[top] if top >= 0 else np.inf


@kernel("labels", "sizes", "prices")
def move_rows(
    options: np.ndarray,
    costs: np.ndarray,
    low: int,
    high: int,
    slack: float,
    labels: np.ndarray,
    sizes: np.ndarray,
    prices: np.ndarray,
) -> bool:
    """Bring `sizes` within the limits at least cost, as far as the rows' (n, few) `options` allow.

    Each row must start in its option of least cost plus price, and a move may miss that by `slack`,
    which grows if the search is long. A cluster ends full if its price is positive, and at `low`
    if it is negative. False asks for another call.
    """
    (n, few), k = options.shape, len(sizes)
    room = (n + n // 4 + 4 * k) * few
    most_arcs, slots = min(k * k, room), 2
    while slots < 2 * most_arcs:
        slots *= 2
    arcs, least = np.empty((most_arcs, 5), np.int32), np.empty(most_arcs)
    firsts, used = np.full((k, 2), -1, np.int32), np.zeros(2, np.int64)
    graph = arcs, least, firsts, np.full(slots, -1, np.int32), used
    heaps = np.empty((room, 3), np.int32), np.empty(room)
    for i in range(n):
        _offer(graph, heaps, options, costs, i, labels[i])
    quotas = np.empty(k, np.int64)
    for j in range(k):
        quotas[j] = high if prices[j] > 0 else low if prices[j] < 0 else sizes[j]
        quotas[j] = min(max(quotas[j], low), high)
    far, via, keys = np.empty(k), np.empty(k, np.int64), np.empty(k)
    ranks, order, ahead = np.empty(k, np.int64), np.empty(k, np.int64), np.empty(k, np.int64)
    path = np.empty((k, 2), np.int64)
    # First clusters shed rows, by a search back from all that have room. Then the mirror image.
    for side in (1, 0):
        sign, bound = (1, high) if side else (-1, low)
        searches, tight = 0, slack
        while True:
            searches += 1
            tight *= _LOOSENING if searches > _PATIENCE else 1.0
            queue, waiting, count, reached, reach = [(0.0, 0)][:0], 0, 0, 0, 0.0
            for j in range(k):
                over, far[j], via[j], ranks[j] = sign * (sizes[j] - quotas[j]), np.inf, -1, k
                waiting += over > 0
                if over < 0 or quotas[j] != bound:
                    far[j] = 0.0 if over < 0 else max(0.0, -sign * prices[j])
                    heapq.heappush(queue, (far[j], j))
            while waiting and len(queue):
                distance, j = heapq.heappop(queue)
                if ranks[j] < k:
                    continue
                ranks[j], reached = reached, reached + 1
                if sign * (sizes[j] - quotas[j]) > 0:
                    order[count], count, waiting, reach = j, count + 1, waiting - 1, distance
                arc = firsts[j, side]
                while arc >= 0:
                    other: Any = np.int64(arcs[arc, 1 - side])
                    further = distance + max(0.0, least[arc] + sign * (prices[j] - prices[other]))
                    if further < far[other]:
                        far[other], via[other], keys[other] = further, arc, least[arc]
                        heapq.heappush(queue, (further, other))
                    arc = arcs[arc, _NEXT + side]
            if not count:
                break
            for j in range(k):
                prices[j] += sign * min(far[j], reach)
                ahead[j] = firsts[j, 1 - side]
            for start in order[:count]:
                if sign * prices[start] >= 0 and sign * (sizes[start] - quotas[start]) > 0:
                    quotas[start] = min(max(sizes[start], low), high)  # room of its own
                # A blocking flow (Dinitz 1970) over the arcs that are tight and lead on.
                while sign * (sizes[start] - quotas[start]) > 0 and ahead[start] >= 0:
                    j, steps = start, 0
                    while ahead[start] >= 0:
                        if sign * (sizes[j] - quotas[j]) < 0:
                            break
                        if quotas[j] != bound and sign * prices[j] >= 0:
                            break
                        arc = ahead[j]
                        if arc < 0:  # a dead end
                            steps -= 1
                            j = arcs[path[steps, 0], 1 - side]
                            ahead[j] = arcs[ahead[j], _NEXT + 1 - side]
                            continue
                        other = arcs[arc, side]
                        if ranks[other] < ranks[j] and (
                            least[arc] + sign * (prices[other] - prices[j]) <= tight
                            or (arc == via[j] and least[arc] <= keys[j])
                        ):
                            path[steps, 0], path[steps, 1] = arc, heaps[0][arcs[arc, _TOP], _ROW]
                            j, steps = other, steps + 1
                        else:
                            ahead[j] = arcs[arc, _NEXT + 1 - side]
                    if ahead[start] < 0:
                        break
                    if used[1] + steps * few > room:
                        return False
                    if sign * (sizes[j] - quotas[j]) >= 0:
                        quotas[j] += sign
                    for step in range(steps):
                        along, i = path[step, 0], path[step, 1]
                        a, b = arcs[along, _TAIL], arcs[along, _HEAD]
                        labels[i], sizes[a], sizes[b] = b, sizes[a] - 1, sizes[b] + 1
                        for option in options[i]:
                            if option != a:
                                _withdraw(graph, heaps, labels, _arc(graph, a, option))
                        _offer(graph, heaps, options, costs, i, b)
    return True
