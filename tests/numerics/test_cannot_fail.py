"""Results that must fail or be called vacuous, results that must pass, and the data that is added to tell them."""

from dataclasses import replace

import numpy as np
import pytest

from conformance.api import BFLOAT16, FLOAT14, FLOAT16, FLOAT32, TFLOAT32, Arithmetic, Offer, Transform
from conformance.backends.cpu import CpuBackend
from conformance.backends.planted import summation, variants
from conformance.backends.planted.kernels import Kernel, plain_product
from conformance.backends.registry import BackendSpec, create
from conformance.checking.checks import Settings
from conformance.corpus.loading import cases_of
from conformance.numerics.dtypes import widen
from conformance.numerics.stream import Stream
from tests.local import run_locally

PLAIN = Arithmetic(FLOAT32)
NARROW = Arithmetic(FLOAT32, truncates=True, partial_sums=BFLOAT16)
PROMOTED = Arithmetic(FLOAT32, truncates=True, inner_sums=FLOAT14, inner_terms=128)
FAST = replace(PROMOTED, inner_terms=0)
FLOAT8 = {"dtype": "float8_e4m3fn", "output_dtype": "float32"}


def gemm(dtype="float32", m=8, n=8, k=16, **fields):
    return {"op": "gemm", "dtype": dtype, "m": m, "n": n, "k": k, **fields}


def conv(dtype="float32", x=(1, 4, 12, 12), w=(4, 4, 3, 3), window=(), **fields):
    shapes = {"input": {"shape": list(x)}, "filter": {"shape": list(w)}}
    return {"op": "conv", "dtype": dtype, **shapes, "window": {"padding": [[1, 1]] * 2, **dict(window)}, **fields}


class Altered(CpuBackend):
    """Declares `arithmetic`, sums with `product`, and then lets `alter` change the result in place."""

    def __init__(self, arithmetic=PLAIN, alter=lambda result: None, product=plain_product):
        self._arithmetic, self._alter, self._kernel = arithmetic, alter, Kernel(product)

    def offer(self, case, api):
        return Offer([replace(super().offer(case, api).algorithms[0], arithmetic=self._arithmetic, lowering=None)])

    def run(self, call):
        with np.errstate(all="ignore"):
            self._kernel(call)
            self._alter(call.buffers[call.case.outputs[0].name].view())


def run(vector, backend=None, algorithms=()):
    cases = cases_of([{"id": "case", **vector}])
    [result] = run_locally(backend or CpuBackend(), cases, Settings(algorithms=algorithms))
    return result


def kinds(result):
    return {finding.kind for _, finding in result.findings}


def filled_with(value):
    return lambda result: result.fill(value)


def without_term(position):
    return lambda case, left, right: plain_product(case, np.delete(left, position, 2), np.delete(right, position, 1))


@pytest.mark.parametrize("transform", [Transform.WINOGRAD_4, Transform.WINOGRAD_6, Transform.FFT])
def test_narrow_inputs_of_a_transform_do_not_excuse_a_nan(transform):
    arithmetic = Arithmetic(FLOAT32, inputs=FLOAT16, transform=transform)
    result = run(conv("float16", (2, 16, 8, 8), (8, 16, 3, 3)), Altered(arithmetic, filled_with(np.nan)))
    assert all(check.findings for check in result.checks)


@pytest.mark.parametrize(
    ("vector", "arithmetic"),
    [
        (conv("float16", data="exact"), Arithmetic(FLOAT16, transform=Transform.WINOGRAD_6)),
        (gemm("float16", k=9000, data="dense"), replace(PLAIN, partial_sums=FLOAT16, truncates=True)),
        (conv(data="nan"), replace(PLAIN, transform=Transform.FFT)),
    ],
)
def test_a_check_that_lets_nothing_but_nan_pass_is_vacuous(vector, arithmetic):
    first = run(vector, Altered(arithmetic, filled_with(np.nan))).checks[0]
    assert (first.evidence, first.findings) == ("vacuous", [])


