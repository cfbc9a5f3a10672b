"""The time for a case in which dozens of algorithms crash. Further arguments go to `conformance run`.

The case is `conv/defects/misaligned-bias-nchw` on every algorithm. Run it with the GPU idle.
"""

import sys

from one_vector import run_vector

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
    _, [result] = run_vector(VECTOR, sys.argv[1:])
    crashed = {check.algorithm for check, finding in result.findings if finding.kind is FindingKind.CRASH}
    print(
        f"{result.status}: {len(crashed)} algorithms crashed in {len(result.checks)} checks, in {result.seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
