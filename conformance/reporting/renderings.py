"""The files that show a report to people and to CI systems."""

from pathlib import Path

from conformance.reporting.folder import write_atomically
from conformance.reporting.report import Report
from conformance.reporting.text import summary_lines


def write_renderings(report: Report, folder: Path) -> None:
    write_atomically(folder / "summary.md", "\n".join(summary_lines(report)) + "\n")
