"""A signature fits the fault that it names, and not that fault together with another."""

from dataclasses import replace

import numpy as np
import pytest

from conformance.api import Algorithm, Arithmetic
from conformance.backends.cpu import CpuBackend
from conformance.checking.checks import CaseRunner, Listener, Settings
from conformance.checking.datasets import build
from conformance.checking.signatures import Signatures
from conformance.corpus.loading import select_cases
from conformance.corpus.selection import Selection
from tests.recognition.library import Library

GEMM = {"id": "v", "op": "gemm", "dtype": "float16", "m": 9, "n": 7, "k": 200, "data": ["exact", "normal"]}
FAULTS = {
    "last_terms_dropped": ({}, lambda a, b: a[..., :192] @ b[..., :192, :]),
    "summed_in_every_split": ({"k": 8}, lambda a, b: 9 * a @ b),
    "negative_infinity_as_zero": ({"data": "infinity"}, lambda a, b: np.where(a @ b == -np.inf, 0, a @ b)),
    "nan": ({}, lambda a, b: np.where(a @ b > 3, np.nan, a @ b)),
    "not_finite": ({}, lambda a, b: np.where(a @ b > 3, np.inf, a @ b)),
}


class Planted(Library):
    def __init__(self, compute, times_wrong):
        super().__init__()
        self._compute, self._times_wrong, self._runs = compute, times_wrong, 0

    def run(self, call):
        if call.algorithm.family != "blas/66":
            return CpuBackend.run(self, call)
        self._runs += 1
        with np.errstate(invalid="ignore"):
            result = self._compute(*(call.buffers[name].load().astype(np.float64) for name in "ab"))
        if self._runs % 3 in self._times_wrong:  # a check with a finding runs three times
            result.flat[np.flatnonzero(np.isfinite(result) & (result != 0))[-1]] += 64
        return call.buffers["d"].store(result)


def signatures(path, backend):
    checks = []
    [case] = select_cases(Selection((path,)))
    CaseRunner(backend, Settings(), Listener(lambda _: None, checks.append)).run(case)
    return [finding.signatures for check in checks for finding in check.findings]


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize(("times_wrong", "fits"), [((), True), ((0, 1, 2), False), ((2,), False)])
def test_a_signature_must_account_for_every_element_of_every_run(vector_file, name, times_wrong, fits):
    fields, compute = FAULTS[name]
    found = signatures(vector_file(GEMM | fields), Planted(compute, times_wrong))
    assert found and all((name in one) is fits for one in found)


@pytest.mark.parametrize(("times_wrong", "expected"), [((), ("last_terms_dropped",)), ((0, 1, 2), ())])
def test_on_periodic_data(vector_file, times_wrong, expected):
    path = vector_file(GEMM | {"m": 200, "n": 150, "periodic_above": 1000, "data": "exact"})
    assert set(signatures(path, Planted(FAULTS["last_terms_dropped"][1], times_wrong))) == {expected}


def test_the_mask_of_a_relu_has_the_signature_of_its_sum(vector_file):
    [case] = select_cases(
        Selection((vector_file(GEMM | {"m": 16, "k": 1, "bias": {}, "epilogue": "relu", "aux": {}}),))
    )
    data = build(case, "exact", 0)
    mask = case.aux.dtype.cast(case.reference({**data.operands, "a": data.operands["a"] * 9})["aux"].value)
    algorithm = Algorithm("blas/66/split=9", Arithmetic(case.compute.accumulator))
    assert data.judges["aux"].compare(mask, algorithm.arithmetic).mismatch
    assert Signatures(case, data, False).of("aux", [mask], "", algorithm) == ("summed_in_every_split",)


@pytest.mark.parametrize(("activation", "name", "right"), [("tanh", "large_tanh", 1), ("relu", "relu_of_nan", 44)])
def test_the_signatures_of_a_fused_activation(vector_file, activation, name, right):
    tensors = {"input": {"shape": [1, 1, 3], "values": [44, 5, 1]}, "filter": {"shape": [1, 1, 1], "values": [1]}}
    vector = {"id": "v", "op": "conv", "kind": "forward_activation", "dtype": "bfloat16", "activation": activation}
    [case] = select_cases(Selection((vector_file(vector | tensors),)))
    data, algorithm = build(case, "values", 0), Algorithm("any", Arithmetic(case.compute.accumulator))
    result = case.dtype.cast(data.judges["output"].reference.value)
    assert result[0, 0, 0] == right
    result[0, 0, 0] = 0
    assert Signatures(case, data, False).of("output", [result], "", algorithm) == (name,)
    result[0, 0, 1] = 0.5
    assert Signatures(case, data, False).of("output", [result], "", algorithm) == ()


@pytest.mark.parametrize("kind", ["forward", "backward_input", "backward_filter"])
@pytest.mark.parametrize("recipe", ["exact", "normal"])
@pytest.mark.parametrize(("alpha", "beta", "expected"), [(1, 0, ("scalars_ignored",)), (1, -1, ()), (2, 0, ())])
def test_ignored_scalars_are_told_from_one_ignored_scalar(vector_file, kind, recipe, alpha, beta, expected):
    tensors = {"input": {"shape": [2, 8, 5, 5]}, "filter": {"shape": [4, 8, 3, 3]}}
    vector = {"id": "v", "op": "conv", "kind": kind, "dtype": "bfloat16", "alpha": 2, "beta": -1}
    [case] = select_cases(Selection((vector_file(vector | tensors),)))
    data, algorithm = build(case, recipe, 0), Algorithm("any", Arithmetic(case.compute.accumulator))
    [(output, reference)] = replace(case, alpha=alpha, beta=beta).reference(data.operands).items()
    assert Signatures(case, data, False).of(output, [case.dtype.cast(reference.value)], "", algorithm) == expected


