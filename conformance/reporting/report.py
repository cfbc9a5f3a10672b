"""A whole run: what was planned, on which stack, and every result."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from conformance.reporting.record import CaseResult, Status, Verdict

FORMAT_VERSION = 1


@dataclass
class Report:
    backend: str
    environment: dict[str, Any] = field(default_factory=dict)
    #: The options and the selection; see schemas/report.schema.json.
    run: dict[str, Any] = field(default_factory=dict)
    #: One for each planned case; `not_run` until it has run.
    results: list[CaseResult] = field(default_factory=list)
    #: Entries that apply to this stack or have expired: id, origin, reason, link, expires, state.
    expectations: list[dict[str, Any]] = field(default_factory=list)
    #: Why the run as a whole cannot be trusted or did not finish. Any of these rules out a pass.
    problems: list[str] = field(default_factory=list)

    @property
    def gpu_tested(self) -> bool:
        return bool(self.environment.get("gpu"))

    @property
    def verdict(self) -> Verdict:
        statuses = {result.status for result in self.results}
        if any(status.is_failure for status in statuses):
            return Verdict.FAIL
        executed = any(check.is_evidence or check.findings for result in self.results for check in result.checks)
        if self.problems or not executed or statuses & {Status.ERROR, Status.NOT_RUN}:
            return Verdict.INCOMPLETE
        return Verdict.PASS

    def summary(self) -> dict[str, Any]:
        statuses = Counter(result.status for result in self.results)
        checks = [check for result in self.results for check in result.checks]
        evidence = Counter(check.evidence for check in checks)
        return {
            "cases": len(self.results),
            **{status.value: statuses[status] for status in Status},
            "gpu_tested": self.gpu_tested,
            "checks": len(checks),
            "evidence": {kind: evidence[kind] for kind in ("exact", "bounded", "vacuous")},
            "tolerance_overridden": sum(result.tolerance_overridden for result in self.results),
            "waivers": dict(Counter(f.waiver for check in checks for f in check.findings if f.waiver)),
            "coverage": self.coverage(),
        }

    def coverage(self) -> dict[str, dict[str, Any]]:
        """For each API: engines exercised, those that exist, and distinct algorithm names."""
        names: dict[str, set[str]] = {}
        exercised: set[str] = set()
        for result in self.results:
            for check in result.checks:
                if check.evidence:
                    names.setdefault(check.api, set()).add(check.algorithm)
                    exercised.add(check.family)
        existing = exercised.union(*(result.existing for result in self.results))
        coverage = {}
        for api in sorted(names):
            own = {family for family in existing if family.partition("/")[0] == api}
            coverage[api] = {
                "engines_exercised": len(own & exercised),
                "engines_existing": len(own),
                "algorithms_exercised": len(names[api]),
                "not_exercised": sorted(own - exercised),
            }
        return coverage

    def to_json(self) -> dict[str, Any]:
        """Of each case's checks, only those with findings: the journal has them all."""
        return {
            "version": FORMAT_VERSION,
            "verdict": self.verdict,
            "backend": self.backend,
            "problems": self.problems,
            "environment": self.environment,
            "run": self.run,
            "summary": self.summary(),
            "expectations": self.expectations,
            "results": [_outline(result) for result in self.results],
        }


def _outline(result: CaseResult) -> dict[str, Any]:
    outline: dict[str, Any] = {"id": result.id, "status": result.status, "digest": result.digest}
    if result.reason:
        outline["reason"] = result.reason
    if result.tolerance_overridden:
        outline["tolerance_overridden"] = True
    if result.checks:
        outline["checks"] = len(result.checks)
        outline["error"] = max(check.error or 0.0 for check in result.checks)
    if findings := result.findings:
        outline["findings"] = [
            {"api": check.api, "algorithm": check.algorithm, "data": check.data, "kind": finding.kind}
            | {"message": finding.message}
            | ({"waiver": finding.waiver} if finding.waiver else {})
            for check, finding in findings
        ]
    return outline
