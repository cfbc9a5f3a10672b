"""Results published by ONNX, StableHLO and WebNN hold the oracle and the cpu backend to outside evidence."""

import json

from tests.support import conformance


def test_published_convolutions_and_gemms_pass_on_cpu(shared, tmp_path):
    vectors = shared / "known-answers" / "conv-gemm"
    run = conformance("run", "--backend", "cpu", "--vectors", vectors, "--report-dir", tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [result["status"] for result in results] == ["pass"] * 225


def test_a_wrong_known_answer_is_an_error(vector_file, tmp_path):
    vector = {"id": "g", "op": "gemm", "dtype": "float32", "m": 1, "n": 1, "k": 2}
    path = vector_file({**vector, "a": {"values": [1, 2]}, "b": {"values": [3, 4]}, "expected": [11.001]})
    run = conformance("run", "--backend", "cpu", "--vectors", path, "--report-dir", tmp_path / "out")
    assert run.returncode == 3
    assert "the oracle computes 11" in run.stdout