@pytest.mark.parametrize(
    ("amax", "expected"), [(3, ("amax_too_large", "amax_of_the_bias")), (4, ("amax_too_large",)), (1, ())]
)
def test_an_amax_of_the_bias_is_told_from_other_wrong_ones(vector_file, amax, expected):
    fields = {"m": 2, "k": 2, "alpha": -1, "beta": 0.5, "bias": {"values": [3, 2]}, "amax": True, "data": "ones"}
    [case] = select_cases(Selection((vector_file(GEMM | fields),)))
    data, algorithm = build(case, "ones", 0), Algorithm("any", Arithmetic(case.compute.accumulator))
    assert data.judges["amax"].reference.value == 1.5
    assert Signatures(case, data, False).of("amax", [np.float32([amax])], "", algorithm) == expected


@pytest.mark.parametrize(("result", "expected"), [(-0.23828125, ("read_as_channels_last",)), (22, ())])
def test_both_factors_read_as_channels_last(vector_file, result, expected):
    """The first result is cuDNN's. The second is that of misreading the input alone."""
    vector = {
        "id": "v", "op": "conv", "kind": "forward_activation", "dtype": "bfloat16", "activation": "silu",
        "input": {"shape": [1, 2, 1, 1, 2], "values": [-3, 2, -3, -2]},
        "filter": {"shape": [1, 2, 2, 2, 1], "values": [-2, -3, -2, 1, 3, 3, 3, -3]},
        "window": {"stride": [2, 2, 2], "padding": [[0, 1], [0, 1], [0, 0]]},
        "bias": {"values": [-2]}, "result_scale": 2,
    }  # fmt: skip
    [case] = select_cases(Selection((vector_file(vector),)))
    data, algorithm = build(case, "values", 0), Algorithm("any", Arithmetic(case.compute.accumulator))
    got = case.dtype.cast(np.full(case.output.shape, float(result)))
    assert Signatures(case, data, False).of("output", [got], "", algorithm) == expected


@pytest.mark.parametrize(
    ("layouts", "cudnn_gave"),
    [
        (("NCHW", "OIHW"), {(1, 5, 2, 2): 149}),
        (("NHWC", "OIHW"), {(1, 15, 1, 1): 140}),
        (("NCHW", "OHWI"), {(1, 5, 1, 1): 159}),
    ],
)
def test_only_the_channels_first_factors_are_misread(vector_file, layouts, cudnn_gave):
    vector = {
        "id": "v", "op": "conv", "kind": "forward_activation", "dtype": "float16", "activation": "silu",
        "input": {"shape": [2, 16, 5, 5], "layout": layouts[0]},
        "filter": {"shape": [16, 16, 3, 3], "layout": layouts[1]},
        "output": {"layout": "NHWC"}, "bias": {}, "result_scale": 2,
    }  # fmt: skip
    [case] = select_cases(Selection((vector_file(vector),)))
    data, algorithm = build(case, "exact", 0), Algorithm("any", Arithmetic(case.compute.accumulator))
    misread = {}
    for tensor in case.factors:
        count, channels, *extents = tensor.shape
        memory = data.operands[tensor.name].transpose(tensor.axis_order)
        misread[tensor.name] = memory.reshape(count, *extents, channels).transpose(0, 3, 1, 2)
    got = case.dtype.cast(case.reference({**data.operands, **misread})["output"].value)
    assert {index: got[index] for index in cudnn_gave} == cudnn_gave
    assert Signatures(case, data, False).of("output", [got], "", algorithm) == ("read_as_channels_last",)
    got[0, 0, 0, 0] += 64
    assert Signatures(case, data, False).of("output", [got], "", algorithm) == ()


def test_dropping_other_terms_is_no_signature(vector_file):
    found = signatures(vector_file(GEMM), Planted(lambda a, b: a[..., :199] @ b[..., :199, :], ()))
    assert set(found) == {()}


@pytest.mark.parametrize(
    ("compute", "result", "fits"),
    [("float16", 1025, True), ("float16", 1015, False), ("float16", np.nan, False), ("float32", 1025, False)],
)
def test_a_small_error_of_float16_sums_is_told_from_a_large_one(vector_file, compute, result, fits):
    tensors = {"input": {"shape": [1, 1026, 1]}, "filter": {"shape": [1, 1026, 1]}}
    vector = {"id": "v", "op": "conv", "dtype": "float16", "compute": compute}
    [case] = select_cases(Selection((vector_file(vector | tensors),)))
    data, algorithm = build(case, "ones", 0), Algorithm("any", Arithmetic(case.compute.accumulator))
    found = Signatures(case, data, False).of("output", [np.float16([[[result]]])], "", algorithm)
    assert ("within_one_percent" in found) == fits
