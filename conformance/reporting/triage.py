"""How the expectations fared in a run."""

import datetime
from collections.abc import Sequence
from typing import Any

from conformance.reporting.expectations import Expectation
from conformance.reporting.report import Report


def audit(expectations: Sequence[Expectation], report: Report, today: datetime.date) -> list[dict[str, Any]]:
    """One entry of `Report.expectations` for each expectation that covers the report's stack."""
    used = {finding.waiver for result in report.results for _, finding in result.findings}
    return [
        {
            "id": entry.id,
            "origin": entry.origin,
            "reason": entry.reason,
            "link": entry.link,
            "expires": entry.expires.isoformat() if entry.expires else None,
            "state": "expired" if entry.has_expired(today) else "matched" if entry.id in used else "unused",
        }
        for entry in expectations
        if entry.covers_stack(report.backend, report.environment)
    ]
