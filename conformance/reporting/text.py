"""A report as plain lines, for the terminal and for pytest."""

import shlex

from conformance.reporting.record import CaseResult, Check, Status
from conformance.reporting.report import Report
from conformance.reporting.stack import describe_stack

_FINDINGS_SHOWN = 5


def rerun_command(report: Report, result: CaseResult, check: Check | None = None) -> str:
    words = ["--select", result.id, *(["--algorithm", check.algorithm] if check and check.algorithm else [])]
    return f"{report.run.get('rerun', 'conformance run')} {shlex.join(words)}"


def describe_case(report: Report, result: CaseResult) -> list[str]:
    """Why a case did not pass."""
    findings = [pair for pair in result.findings if not pair[1].waiver] or result.findings
    lines = [f"{result.status.upper()} {result.id}", *([f"  {result.reason}"] if result.reason else [])]
    for check, finding in findings[:_FINDINGS_SHOWN]:
        where = (check.algorithm or check.api) + (f" on {check.data} data" if check.data else "")
        kind = ", ".join(filter(None, [finding.kind, check.repeatability, finding.waiver]))
        lines += [f"  {where or 'every API'}: {kind}", f"    {finding.message}"]
    if len(findings) > _FINDINGS_SHOWN:
        lines.append(f"  and {len(findings) - _FINDINGS_SHOWN} more findings")
    return [*lines, f"  rerun: {rerun_command(report, result, findings[0][0] if findings else None)}"]


def verdict_line(report: Report) -> str:
    summary = report.summary()
    counts = ", ".join(f"{summary[status]} {status}" for status in Status if summary[status]) or "no cases"
    stack = describe_stack(report.backend, report.environment)
    return f"{report.verdict.upper()}: {counts}; {summary['checks']} checks; {stack}"


def summary_lines(report: Report) -> list[str]:
    """Everything after the last case, ending with the verdict."""
    lines = []
    failed = [result for result in report.results if result.status.is_failure or result.status is Status.ERROR]
    for result in failed[:20]:
        lines += describe_case(report, result)
    lines += [f"known: {waiver} ({count} findings)" for waiver, count in report.summary()["waivers"].items()]
    return [*lines, *(f"problem: {problem}" for problem in report.problems), verdict_line(report)]
