"""Brings the JSON of earlier releases up to date, before it is read."""

import math
from typing import Any

Content = dict[str, Any]


def migrate(content: Content) -> None:
    for endpoint in content["endpoints"]:
        if "residual_kind" not in endpoint:
            endpoint["residual_kind"] = _residual_kind(endpoint)
        for finding in endpoint["findings"]:
            if "period" not in finding and finding["stratum"] is None and finding["size"]:
                _locate(finding, endpoint)


def _residual_kind(endpoint: Content) -> str:
    """Earlier releases stored only the words for the source, which do not tell rebuilt from supplied."""
    source = str(endpoint["residual_source"]).upper()
    if endpoint["reference"] == "none":
        return "raw"
    return "cwres" if "CWRES" in source else "npde" if "NPD" in source else "supplied"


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
