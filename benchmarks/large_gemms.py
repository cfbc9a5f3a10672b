"""The workers' time for every algorithm of eight GEMMs of a language model. Further arguments go to `conformance run`.

They are two of Llama 3 8B's projections, for 512 and 4,096 tokens, in bfloat16 and float8. Run it with the GPU idle.
"""

import sys

from one_vector import run_vector

TARGET = 10
VECTOR = {
    "id": "language",
    "op": "gemm",
    "output_dtype": "bfloat16",
    "a": {"transpose": "T"},
    "sweep": {"dtype": ["bfloat16", "float8_e4m3fn"], "m,k": [[6144, 4096], [4096, 14336]], "n": [512, 4096]},
}


def main():
    verdict, results = run_vector(VECTOR, sys.argv[1:])
    for result in results:
        print(f"{result.id:56}{len(result.checks):5} checks {result.seconds:6.2f} s  {result.status}")
    checks, seconds = sum(len(one.checks) for one in results), sum(one.seconds for one in results)
    outcome = "met" if seconds <= TARGET else "missed"
    print(f"{verdict}: {checks} checks in {seconds:.1f} worker-seconds; {TARGET} is {outcome}")


if __name__ == "__main__":
    main()
