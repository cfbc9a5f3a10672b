"""PyTorch as a second witness of the oracle."""

import pytest

from conformance.backends import registry
from conformance.backends.frameworks import stack
from conformance.errors import NoUsableDevice
from conformance.reporting.record import Status
from tests.backends.witness import (
    ARRAY_OPS,
    OPERATIONS,
    array_vector,
    assert_agreement,
    float64_vector,
    results_of,
    start_on_cpu,
)
from tests.ops.random_vectors import CONV_TYPES, GEMM_TYPES, KINDS, conv_vector, gemm_vector

torch = pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture(scope="module")
def backend():
    return start_on_cpu("torch")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_random_vectors_agree_with_the_oracle_in_float64(backend, operation):
    assert_agreement(backend, [float64_vector(operation, seed) for seed in range(100, 116)])


def test_other_types_stay_within_their_declared_arithmetic(backend):
    vectors = [gemm_vector(seed, [types]) for seed, types in enumerate(GEMM_TYPES * 3)]
    vectors += [conv_vector(seed, kind, CONV_TYPES) for seed in range(16) for kind in KINDS]
    vectors += [array_vector(op, seed, ["bfloat16", "float16", "int8"]) for seed in range(8) for op in ARRAY_OPS]
    assert_agreement(backend, vectors)


@pytest.mark.parametrize(
    ("vector", "reason"),
    [
        ({"op": "conv", "input": {"shape": [1, 1, 2]}, "filter": {"shape": [1, 1, 3]}}, "larger than the padded input"),
        ({"op": "reduce", "input": {"shape": [0]}, "axes": [0], "reducer": "max"}, "of nothing"),
        ({"op": "select_and_scatter", "input": {"shape": [4]}, "window": {"size": [2]}, "data": "nan"}, "NaN"),
    ],
)
def test_what_it_cannot_express_is_unsupported(backend, vector, reason):
    (result,) = results_of(backend, [{"id": "a", "dtype": "float32", **vector}])
    assert result.status is Status.UNSUPPORTED
    assert reason in result.reason


def test_a_cuda_build_that_cannot_use_the_gpu_is_an_error_unless_it_is_hidden(monkeypatch):
    def fail():
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", fail)
    monkeypatch.setattr(stack, "signs_of_a_gpu", lambda: ["nvidia-smi is installed"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(NoUsableDevice, match=r"too old.*CUDA_VISIBLE_DEVICES="):
        registry.create(registry.BackendSpec("torch"))
    assert "gpu" not in start_on_cpu("torch").environment()


def test_a_device_that_is_not_there_is_an_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(NoUsableDevice, match="--device 1: torch sees 0"):
        registry.create(registry.BackendSpec("torch", device=1))
