"""The names of strata and of binned groups, by which tables and findings refer to them."""

from collections.abc import Sequence

from ruvcheck.core.prose import figure


def stratum_labels(name: str, edges: Sequence[float]) -> list[str]:
    """With as many digits as it takes to tell the edges apart."""
    if not len(edges):
        return ["all"]
    digits = next((d for d in range(3, 17) if len({figure(edge, d) for edge in edges}) == len(edges)), 17)
    marks = [figure(edge, digits) for edge in edges]
    inner = [f"{name} {marks[index]} to {marks[index + 1]}" for index in range(len(marks) - 1)]
    return [f"{name} ≤ {marks[0]}", *inner, f"{name} > {marks[-1]}"]
