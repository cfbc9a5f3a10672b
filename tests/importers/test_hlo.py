import itertools
import json

import numpy as np
import pytest

from conformance.ops.sharing import strided_view
from tests.importers.texts import HLO_CONV, hlo_dot


def test_window_labels_layouts_and_fusion(imported):
    assert imported(HLO_CONV).problems == [
        {
            "op": "conv",
            "kind": "forward_activation",
            "dtype": "float16",
            "input": {"shape": [2, 4, 9, 7], "layout": "NHWC"},
            "filter": {"shape": [6, 2, 3, 2]},
            "output": {"shape": [2, 6, 5, 5], "layout": "NHWC"},
            "groups": 2,
            "window": {"stride": [2, 1], "padding": [[1, 2], [0, 0]], "dilation": [1, 2], "reversal": [True, True]},
            "bias": {},
            "side_input": {"strides": [150, 25, 5, 1]},
            "side_input_scale": 0.5,
            "result_scale": 2,
            "activation": "relu",
        }
    ]


@pytest.mark.parametrize("sizes", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 5), (1, 3, 4, 1)])
def test_the_gemm_computes_the_dots_memory_from_the_operands_memory(imported, sizes):
    batch, m, n, k = sizes
    left, right = (np.random.default_rng(0).integers(-9, 9, shape) for shape in ((batch, m, k), (batch, k, n)))
    for orders in itertools.product([(0, 1, 2), (0, 2, 1)], repeat=3):
        arrays = list(zip((left, right, left @ right), orders, strict=True))
        shapes = [f"f64{list(x.shape)}{{{o[2]},{o[1]},{o[0]}}}".replace(" ", "") for x, o in arrays]
        (case,) = imported(hlo_dot(*shapes, contracting=([2], [1]), batch=([0], [0]))).cases
        first, second, expected = (x.transpose(order).astype(float).ravel() for x, order in arrays)
        if orders[2] == (0, 1, 2) or 1 in (m, n):
            first, second = (second, first) if (case.m, case.n) == (n, m) else (first, second)
        result = np.zeros_like(expected)
        strided_view(result, case.d)[...] = strided_view(first, case.a) @ strided_view(second, case.b)
        assert result.tolist() == expected.tolist(), shapes


def test_gemm_settings(imported):
    settings = {"alpha_real": 2, "beta": 1, "precision_config": {"operand_precision": ["HIGHEST", "HIGHEST"]}}
    text = hlo_dot("f32[3,5]{1,0}", "f32[5,4]{1,0}", "f32[3,4]{1,0}", epilogue="BIAS_RELU", **settings)
    expected = {"m": 4, "n": 3, "k": 5, "d": {}, "alpha": 2, "beta": 1, "bias": {}, "epilogue": "relu"}
    assert imported(text).problems == [{"op": "gemm", "dtype": "float32", "workspace": 4096, **expected}]


def test_older_dumps_quote_their_configuration_and_repeat_operand_shapes(imported):
    numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    configuration = json.dumps(json.dumps({"alpha_real": 1, "dot_dimension_numbers": numbers}))
    (case,) = imported(
        "HloModule m\nENTRY main {\n  c = f32[3,4]{1,0} custom-call(f32[3,5]{1,0} a, f32[5,4]{1,0} b), "
        f'custom_call_target="__cublas$gemm", backend_config={configuration}\n}}\n'
    ).cases
    assert (case.m, case.n, case.k, case.compute) == (4, 3, 5, "tfloat32")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size=3x2", "size=3x3", "line 8: window"),
        ("%p1 =", "%other =", "line 8: operand 'p1' is not defined"),
        ("stride=2x1", "stride=1x1", "line 8: output.shape"),
        ("\n}\n", "\n", "line 8: the file ends inside a computation"),
        ("convBiasActivationForward", "fmhaSoftmax", "line 8: vectors have no operation for '__cudnn$fmhaSoftmax'"),
    ],
)
def test_what_cannot_be_imported_has_a_place(imported, old, new, message):
    result = imported(HLO_CONV.replace(old, new))
    assert result.status == 2
    assert message in result.err
