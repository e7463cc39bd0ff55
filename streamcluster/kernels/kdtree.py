"""A k-d tree (Bentley 1975) that needs no pointers, and its searches.

Points are float64, and in the order that `arrange` gives. `leaves` is (leaves, d, size): each holds
`size` consecutive points as columns, and the last is filled up with infinity. `boxes` is
(nodes, 2, d rounded up to 4), the corners around each node's points. Node 1 is the root, node i has
the children 2i and 2i + 1, and the second half of the nodes are the leaves. Distances are squared.
"""

import numpy as np

from streamcluster.kernels.jit import inline, kernel
from streamcluster.kernels.vectors import at, if_less, load_quad, load_tail, quad, store, total

DEEPEST = 64  # nodes that can wait in a search
_SLACK = 1e-9  # keeps rounding from breaking the triangle inequality


@inline
def _partition(points: np.ndarray, order: np.ndarray, f: int, low: int, high: int, to: int) -> None:
    """Hoare's selection: rows `low` to `high` that are least in column f come before row `to`."""
    state = np.uint64(to)  # of Knuth's linear generator: random pivots suit any order of rows
    while low < high:
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        pivot, i, j = points[low + np.int64(state >> np.uint64(33)) % (high - low), f], low, high
        while i <= j:
            while points[i, f] < pivot:
                i += 1
            while points[j, f] > pivot:
                j -= 1
            if i <= j:
                for g in range(points.shape[1]):
                    points[i, g], points[j, g] = points[j, g], points[i, g]
                order[i], order[j] = order[j], order[i]
                i, j = i + 1, j - 1
        low, high = (i if j < to else low), (j if to < i else high)


