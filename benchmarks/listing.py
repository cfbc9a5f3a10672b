"""How long it takes to list many cases and to start one, and how a run grows with its work.

    python benchmarks/listing.py [--cases 100000]

The baseline is the same command on a file of one case: Python's start-up and the imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Vectors = list[dict[str, Any]]

_GEMM = {"id": "gemm", "op": "gemm", "dtype": "float16", "m": 33, "n": 17, "k": 72, "a": {"transpose": "T"}}
_CONV = {
    "id": "conv",
    "op": "conv",
    "dtype": "float32",
    "input": {"shape": [2, 16, 12, 12], "layout": "NHWC"},
    "filter": {"shape": [32, 16, 3, 3]},
    "window": {"padding": [[1, 1], [1, 1]]},
}


def _up_to(count: int) -> dict[str, int]:
    return {"from": 1, "to": count}


CORPORA: dict[str, Callable[[int], Vectors]] = {
    "GEMM, a sweep of three sizes": lambda count: [
        {**_GEMM, "sweep": {"m": _up_to(count // 1000), "n": _up_to(50), "k": _up_to(20)}}
    ],
    "GEMM, one long range": lambda count: [{**_GEMM, "sweep": {"k": _up_to(count)}}],
    "convolution, a sweep of shapes": lambda count: [
        {
            **_CONV,
            "sweep": {
                "input.shape.0": _up_to(count // 1000),
                "filter.shape.0": _up_to(250),
                "kind": ["forward", "backward_input"],
                "dtype": ["float16", "float32"],
            },
        }
    ],
    "GEMM, a vector for each case": lambda count: [{**_GEMM, "id": f"gemm/{k}", "k": k} for k in range(count)],
    "convolution, a vector for each shape": lambda count: [
        {**_CONV, "id": f"conv/{at}", "input": {"shape": [1 + at // 1000, 16, 12, 1 + at % 1000], "layout": "NHWC"}}
        for at in range(count)
    ],
}

GROWING: dict[str, Callable[[int], Vectors]] = {
    "2,000 cases": lambda factor: [{**_GEMM, "sweep": {"m": _up_to(40), "n": _up_to(50), "seed": _up_to(factor)}}],
    "a convolution of 3 million elements": lambda factor: [{**_CONV, "input": {"shape": [20 * factor, 16, 56, 56]}}],
    "a GEMM of 3 million elements": lambda factor: [{**_GEMM, "batch": 16 * factor, "m": 256, "n": 256, "k": 256}],
}


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    mebibytes: float
    lines: list[str]

    def __str__(self) -> str:
        return f"{self.wall:6.2f} s, {self.cpu:6.2f} s of CPU, {self.mebibytes:5.0f} MiB"


def measure(*arguments: object) -> Cost:
    started = time.perf_counter()
    command = [sys.executable, "-m", "conformance", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, lines)


def list_vectors(vectors: Vectors, folder: Path, count: int) -> Cost:
    path = folder / "vectors.json"
    path.write_text(json.dumps({"version": 1, "vectors": vectors}))
    cost = measure("list", "--vectors", path)
    assert len(cost.lines) == count
    return cost


def run_vectors(vectors: Vectors, folder: Path) -> Cost:
    path = folder / "vectors.json"
    path.write_text(json.dumps({"version": 1, "vectors": vectors}))
    return measure("run", "--backend", "cpu", "--workers", 1, "--vectors", path, "--report-dir", folder / "report")


def print_growth(folder: Path) -> None:
    """Whole runs on cpu, and the same less the baseline. The memory is that of the largest process."""
    baseline = run_vectors([_GEMM], folder)
    for name, corpus in GROWING.items():
        usual, tenfold = (run_vectors(corpus(factor), folder) for factor in (1, 10))
        seconds = (tenfold.cpu - baseline.cpu) / (usual.cpu - baseline.cpu)
        memory = (tenfold.mebibytes - baseline.mebibytes) / (usual.mebibytes - baseline.mebibytes)
        print(
            f"{f'run ten times {name}':52}{tenfold}; time x{tenfold.cpu / usual.cpu:.1f} (net x{seconds:.1f}),"
            f" memory x{tenfold.mebibytes / usual.mebibytes:.1f} (net x{memory:.1f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=100_000, help="rounded down to a multiple of 10,000")
    count = max(parser.parse_args().cases // 10_000, 1) * 10_000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print_growth(folder)  # first, since a child's peak memory starts at this process's own
        baseline = list_vectors([_GEMM], folder, 1)
        print(f"{'baseline: list 1 case':52}{baseline}")
        for name, corpus in CORPORA.items():
            print(f"{f'list {count:,}: {name}':52}{list_vectors(corpus(count), folder, count)}")
        shipped = measure("list")
        print(f"{f'list the smoke tier ({len(shipped.lines):,})':52}{shipped}")
        one = measure("run", "--backend", "cpu", "--select", shipped.lines[0], "--report-dir", folder / "report")
        print(f"{'run one selected case on cpu, start to end':52}{one}")


if __name__ == "__main__":
    main()