@pytest.mark.parametrize("transform", [Transform.NONE, Transform.WINOGRAD_6])
@pytest.mark.parametrize("kind", ["forward", "backward_input", "backward_filter", "forward_activation"])
def test_a_special_value_excuses_only_what_it_can_reach(kind, transform):
    fields = {"activation": "relu"} if kind == "forward_activation" else {}
    vector = conv(x=(5, 6, 9, 9), w=(6, 6, 3, 3), kind=kind, data=["nan", "infinity"], **fields)
    result = run(vector, Altered(replace(PLAIN, transform=transform), filled_with(np.nan)))
    assert [check.status for check in result.checks] == ["fail", "fail"]


@pytest.mark.parametrize("kind", ["forward", "backward_input"])
def test_zeros_that_an_algorithm_inserts_may_spread_a_nan(kind):
    """The same convolution with its groups and its dilation written out in the filter."""
    for seed in range(20):
        stream = Stream("spread", seed)
        stride, dilation, low, high = (stream.integers((2,), 1, 3).astype(int).tolist() for _ in range(4))
        window = {"stride": stride, "padding": [low, high]}
        reach = [2 * step + 1 for step in dilation]
        vectors = (
            conv(x=(2, 2, 11, 12), w=(2, 1, 3, 3), window=window | {"dilation": dilation}, kind=kind, groups=2),
            conv(x=(2, 2, 11, 12), w=(2, 2, *reach), window=window, kind=kind),
        )
        case, written_out = (cases_of([{"id": "case", **vector}])[0] for vector in vectors)
        operands = case.generate("nan", seed)
        spread = written_out.reference(operands | {"filter": np.ones(written_out.filter.shape)})[case.result.name]
        excused = np.broadcast_to(case.reference(operands)[case.result.name].zeros_meet_non_finite, case.result.shape)
        assert excused[np.isnan(spread.value)].all()
        assert not excused.all()


@pytest.mark.parametrize(
    ("activation", "x", "right", "wrong"),
    [
        ("relu", "inf", [np.inf, np.finfo(np.float32).max], [-7, 0, 7]),
        ("relu", "-inf", [0, np.nan], [-7, np.inf]),
        ("relu", "nan", [np.nan, 0], [-7, 7]),
        ("tanh", "-inf", [-1, np.nan], [1, 0]),
        ("sigmoid", "nan", [np.nan, 0, 1], [0.5, np.inf]),
        ("gelu", "-inf", [np.nan, 0], [-7]),
    ],
)
def test_an_activation_of_a_special_value_has_few_right_answers(activation, x, right, wrong):
    tensors = {"input": {"shape": [1, 1, 2], "values": [x, 1]}, "filter": {"shape": [1, 1, 1], "values": [1]}}
    vector = {"op": "conv", "dtype": "float32", "kind": "forward_activation", "activation": activation, **tensors}
    for value in right + wrong:
        result = run(vector, Altered(alter=lambda result, value=value: result.put(0, value)))
        assert result.status == ("fail" if value in wrong else "pass"), value


@pytest.mark.parametrize("data", [{"data": "exact", "alpha": 2**15}, {"data": "normal", "d": {"scale": 30000.1}}])
def test_a_float8_result_saturates_and_is_never_infinite(data):
    def overflow(result):
        beyond = np.abs(widen(result)) == 57344
        result[beyond] = widen(result)[beyond] * np.inf

    given = {"a": {"values": [4, -4, 0.25, 1]}, "b": {"values": [3]}}
    vector = gemm("float8_e5m2", 4, 1, 1, output_dtype="float8_e5m2", **given, **data)
    assert (run(vector).status, run(vector, Altered(alter=overflow)).status) == ("pass", "fail")


