"""Runs the nightly tier on a GPU, and prints its time, its host memory and the headroom of the bounds.

Usage: python benchmarks/nightly.py REPORT_DIR [FLAGS of conformance run]
"""

import contextlib
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from conformance.results.folder import read_report

SAMPLING_SECONDS = 0.5


def memory_of(process):
    """Each process's own pages, and once those of files, which they share. Reading their maps would stall them."""
    own, files = 0, 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(OSError, KeyError):
                sizes = dict(re.findall(r"Rss(\w+):\s+(\d+) kB", Path(f"/proc/{member.pid}/status").read_text()))
                own, files = own + int(sizes["Anon"]) + int(sizes["Shmem"]), max(files, int(sizes["File"]))
    return 1024 * (own + files)


def print_headroom(report):
    """An engine with an undeclared shortcut says nothing about the bound of what it declares. A wrong amax is none."""
    checks = [check for result in report.results for check in result.checks]
    suspect = {
        (check.family, check.arithmetic) for check in checks if any(one.output != "amax" for one in check.findings)
    }
    rows = defaultdict(list)
    for check in checks:
        is_plain = check.evidence == "bounded" and not check.observed and not check.findings
        if is_plain and (check.family, check.arithmetic) not in suspect:
            rows[check.arithmetic].append(check)
    print("| Arithmetic | Checks | Largest error | Largest aggregate |\n|---|--:|--:|--:|")
    for arithmetic, row in sorted(rows.items()):
        aggregates = [check.aggregate for check in row if check.aggregate is not None]
        aggregate = f"{max(aggregates):.2g}" if aggregates else "none"
        print(f"| {arithmetic} | {len(row):,} | {max(check.error for check in row):.2g} | {aggregate} |")


def main(folder, *flags):
    command = [sys.executable, "-m", "conformance", "run", "--backend", "cuda", "--tier", "nightly"]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, "--report-dir", folder, *flags], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory_of(process))
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(SAMPLING_SECONDS)
    seconds = time.perf_counter() - started
    # Before the report is read, which is slow.
    print(f"{seconds:.0f} s; peak host memory {peak / 1e9:.1f} GB, sampled every {SAMPLING_SECONDS} s", flush=True)
    report = read_report(Path(folder))
    summary, kernels = report.summary(), json.loads((Path(folder) / "report.json").read_text())["kernels"]
    print(f"{report.environment['gpu']['name']}: {report.verdict}, {summary['cases']:,} cases")
    print(f"{summary['checks']:,} checks on {len(kernels):,} kernels")
    print_headroom(report)


if __name__ == "__main__":
    main(*sys.argv[1:])
