"""Edges of strata. A stratum is lower < x ≤ upper, and the outer two are open."""

from collections.abc import Iterable

import numpy as np

from ruvcheck.core.arrays import Floats, Ints


def default_count(observations: int) -> int:
    return min(5, max(1, observations // 20))


def edges_at(ordered: Floats, shares: Iterable[float]) -> Floats:
    """Edges as near to the given quantiles of sorted values as keeping ties together allows."""
    size = len(ordered)
    if not size:
        return ordered
    wanted = np.fromiter(shares, float) * size
    value = ordered[np.minimum(wanted.astype(int), size - 1)]
    before, after = np.searchsorted(ordered, value, "left"), np.searchsorted(ordered, value, "right")
    position = np.where((wanted - before <= after - wanted) & (before > 0) | (after == size), before, after)
    # Not np.unique, whose first call imports numpy.ma.
    return ordered[[index - 1 for index in sorted(set(position.tolist())) if index > 0]]


def quantile_edges(ordered: Floats, count: int) -> Floats:
    """Edges of `count` equally filled strata."""
    return edges_at(ordered, (index / count for index in range(1, count)))


def other_edges(ordered: Floats, edges: Floats) -> dict[str, Floats]:
    """Reasonable alternatives to `edges`, by name: other counts, and the edges shifted either way."""
    count = len(edges) + 1
    if count == 1:
        return {}
    bounds = positions(ordered, edges) / len(ordered)
    choices = {
        f"{other} strata": quantile_edges(ordered, other) for other in range(max(2, count - 2), count + 3)
    }
    choices["edges moved down"] = edges_at(ordered, bounds[1:-1] - np.diff(bounds)[:-1] / 3)
    choices["edges moved up"] = edges_at(ordered, bounds[1:-1] + np.diff(bounds)[1:] / 3)
    distinct = {tuple(positions(ordered, edges)): ("", edges)}
    for name, other in choices.items():
        distinct.setdefault(tuple(positions(ordered, other)), (name, other))
    return {name: other for name, other in distinct.values() if name and len(other)}


def positions(ordered: Floats, edges: Floats) -> Ints:
    """Stratum k holds ordered[positions[k]:positions[k + 1]]."""
    return np.concatenate([[0], np.searchsorted(ordered, edges, "right"), [len(ordered)]])


def label(x: Floats, edges: Floats) -> Ints:
    if len(edges) > 100:
        return np.searchsorted(edges, x)
    # Comparisons beat a binary search, whose branches cannot be predicted.
    count = np.zeros(len(x), np.uint8)
    for start in range(0, len(x), 1 << 16):
        part = slice(start, start + (1 << 16))
        for edge in edges:
            count[part] += (x[part] > edge).view(np.uint8)
    return count.astype(np.int64)


def merging(fine: Floats, coarse: Floats) -> Floats:
    """The 0/1 matrix that adds cells with edges `fine` into cells with edges `coarse`, a subset of them."""
    return np.eye(len(coarse) + 1)[:, np.searchsorted(coarse, np.append(fine, np.inf))]