@pytest.mark.parametrize("types", [{"dtype": "int8", "output_dtype": "int8"}, {"dtype": "float8_e4m3fn"}])
def test_a_result_that_saturates_throughout_is_vacuous_and_still_has_one_right_answer(types):
    vector = gemm(k=64, data="ones", alpha=1.1e12) | {"output_dtype": types["dtype"], **types}
    assert run(vector).status == "error"
    assert run(vector, Altered(alter=filled_with(-77))).status == "fail"


def test_an_empty_result_is_no_evidence_and_no_error():
    result = run(conv(x=(0, 4, 5, 5)))
    assert ({check.evidence for check in result.checks}, result.status) == ({"vacuous"}, "pass")


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize(
    "vector",
    [
        gemm("complex64", compute="float16", alpha=[0.25, 3]),
        gemm("int8", compute="float64", beta=3e9),
        gemm("int8", compute="float32", alpha=1.3e8),
        conv(x=(1, 1, 1, 2), w=(1, 1, 1, 2), window={"padding": [[0, 0]] * 2}, kind="forward_activation")
        | {"input": {"shape": [1, 1, 1, 2], "values": [-2e38] * 2}, "filter": {"shape": [1, 1, 1, 2], "values": [1, 1]}}
        | {"result_scale": 1e-38 / 2, "activation": "sigmoid"},
    ],
)
def test_no_false_alarm_at_the_limits_of_a_type(vector, backend):
    assert run(vector, create(BackendSpec(backend))).status == "pass"


@pytest.mark.parametrize(
    ("backend", "vector"),
    [
        ("torch", gemm("int8", epilogue="gelu")),
        (
            "jax",
            {"op": "select_and_scatter", "dtype": "float32", "input": {"shape": [3]}}
            | {"window": {"size": [1], "padding": [[-2, -2]]}},
        ),
    ],
)
def test_a_framework_declines_what_it_cannot_say(backend, vector):
    assert run(vector, create(BackendSpec(backend))).status == "unsupported"


LONG_SUMS = [
    conv("bfloat16", (8, 4, 40, 40), (4, 4, 3, 3), kind="backward_filter"),
    conv("bfloat16", (4, 16, 40, 40), (16, 1, 3, 3), kind="backward_filter", groups=16),
    conv("bfloat16", (1, 512, 6, 6), (8, 512, 3, 3)),
    gemm("bfloat16", 16, 16, 9000),
]


@pytest.mark.parametrize("vector", LONG_SUMS)
def test_a_dropped_term_is_wrong_where_narrow_partial_sums_are_imprecise(vector):
    vector = vector | {"data": ["dense", "normal"]}
    assert kinds(run(vector, Altered(product=without_term(1003)))) == {"wrong_value"}
    for splits in (2, 9, 64):
        narrow = summation.split_k(splits, lambda case: BFLOAT16)
        assert kinds(run(vector, Altered(product=narrow))) == {"undeclared_precision"}


def test_a_second_rounding_at_the_seams_of_tiles_is_imprecise():
    def product(case, left, right):
        whole, split = plain_product(case, left, right), summation.split_k(2, lambda case: FLOAT16)(case, left, right)
        whole.flat[::251] = split.flat[::251]
        return whole

    vector = gemm("float16", 128, 128, 48, data=["normal"])
    assert kinds(run(vector, Altered(product=product))) == {"undeclared_precision"}


@pytest.mark.parametrize("step", [384, 120, 104])  # after the short ones, nearly all that is off is a tie
def test_narrow_partial_sums_that_are_mostly_exact_are_imprecise(step):
    def product(case, left, right):
        cuts = (slice(at, at + step) for at in range(0, 72 * 81, step))
        parts = (plain_product(case, left[..., cut], right[:, cut]) for cut in cuts)
        return sum(summation.to_nearest(part, BFLOAT16) for part in parts)

    vector = conv("bfloat16", (72, 384, 9, 9), (252, 384, 1, 1), {"padding": [[0, 0]] * 2}, kind="backward_filter")
    vector |= {"data": "dense", "periodic_above": 1 << 19}
    assert kinds(run(vector, Altered(product=product))) == {"undeclared_precision"}


