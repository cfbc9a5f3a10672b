"""Each adapter's call computes what the vector asks, and declares what docs/algorithms.md says."""

import json
from collections import Counter

import pytest

from conformance.backends.cuda.cublas.lt_names import LtName
from conformance.results.folder import read_report
from tests.ops.random_vectors import CONV_TYPES, GEMM_TYPES, KINDS, conv_vector, gemm_vector

GEMM = {"op": "gemm", "dtype": "float32", "m": 3, "n": 5, "k": 4, "data": "exact"}
CONV = {"op": "conv", "dtype": "float32", "input": {"shape": [1, 2, 5, 5]}, "filter": {"shape": [2, 2, 3, 3]}}
ARRAYS = [
    {
        "op": "reduce",
        "input": {"shape": [3, 4, 5]},
        "sweep": {"axes": [[0], [0, 2]], "reducer": ["sum", "product", "max", "min"]},
    },
    {"op": "transpose", "input": {"shape": [3, 4, 5]}, "sweep": {"permutation": [[1, 2, 0], [2, 0, 1], [2, 1, 0]]}},
    {
        "op": "select_and_scatter",
        "input": {"shape": [2, 7, 6, 3]},
        "data": "normal",
        "sweep": {
            "window": [
                {"size": [1, 3, 2, 1], "stride": [1, 2, 1, 1], "padding": [[0, 0], [1, 1], [0, 0], [0, 0]]},
                {"size": [1, 1, 1, 2]},
            ]
        },
    },
]


def named(vectors):
    return [vector | {"id": f"case/{number}"} for number, vector in enumerate(vectors)]


def checks_of(folder):
    return {result.id: {check.algorithm: check for check in result.checks} for result in read_report(folder).results}


def test_every_adapter_computes_what_the_vector_asks(simulate):
    vectors = [conv_vector(seed, kind, CONV_TYPES) for kind in KINDS for seed in range(40)]
    vectors += [gemm_vector(seed, GEMM_TYPES) | {"launch": "graph" if seed % 3 else "stream"} for seed in range(250)]
    vectors += [GEMM | {"epilogue": "gelu", "sweep": {"bias.offset": [0, 1]}}]
    vectors += [vector | {"dtype": dtype} for vector in ARRAYS for dtype in ("float32", "float64")]
    results = read_report(simulate(named(vectors))).results
    assert [(r.id, check.algorithm, finding.message) for r in results for check, finding in r.findings] == []
    assert [(result.id, result.reason) for result in results if result.outcome not in (None, "pass")] == []
    judged = Counter((r.parameters["op"], check.api) for r in results for check in r.checks if check.is_evidence)
    assert len(judged) == 8
    assert min(count for (op, _), count in judged.items() if op in ("conv", "gemm")) > 100
    forms = {(check.api, check.lowering) for result in results for check in result.checks}
    assert {
        ("cudnn_graph", ()),
        ("cudnn_graph", ("pad_insertion", "filter_repacked")),
        ("cublas", ("unconjugated",)),
    } < forms


def test_scalars_are_passed_where_the_vector_places_them(simulate):
    places = [("host", "host"), ("device", "device"), ("host", "device"), ("device", "host")]
    vectors = [GEMM | {"alpha": {"value": 2, "placement": a}, "beta": {"value": 3, "placement": b}} for a, b in places]
    for (alpha, beta), checks in zip(places, checks_of(simulate(named(vectors))).values(), strict=True):
        assert {check.api for check in checks.values()} == {"cublas", "cublaslt"}
        for check in checks.values():
            assert not check.findings
            assert json.loads(check.notes[-1])["on_device"] == ("device" in (alpha, beta))
            staged = [f"{'alpha' if alpha == 'host' else 'beta'} staged on the device"] * (alpha != beta)
            assert list(check.notes[:-1]) == staged


def test_more_splits_than_terms_run_only_where_the_vector_names_them(simulate):
    """One such call has hung a GPU."""
    sizes = {"api": "cublaslt", "k": 3, "sweep": {"m": {"from": 1, "to": 20}}}
    vectors = named([GEMM | sizes | {"algorithms": [glob]} for glob in ("cublaslt/66/*", "cublaslt/66/*/split=*")])
    splits = {"case/0": set(), "case/1": set()}
    for case, checks in checks_of(simulate(vectors, "tests.cuda.simulated.splitting:SplittingBackend")).items():
        splits[case[:6]] |= {LtName.parse(name).split for name in checks}
    assert splits["case/0"] == {1, 2, 3}
    assert max(splits["case/1"]) == 16


