"""The time for a case in which dozens of algorithms crash. Further arguments go to `conformance run`.

The case is `conv/defects/misaligned-bias-nchw` on every algorithm. Run it with the GPU idle.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from conformance.corpus.writing import file_text
from conformance.results.folder import read_report
from conformance.results.record import FindingKind

VECTOR = {
    "id": "crashes",
    "op": "conv",
    "kind": "forward_activation",
    "dtype": "float16",
    "input": {"shape": [1, 16, 3]},
    "filter": {"shape": [120, 16, 1], "offset": 1},
    "output": {"offset": 1},
    "bias": {"offset": 4},
    "window": {"stride": [2]},
    "data": "exact",
    "runtime_compiled": False,
}


def main():
    with tempfile.TemporaryDirectory() as name:
        vectors, folder = Path(name, "crashes.json"), Path(name, "report")
        vectors.write_text(file_text([VECTOR]))
        flags = ["--backend", "cuda", "--vectors", vectors, "--report-dir", folder, *sys.argv[1:]]
        subprocess.run([sys.executable, "-m", "conformance", "run", *flags], stdout=subprocess.DEVNULL, check=False)
        (result,) = read_report(folder).results
    crashed = {check.algorithm for check, finding in result.findings if finding.kind is FindingKind.CRASH}
    print(
        f"{result.status}: {len(crashed)} algorithms crashed in {len(result.checks)} checks, in {result.seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
