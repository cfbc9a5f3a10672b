"""How long it takes to list many cases and to start one, and how that grows.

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=100_000, help="rounded down to a multiple of 10,000")
    count = max(parser.parse_args().cases // 10_000, 1) * 10_000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        baseline = list_vectors([_GEMM], folder, 1)
        print(f"{'baseline: list 1 case':52}{baseline}")
        for name, corpus in CORPORA.items():
            tenth, whole = (list_vectors(corpus(size), folder, size) for size in (count // 10, count))
            time_growth = (whole.cpu - baseline.cpu) / max(tenth.cpu - baseline.cpu, 1e-3)
            memory_growth = (whole.mebibytes - baseline.mebibytes) / max(tenth.mebibytes - baseline.mebibytes, 1)
            growth = f"over a tenth of them: time x{time_growth:.1f}, memory x{memory_growth:.1f}"
            print(f"{f'list {count:,}: {name}':52}{whole}; {growth}")
        shipped = measure("list")
        print(f"{f'list the smoke tier ({len(shipped.lines):,})':52}{shipped}")
        one = measure("run", "--backend", "cpu", "--select", shipped.lines[0], "--report-dir", folder / "report")
        print(f"{'run one selected case on cpu, start to end':52}{one}")


if __name__ == "__main__":
    main()
