import numpy as np
import pytest

from conformance.corpus.loading import cases_of, load_cases
from conformance.ops import OPERATIONS
from tests.hunting.conftest import only_vector

GEMM = {"id": "big", "op": "gemm", "dtype": "float32", "m": 9, "n": 6, "k": 12, "data": "exact"}
CONV = {
    "id": "big", "op": "conv", "dtype": "float32", "kind": "backward_filter", "groups": 2,
    "input": {"shape": [4, 16, 23, 19], "layout": "NHWC", "offset": 4},
    "filter": {"shape": [12, 8, 5, 3], "layout": "OHWI"},
    "output": {"shape": [4, 12, 11, 18], "layout": "NHWC"},
    "window": {"padding": [[1, 2], [0, 3]], "stride": [2, 1], "dilation": [1, 2]},
}  # fmt: skip


@pytest.fixture
def shrink(cli, vector_file, tmp_path):
    def run(vector, backend, *flags):
        path = tmp_path / "out" / "small.json"
        ran = cli("shrink", "--vectors", vector_file(vector), "-o", path, *flags, backend=backend)
        ran.path = path
        return ran

    return run


def test_asymmetric_padding_ends_tiny_and_still_fails(shrink, cli, tmp_path):
    # The configuration that is named exists only at the starting size.
    ran = shrink(CONV, "asymmetric", "--algorithm", "faulty/7/tile=11", "--seed", 5)
    assert ran.status == 0, ran.text
    (case,), vector = load_cases([ran.path]), only_vector(ran.path)
    assert max(tensor.size for tensor in case.tensors) <= 2
    assert case.has_asymmetric_padding
    assert (vector["algorithms"], vector["data"], list(vector["window"])) == (["faulty/7"], "ones", ["padding"])
    assert list(vector["input"]) == ["shape"]
    assert "wrong_value in faulty/7" in vector["description"]
    assert cli("run", "--vectors", ran.path, "--report-dir", tmp_path / "report", backend="asymmetric").status == 1


def test_a_defect_at_scattered_sizes_reaches_the_smallest(shrink):
    vector = only_vector(shrink(GEMM | {"k": 576 * 23 + 8, "batch": 2, "beta": 2}, "split_k").path)
    assert (vector["m"], vector["n"], vector["k"]) == (1, 1, 576 * 2 + 8)
    assert not {"batch", "beta"} & vector.keys()


def test_given_values_are_kept_where_they_matter(shrink, tmp_path):
    a = np.full((1, 40, 50), 3.0)
    a[0, 1, 2] = 7
    np.save(tmp_path / "a.npy", a)
    vector = GEMM | {"m": 40, "k": 50, "a": {"file": "a.npy"}, "b": {"values": [2] * 300}}
    ran = shrink(vector, "dislikes_seven")
    vector = only_vector(ran.path)
    assert vector["a"]["values"] == [1, 1, 1, 1, 1, 7]
    assert "b" not in vector
    assert list(ran.path.parent.iterdir()) == [ran.path]


def test_a_crash_is_shrunk(shrink):
    ran = shrink(GEMM | {"m": 5, "n": 1, "k": 1, "a": {"ld": 1 << 20}, "data": "ones"}, "crashing")
    vector = only_vector(ran.path)
    assert (vector["m"], vector["a"]) == (1, {"ld": 4096}), ran.text
    assert vector["description"].startswith("crash")


def test_a_configuration_is_not_tried_with_more_splits_than_terms(shrink):
    ran = shrink(GEMM | {"m": 1, "n": 1, "k": 10, "data": "ones"}, "crashing_split")
    assert only_vector(ran.path)["k"] == 9, ran.text


def test_a_hang_on_a_gpu_is_not_repeated(shrink, tmp_path, monkeypatch):
    monkeypatch.setenv("HANGS", str(tmp_path / "hangs"))
    ran = shrink(GEMM, "hanging_gpu", "--case-timeout", 2)
    assert "a hang is not repeated" in ran.text
    assert (tmp_path / "hangs").read_text() == "hang\n"
    assert only_vector(ran.path)["m"] == GEMM["m"]


def test_a_passing_case_is_bad_input(shrink):
    ran = shrink(GEMM, "cpu")
    assert (ran.status, ran.path.exists()) == (2, False)
    assert "no algorithm went wrong" in ran.text


def test_an_existing_file_is_kept(cli, vector_file):
    path = vector_file(GEMM)
    assert cli("shrink", "--vectors", path, "-o", path, backend="cpu").status == 2
    assert only_vector(path) == GEMM


def test_removing_an_axis_renames_the_layout():
    vector = {"id": "x", "op": "conv", "dtype": "float32", "window": {"stride": [1, 2, 3]}}
    vector |= {"input": {"shape": [1, 2, 3, 4, 5], "layout": "NWDHC"}, "filter": {"shape": [1, 2, 1, 1, 1]}}
    _, vector, _ = OPERATIONS["conv"].shrink_steps.simplifications(vector)
    assert (vector["input"], vector["window"]) == ({"shape": [1, 2, 3, 5], "layout": "NWHC"}, {"stride": [1, 3]})
    assert cases_of([vector])