def test_a_transform_that_rounds_before_beta_is_imprecise_and_one_that_drops_a_term_is_wrong():
    vector = conv("float16", (2, 4, 9, 9), (8, 4, 3, 3), alpha=-0.5, beta=1, data="normal")
    fft = Arithmetic(FLOAT32, transform=Transform.FFT)
    rounded = Altered(fft, product=lambda *operands: summation.to_nearest(plain_product(*operands), FLOAT16))
    assert kinds(run(vector, rounded)) == {"undeclared_precision"}
    assert kinds(run(vector, Altered(fft, product=without_term(5)))) == {"wrong_value"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("channels", "kind"), [(48, "undeclared_precision"), (1, "wrong_value")])
def test_errors_at_a_corner_of_every_tile_are_a_transforms_and_those_of_a_few_are_not(channels, kind, seed):
    def add_noise(result):
        noise = Stream(seed, "noise").normal(result.shape) / 64
        noise[:24, :channels, 0, 0] *= 128
        result += noise

    vector = conv("float32", (16, 48, 7, 7), (32, 48, 5, 5), kind="backward_filter", data="exact", seed=seed)
    assert kinds(run(vector, Altered(alter=add_noise))) == {kind}


@pytest.mark.parametrize(("error", "kind"), [(1, "undeclared_precision"), (8, "wrong_value")])
def test_a_lone_error_of_one_rounding_may_be_a_partial_sum(error, kind):
    def spoil(result):
        at = np.unravel_index(np.argmax((widen(result) > 128) & (widen(result) < 200)), result.shape)
        result[at] += error

    assert kinds(run(gemm("bfloat16", 48, 48, 4000, data="dense"), Altered(alter=spoil))) == {kind}


@pytest.mark.parametrize(
    "vector",
    [
        gemm("float16", 1, 2, 64, alpha=-1, beta=1, bias={}, epilogue="relu", aux={"ld": 128}, data="exact"),
        {"op": "reduce", "dtype": "float32", "input": {"shape": [2]}, "axes": [0], "reducer": ["max", "sum"]}
        | {"data": "exact"},
    ],
)
def test_no_seed_leaves_a_tiny_second_output_vacuous(vector):
    assert {run(vector | {"seed": seed}).status for seed in range(30)} == {"pass"}


def test_narrow_partial_sums_that_all_round_one_way_are_imprecise():
    window = {"padding": [[0, 0]] * 2, "stride": [1, 3]}
    vector = conv("bfloat16", (1, 6, 1, 196608), (4, 3, 1, 2), window, kind="backward_filter", groups=2)
    narrow = summation.split_k(128, lambda case: BFLOAT16)
    assert kinds(run(vector | {"data": "near_overflow"}, Altered(product=narrow))) == {"undeclared_precision"}


@pytest.mark.parametrize(("dtype", "bit"), [("bfloat16", 2), ("bfloat16", 5), ("float16", 3), ("float32", 15)])
def test_one_flipped_bit_is_wrong(dtype, bit):
    def flip(result):
        bits = result.view(f"u{result.itemsize}")
        bits[np.unravel_index(np.abs(widen(result)).argmax(), result.shape)] ^= 1 << bit

    assert kinds(run(gemm(dtype, 24, 24, 300 if dtype == "float32" else 6000), Altered(alter=flip))) == {"wrong_value"}