@kernel("points", "order")
def arrange(points: np.ndarray, order: np.ndarray, size: int, span: int) -> None:
    """Permute both alike, so that each node halves its widest column. The root holds `span`."""
    n, d = points.shape
    while span > size:
        for start in range(0, n - span // 2, span):
            stop, widest, most = min(start + span, n), 0, -1.0
            step = 1 + (stop - start) // 128  # a few rows show the spread well enough
            for f in range(d):
                sums = squares = count = 0.0
                for i in range(start, stop, step):
                    offset = points[i, f] - points[start, f]
                    sums, squares, count = sums + offset, squares + offset * offset, count + 1
                if squares - sums * sums / count > most:
                    widest, most = f, squares - sums * sums / count
            _partition(points, order, widest, start, stop - 1, start + span // 2)
        span //= 2


@kernel("leaves", "boxes", "axes")
def fill_tree(points: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, axes: np.ndarray) -> None:
    """`leaves` must hold infinity, and each box be empty: from infinity to minus infinity.

    `axes` gets, for each node above the leaves, the column that parts its children.
    """
    first, size = len(boxes) // 2, leaves.shape[2]
    for i in range(len(points)):
        leaf = i // size
        for f in range(points.shape[1]):
            leaves[leaf, f, i % size] = points[i, f]
            boxes[first + leaf, 0, f] = min(boxes[first + leaf, 0, f], points[i, f])
            boxes[first + leaf, 1, f] = max(boxes[first + leaf, 1, f], points[i, f])
    for node in range(first - 1, 0, -1):
        widest = 0.0
        for f in range(points.shape[1]):
            boxes[node, 0, f] = min(boxes[2 * node, 0, f], boxes[2 * node + 1, 0, f])
            boxes[node, 1, f] = max(boxes[2 * node, 1, f], boxes[2 * node + 1, 1, f])
            width = boxes[node, 1, f] - boxes[node, 0, f]
            if boxes[2 * node, 1, f] <= boxes[2 * node + 1, 0, f] and width > widest:
                axes[node], widest = f, width


@inline
def to_box(X: np.ndarray, i: int, boxes: np.ndarray, node: int) -> float:
    """From row i."""
    d, width = X.shape[1], boxes.shape[2]
    zero = sums = quad(0.0, 0.0, 0.0, 0.0)
    for f in range(0, d, 4):
        x = load_quad(X, i * d + f) if f + 4 <= d else load_tail(X, i * d + f, d - f)
        below = load_quad(boxes, 2 * node * width + f) - x
        above = x - load_quad(boxes, (2 * node + 1) * width + f)
        gap = if_less(below, above, above, below)
        gap = if_less(gap, zero, zero, gap)
        sums = sums + gap * gap
    return total(sums)


@inline
def to_leaf(X: np.ndarray, i: int, leaves: np.ndarray, leaf: int, squares: np.ndarray) -> float:
    """Overwrite `squares` with the distances from row i to a leaf's points. Returns the least."""
    d, size = X.shape[1], leaves.shape[2]
    least = quad(np.inf, np.inf, np.inf, np.inf)
    for slot in range(0, size, 16):
        a = b = c = e = quad(0.0, 0.0, 0.0, 0.0)
        for f in range(d):
            value, place = at(X, i * d + f), (leaf * d + f) * size + slot
            x = quad(value, value, value, value)
            p, q = load_quad(leaves, place) - x, load_quad(leaves, place + 4) - x
            r, s = load_quad(leaves, place + 8) - x, load_quad(leaves, place + 12) - x
            a, b, c, e = a + p * p, b + q * q, c + r * r, e + s * s
        store(squares, slot, a)
        store(squares, slot + 4, b)
        store(squares, slot + 8, c)
        store(squares, slot + 12, e)
        a, c = if_less(a, b, a, b), if_less(c, e, c, e)
        a = if_less(a, c, a, c)
        least = if_less(a, least, a, least)
    store(squares, size, least)  # which is why it needs four places to spare
    return min(min(squares[size], squares[size + 1]), min(squares[size + 2], squares[size + 3]))


@inline
def push_children(
    nodes: np.ndarray, gaps: np.ndarray, count: int, node: int, left: float, right: float
) -> int:
    """Onto a stack of `count` nodes, the nearer on top. Returns its new length."""
    nearer = np.int64(right < left)
    nodes[count], gaps[count] = 2 * node + 1 - nearer, max(left, right)
    nodes[count + 1], gaps[count + 1] = 2 * node + nearer, min(left, right)
    return count + 2


@kernel("found", "distances")
def nearest_points(
    X: np.ndarray,
    leaves: np.ndarray,
    boxes: np.ndarray,
    axes: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill in each row's nearest point, and the distance to it.

    The way down looks at one column a node. That rules out most siblings without their boxes.
    """
    first, size, width = len(boxes) // 2, leaves.shape[2], boxes.shape[2]
    nodes, gaps, squares = np.empty(DEEPEST, np.int64), np.empty(DEEPEST), np.empty(size + 4)
    for i in range(len(X)):
        nodes[0], gaps[0], count, best, point = 1, 0.0, 1, np.inf, 0
        while count:
            count -= 1
            node = nodes[count]
            if gaps[count] >= best or to_box(X, i, boxes, node) >= best:
                continue
            while node < first:
                f = at(axes, node)
                x = at(X, i * X.shape[1] + f)
                left = x - at(boxes, (4 * node + 1) * width + f)
                right = at(boxes, (4 * node + 2) * width + f) - x
                node = 2 * node + np.int64(right < left)
                nodes[count], gaps[count] = node ^ 1, max(left, right, 0.0) ** 2
                count += 1
            least = to_leaf(X, i, leaves, node - first, squares)
            if least < best:
                best = least
                for slot in range(size):
                    point = (node - first) * size + slot if squares[slot] == least else point
        found[i], distances[i] = point, best


@inline
def _heap_push(keys: np.ndarray, values: np.ndarray, place: int, key: float, value: float) -> None:
    """Onto a heap that has `place` entries, and its largest key first."""
    while place and keys[(place - 1) >> 1] < key:
        parent = (place - 1) >> 1
        keys[place], values[place], place = keys[parent], values[parent], parent
    keys[place], values[place] = key, value


@inline
def _heap_pop(keys: np.ndarray, values: np.ndarray, last: int) -> None:
    place, child = 0, 1
    while child < last:
        child += keys[child + 1] > keys[child]
        if keys[child] <= keys[last]:
            break
        keys[place], values[place], place, child = keys[child], values[child], child, 2 * child + 1
    keys[place], values[place] = keys[last], values[last]


@kernel("radii")
def radii_holding(
    X: np.ndarray,
    leaves: np.ndarray,
    boxes: np.ndarray,
    masses: np.ndarray,
    wanted: float,
    radii: np.ndarray,
) -> None:
    """Fill in the least radius around each row within which the points weigh `wanted`.

    It differs from the previous row's by no more than their distance. So points well inside are
    only added up, and the heap is left with a thin shell.
    """
    first, size = len(boxes) // 2, leaves.shape[2]
    nodes, gaps, squares = np.empty(DEEPEST, np.int64), np.empty(DEEPEST), np.empty(size + 4)
    keys, values = np.empty(len(masses) + 1), np.empty(len(masses) + 1)
    for i in range(len(X)):
        inner, outer = -1.0, np.inf
        if i:
            step = 0.0
            for f in range(X.shape[1]):
                step += (X[i, f] - X[i - 1, f]) ** 2
            step, before = np.sqrt(step), np.sqrt(radii[i - 1])
            step += _SLACK * (step + before)
            inner, outer = (before - step) * abs(before - step), (before + step) ** 2 + 1e-300
        nodes[0], gaps[0], count, length, held = 1, 0.0, 1, 0, 0.0
        while count:
            count -= 1
            node = nodes[count]
            if gaps[count] >= outer:
                continue
            if node < first:
                left, right = to_box(X, i, boxes, 2 * node), to_box(X, i, boxes, 2 * node + 1)
                count = push_children(nodes, gaps, count, node, left, right)
            elif to_leaf(X, i, leaves, node - first, squares) < outer:
                for slot in range(size):
                    if squares[slot] >= outer:
                        continue
                    mass = masses[(node - first) * size + slot]
                    held += mass
                    if squares[slot] >= inner:
                        _heap_push(keys, values, length, squares[slot], mass)
                        length += 1
                    while length > 1 and held - values[0] >= wanted:
                        held, length = held - values[0], length - 1
                        _heap_pop(keys, values, length)
                    if length and held >= wanted:
                        outer = keys[0]
        radii[i] = keys[0]
