"""The kinds of remark, as every renderer names and places them."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ruvcheck.core.records import Remark

if TYPE_CHECKING:
    from ruvcheck.report.result import EndpointResult


def kind_text(kind: str) -> str:
    return kind.replace("_", " ")


def kinds_text(kinds: Sequence[str]) -> str:
    return ", ".join(kind_text(kind) + f" ({n})" * (n > 1) for kind, n in Counter(kinds).items())


def is_over_time(finding: Remark, endpoint: "EndpointResult") -> bool:
    """An offset in a period has no stratum, like that of the whole, so only its size tells the two apart."""
    if finding.kind == "mean_offset":
        return finding.stratum is None and finding.size != endpoint.overall.observation.offset
    return finding.kind == "time_variance"