DEEP = [
    (gemm("bfloat16", 12, 12, 40000), NARROW),
    (gemm("bfloat16", 12, 12, 9000, alpha=0.3, bias={}, epilogue="gelu"), NARROW),
    (gemm("float16", 8, 8, 65536), Arithmetic(FLOAT16, truncates=True)),
    (gemm(k=65536, compute="tfloat32"), Arithmetic(FLOAT32, truncates=True, inputs=TFLOAT32)),
    (gemm(k=14336) | FLOAT8, PROMOTED),
    (gemm(k=14336) | FLOAT8, FAST),
    (conv("bfloat16", (4, 2, 24, 24), (2, 2, 3, 3), kind="backward_filter"), NARROW),
    (conv("bfloat16", (1, 256, 16, 16), (4, 256, 3, 3)), NARROW),
    (conv("float16", (2, 32, 12, 12), (32, 32, 3, 3)), Arithmetic(FLOAT32, FLOAT16, transform=Transform.WINOGRAD_6)),
    (conv("bfloat16", (2, 32, 12, 12), (32, 32, 3, 3)), Arithmetic(FLOAT32, BFLOAT16, transform=Transform.WINOGRAD_6)),
    (conv("float32", (4, 32, 14, 14), (32, 32, 5, 5)), Arithmetic(FLOAT32, transform=Transform.WINOGRAD_13)),
]


def found_with_evidence(result):
    return any(check.findings and check.is_evidence for check in result.checks)


@pytest.mark.parametrize(("vector", "arithmetic"), DEEP)
def test_default_data_notices_a_small_error_at_any_depth(vector, arithmetic):
    def off_by_5_percent(result):
        order = np.argsort(np.abs(widen(result)), axis=None)
        index = np.unravel_index(order[order.size * 3 // 4], result.shape)
        result[index] = float(result[index]) * 1.05

    assert run(vector, Altered(arithmetic)).status == "pass"
    assert found_with_evidence(run(vector, Altered(arithmetic, off_by_5_percent)))


@pytest.mark.parametrize(("vector", "arithmetic"), [deep for deep in DEEP if deep[1].inputs is not BFLOAT16])
def test_default_data_sees_every_term_at_any_depth(vector, arithmetic):
    for position in (-1, 121):
        assert found_with_evidence(run(vector, Altered(arithmetic, product=without_term(position))))


@pytest.mark.parametrize(
    "vector",
    [gemm("bfloat16", 5, 3, 9000), conv("bfloat16", (3, 3, 30, 30), (3, 1, 3, 3), groups=3, kind="backward_filter")],
)
def test_the_parts_of_sparse_data_have_every_position_between_them(vector):
    [case] = cases_of([{"id": "case", **vector, "data": "sparse"}])
    references = [case.reference(case.generate(part, 0)).popitem()[1] for part in case.recipes()]
    assert len(references) > 1
    assert sum(one.weigh_terms(np.ones(one.value.shape), 2) for one in references).all()
    assert max(one.largest_scale for one in references) <= 256


def test_data_is_added_only_for_the_algorithms_that_lack_it():
    result = run(gemm("bfloat16", 16, 16, 9000), variants(), ("*/blocked", "*/16_bit_partial_sums"))
    assert {check.algorithm for check in result.checks if check.data == "sparse"} == {
        "planted/gemm/16_bit_partial_sums"
    }
    assert "level" not in {check.data for check in result.checks}


@pytest.mark.parametrize("k", [4096, 14336])
def test_float8_sums_are_held_to_the_arithmetic_that_is_declared(k):
    vector = gemm(k=k, data=["exact", "normal", "positive"]) | FLOAT8
    promoted = run(vector, variants(), ("*/float8_promoted_sums",))
    assert [check.evidence for check in promoted.checks] == ["exact", "bounded", "bounded"]
    assert promoted.status == run(vector, variants(), ("*/float8_fast_accumulation",)).status == "pass"
    assert run(vector, Altered(PROMOTED, product=summation.float8_tensor_core(0))).status == "fail"
    assert all(check.findings for check in run(vector, Altered(PROMOTED, filled_with(0))).checks)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("channels", [1, 4, 256])
def test_real_transforms_meet_the_tighter_bound_of_level_data(dtype, channels):
    vector = conv(dtype, (2, channels, 9, 14), (8, channels, 3, 3), data=["level", "ones", "sparse"])
    assert run(vector, variants(), ("*/fft", "*/winograd*")).status == "pass"
