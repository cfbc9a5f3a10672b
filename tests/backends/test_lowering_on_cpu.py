"""Random cases along the whole road: storage, lowering, the cpu backend and the judge."""

import json

from tests.ops.random_vectors import CONV_TYPES, GEMM_TYPES, KINDS, conv_vector, gemm_vector
from tests.support import conformance


def test_random_cases_pass_on_cpu(vector_file, tmp_path):
    vectors = [conv_vector(seed, kind, CONV_TYPES) for seed in range(60) for kind in KINDS]
    vectors += [gemm_vector(seed, GEMM_TYPES) for seed in range(240)]
    run = conformance("run", "--backend", "cpu", "--vectors", vector_file(*vectors), "--report-dir", tmp_path / "out")
    assert run.returncode == 0, run.stdout + run.stderr
    results = json.loads((tmp_path / "out" / "report.json").read_text())["results"]
    assert [result["status"] for result in results] == ["pass"] * len(vectors)
