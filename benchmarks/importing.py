"""Peak memory of `conformance import` on a small log and on a large one.

    python benchmarks/importing.py [--megabytes 1000]

The log is generated and piped in, so it takes no disk. Each of its steps has new addresses and a new
thread, as in a long run, and 200 distinct problems recur.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(REPOSITORY))

from tests.importers import texts  # noqa: E402

# Most of a real cuDNN log is descriptors being made and destroyed.
DESCRIPTORS = 300 * texts.cudnn(
    "cudnnBackendDestroyDescriptor", {"descriptor": texts.convolution(texts.tensor(3, texts.Y))}
)


def step(number: int) -> bytes:
    m = 1 + number % 198
    calls = texts.fused_graph() + texts.legacy(thread=number) + texts.gemm(m) + texts.lt("cublasLtSSSMatmul", m)
    moved = f"{texts.BASE + (number << 16):x}"[:-4]
    start = f"{texts.BASE:x}"[:-4]
    return (DESCRIPTORS + calls.replace(start, moved).replace(start.upper(), moved.upper())).encode()


def measure(megabytes: int, output: Path) -> None:
    command = [sys.executable, "-m", "conformance", "import", "/dev/stdin", "-o", str(output)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=REPOSITORY)
    assert process.stdin
    written = steps = 0
    with process.stdin as pipe:
        while written < megabytes * 10**6:
            written += pipe.write(step(steps))
            steps += 1
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the import failed")
    print(
        f"{written / 1e6:,.0f} MB, {4 * steps:,} calls: peak memory {usage.ru_maxrss / 1024:.0f} MiB, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000, help="size of the large log")
    large = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in (max(large // 100, 1), large):
            measure(megabytes, Path(folder) / "vectors.json")


if __name__ == "__main__":
    main()
