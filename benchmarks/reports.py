"""Time and peak memory of the commands that read reports, on a real nightly report that is enlarged.

    python benchmarks/reports.py [--report reports/h200-nightly] [--checks 900000] [--nodes 64]

Cases are repeated under new ids until there are enough checks, and a check with no kernel names is given some. In the
candidate of the diff, one case in ten has other bits. The nodes are links to one report.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import cycle
from pathlib import Path

import xxhash
from msgspec.structs import replace

from conformance.results.folder import JOURNAL, REPORT, ReportFolder, read_report

KERNELS = 80_000


def write_pair(source: Path, checks: int, root: Path) -> None:
    report, draw = read_report(source), random.Random(0)
    originals, count = list(report.results), sum(len(result.checks) for result in report.results)
    for result in cycle(originals):
        if count >= checks:
            break
        copies = [replace(check, digest=check.digest and f"{draw.getrandbits(64):016x}") for check in result.checks]
        report.results.append(replace(result, id=f"more/{len(report.results)}/{result.id}", checks=copies))
        count += len(copies)
    report.run["selected_cases"] = len(report.results)
    for result in report.results:
        for check in result.checks:
            number = xxhash.xxh32_intdigest(f"{result.id} {check.algorithm}".encode()) % KERNELS
            check.kernels = check.kernels or (f"kernel_{number}_{'tile128x128x64_' * 8}",)
    for name in ("old", "new"):
        with closing(ReportFolder(root / name)) as folder:
            folder.start_journal(report.results)
            folder.write(report)
        for check in (check for result in report.results[::10] for check in result.checks):
            check.digest = check.digest[::-1]
    size = (root / "old" / JOURNAL).stat().st_size >> 20
    print(f"{len(report.results):,} cases, {count:,} checks, {size} MB of journal")


def measure(label: str, *arguments: object) -> None:
    started = time.monotonic()
    command = subprocess.Popen([sys.executable, "-m", "conformance", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    seconds, exit_status = time.monotonic() - started, os.waitstatus_to_exitcode(status)
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{label}: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss >> 10} MB, exit {exit_status}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--report", type=Path, default=Path("reports/h200-nightly"))
    parser.add_argument("--checks", type=int, default=900_000)
    parser.add_argument("--nodes", type=int, default=64)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
            pool.submit(write_pair, options.report, options.checks, root).result()
        old, new = root / "old", root / "new"
        measure("show", "show", old)
        measure("verify", "verify", old)
        measure("diff", "diff", old, new)
        measure("signoff", "signoff", old, new, "-o", root / "page")
        nodes = [root / f"node{number}" for number in range(options.nodes)]
        for node in nodes:
            node.mkdir()
            for file in (REPORT, JOURNAL):
                (node / file).symlink_to((new if node is nodes[-1] else old) / file)
        measure(f"merge --compare-nodes of {len(nodes)}", "merge", *nodes, "-o", root / "fleet", "--compare-nodes")


if __name__ == "__main__":
    main()
