"""Brings the JSON of earlier releases up to date, before it is read."""

import math
from typing import Any

Content = dict[str, Any]


def migrate(content: Content) -> None:
    for endpoint in content["endpoints"]:
        for finding in endpoint["findings"]:
            if "period" not in finding and finding["stratum"] is None and finding["size"]:
                _locate(finding, endpoint)


def _locate(finding: Content, endpoint: Content) -> None:
    """Release 0.1 gave a finding in a period or a group no place, only that cell's interval."""
    measure = "offset" if finding["kind"] == "mean_offset" else "ratio"

    def holds(cell: Content) -> bool:
        size = cell[measure]
        return bool(size) and math.isclose(size["estimate"], finding["size"]["estimate"], rel_tol=1e-7)

    if finding["kind"] == "group_variance":
        names = (level["name"] for level in endpoint["groups"] if holds(level["overall"]["observation"]))
        finding["group"] = next(names, None)
    elif finding["kind"] in ("time_variance", "mean_offset") and not holds(
        endpoint["overall"]["observation"]
    ):
        finding["period"] = next((i for i, period in enumerate(endpoint["periods"]) if holds(period)), None)