LT = "cublaslt/0/tile=UNDEFINED/stages=UNDEFINED/split=0"
HALF, TF32 = {"dtype": "float16"}, {"compute": "tfloat32"}
FLOAT8 = {"dtype": "float8_e4m3fn", "output_dtype": "bfloat16"}
# A vector, an algorithm, what it must declare, and what the library must have been asked for, by the headers' numbers.
DECLARED = [
    (GEMM, "cublas/gemm_ex/default", "float32 sums", {"compute": 68, "math": 0, "workspace": 32 << 20}),
    (GEMM, "cublas/gemm_ex/pedantic", "float32 sums", {"compute": 69, "math": 16}),
    (GEMM | TF32, "cublas/gemm_ex/default", "float32 sums, truncating, tfloat32 inputs", {"compute": 77}),
    (GEMM | HALF, "cublas/gemm_ex/default", "float32 sums, truncating, float16 partial sums", {"math": 0}),
    (GEMM | HALF | {"batch": 2}, "cublas/strided_batched/full_reduction", "float32 sums, truncating", {"math": 16}),
    (
        GEMM | HALF | {"compute": "float16", "workspace": 0},
        LT,
        "float16 sums, truncating",
        {"compute": 64, "workspace": 0},
    ),
    (GEMM | {"dtype": "float64"}, LT, "float64 sums", {"compute": 70}),
    (GEMM | {"dtype": "int8"}, LT, "int32 sums, truncating", {"compute": 72}),
    (GEMM | FLOAT8, LT, "float32 sums, truncating, 14-bit inner sums of 128", {"compute": 68, "fast": 0}),
    (GEMM | FLOAT8 | {"fast_accumulation": True}, LT, "float32 sums, truncating, 14-bit inner sums", {"fast": 1}),
    (CONV, "cudnn_legacy/forward/implicit_precomp_gemm/fma", "float32 sums", {"compute": "float32", "math": 3}),
    (
        CONV | TF32,
        "cudnn_legacy/forward/implicit_precomp_gemm/default",
        "float32 sums, truncating, tfloat32 inputs",
        {"math": 0},
    ),
    (
        CONV | HALF | {"kind": "backward_input"},
        "cudnn_legacy/backward_input/algo_1/tensor_op",
        "float32 sums, truncating, float16 partial sums",
        {"compute": "float32", "math": 1},
    ),
    (CONV | HALF | {"compute": "float16"}, "cudnn_graph/forward/0/plain", "float16 sums", {"compute": "float16"}),
]


def test_the_declared_arithmetic_is_what_the_library_is_asked_for(simulate):
    found = checks_of(simulate(named([vector for vector, *_ in DECLARED])))
    for (_, algorithm, arithmetic, asked), checks in zip(DECLARED, found.values(), strict=True):
        assert (algorithm, checks[algorithm].arithmetic) == (algorithm, arithmetic)
        assert asked.items() <= json.loads(checks[algorithm].notes[-1]).items(), algorithm
    assert [name for name in found["case/10"] if "legacy" in name] == [DECLARED[10][1]]


@pytest.mark.parametrize(
    ("notes", "strict", "tf32", "half"),
    [
        ([0, 9], None, "float32 sums, truncating, tfloat32 inputs", "float32 sums, truncating"),
        ([0, 1, 2], None, None, "float32 sums, truncating, float16 partial sums"),
        ([4, 5, 7], "float32 sums, winograd6", "float32 sums, winograd6", "float32 sums, winograd6"),
        ([0, 10], *["float32 sums, truncating, split-tfloat32 inputs"] * 2, "float32 sums, truncating"),
        ([3, 40], "float32 sums, fft", "float32 sums, fft", "float32 sums, fft"),
    ],
)
def test_a_graph_engine_is_held_to_its_notes(simulate, notes, strict, tf32, half):
    vectors = named([CONV | {"api": "cudnn_graph"} | types for types in ({}, TF32, HALF)])
    found = checks_of(simulate(vectors, NUMERICAL_NOTES=json.dumps(notes)))
    checks = [one.get("cudnn_graph/forward/0/plain") for one in found.values()]
    assert [check and check.arithmetic for check in checks] == [strict, tf32, half]
    assert (checks[2].declared.deterministic, checks[2].declared.propagates_nan) == (4 not in notes, 9 in notes)
    assert ("unknown numerical note 40" in checks[2].notes) == (40 in notes)
