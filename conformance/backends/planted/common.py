"""Entries that convolution and GEMM share: precision, rounding, memory and order of summation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.backends.planted import summation
from conformance.backends.planted.catalogue import Planted
from conformance.backends.planted.kernels import Kernel, fits, output, plain_product, terms
from conformance.backends.planted.summation import to_nearest, toward_zero, with_cut_inputs
from conformance.backends.protocol import Algorithm, Buffer, Call, Unsupported
from conformance.numerics.dtypes import FLOAT16, FLOAT32, TFLOAT32, Array, Compute, DType, Precision
from conformance.ops.case import Case

LESS_PRECISE = "undeclared_precision"

_SCRATCH_BYTES = 1024
_SLOW_FLOPS = 1 << 26  # the most for a kernel that visits each term in NumPy


def on_own_storage(entries: list[Planted]) -> list[Planted]:
    """These kernels take every window and storage as it is, so they drop the `cpu` backend's lowering."""

    def adapted(entry: Planted) -> Planted:
        return replace(
            entry,
            applies=lambda case: fits(case) and entry.applies(case),
            declare=lambda case, algorithm: entry.declare(case, replace(algorithm, lowering=None)),
        )

    return [adapted(entry) for entry in entries]


def declaring(**fields: Any) -> Callable[[Case, Algorithm], Algorithm]:
    return lambda case, algorithm: replace(algorithm, arithmetic=replace(algorithm.arithmetic, **fields))


def sums_in_floats(case: Case) -> bool:
    return not case.dtype.is_integer and case.compute is not Compute.FLOAT16


def _is_float32(case: Case, compute: Compute = Compute.FLOAT32) -> bool:
    return case.dtype is DType.FLOAT32 and case.compute is compute


def _asks_for_tf32(case: Case) -> bool:
    return _is_float32(case, Compute.TFLOAT32)


def has_16_bit_output(case: Case) -> bool:
    return case.output_dtype in (DType.FLOAT16, DType.BFLOAT16) and case.compute is Compute.FLOAT32


def _is_quick(case: Case) -> bool:
    return case.compute is not Compute.FLOAT16 and case.flops <= _SLOW_FLOPS


def _output_precision(case: Case) -> Precision:
    return case.output_dtype.precision


def _bytes(buffer: Buffer, start: int, count: int) -> Array:
    """Counted from the first element; they may lie outside the tensor."""
    raw = replace(buffer.tensor, shape=(count,), strides=(1,), dtype=DType.INT8)
    return Buffer(raw, buffer.block, buffer.start + start).view()


def _then(damage: Callable[[Call], None]) -> Callable[[Call], None]:
    def run(call: Call) -> None:
        Kernel()(call)
        damage(call)

    return run


def _has_ragged_end(case: Case) -> bool:
    return case.outputs[0].span * case.output_dtype.itemsize % 16 != 0


def _write_past_end(call: Call) -> None:
    result = output(call).tensor
    _bytes(output(call), result.span * result.dtype.itemsize, result.dtype.itemsize)[...] = 0


def _write_before_start(call: Call) -> None:
    """Aligns the first store down to 16 bytes."""
    count = output(call).start % 16
    _bytes(output(call), -count, count)[...] = 0


def _clear_whole_span(call: Call) -> None:
    """Zeroes the result with one memset, gaps included."""
    result, buffer = Kernel().result(call), output(call)
    _bytes(buffer, 0, buffer.tensor.span * buffer.tensor.dtype.itemsize)[...] = 0
    buffer.store(result)


def _skip_last_element(call: Call) -> None:
    view = output(call).view()
    last = (slice(-1, None),) * view.ndim
    before = view[last].copy()
    Kernel()(call)
    view[last] = before


def _use_input_as_scratch(call: Call) -> None:
    second = call.buffers[call.case.inputs[1].name]
    _bytes(second, (second.tensor.span - 1) * second.tensor.dtype.itemsize, 1)[...] ^= 1


def _flip_rare_bit(call: Call) -> None:
    """The lowest bit of one element in 4,096."""
    view = output(call).view()
    bits = view.view(f"u{view.itemsize}")
    bits[np.unravel_index(np.arange(4095, view.size, 4096), view.shape)] ^= 1


def _with_scratch(case: Case, algorithm: Algorithm) -> Algorithm:
    return replace(algorithm, workspace=_SCRATCH_BYTES)


def _add_uncleared_scratch(call: Call, sums: Array) -> Array:
    sums = sums.copy()
    sums.flat[0] += call.workspace.view().view(sums.dtype)[0]
    return sums


def _overrun_scratch(call: Call) -> None:
    _bytes(call.workspace, _SCRATCH_BYTES, 4)[...] = 0


def _read_past_end(call: Call, sums: Array) -> Array:
    """Masks a load beyond the first factor by multiplying it with 0."""
    first = call.buffers[call.case.inputs[0].name]
    size = first.tensor.dtype.itemsize
    sums = sums.copy()
    sums.flat[-1] += (
        0 * _bytes(first, first.tensor.span * size, size).view(first.tensor.dtype.numpy).astype(sums.dtype)[0]
    )
    return sums


def _drop_remainder(case: Case, left: Array, right: Array) -> Array:
    kept = left.shape[-1] // 8 * 8
    return plain_product(case, left[:, :, :kept], right[:, :kept])


def _count_one_term_twice(case: Case, left: Array, right: Array) -> Array:
    """Two slices of a long sum overlap."""
    middle = slice(left.shape[-1] // 2, left.shape[-1] // 2 + 1)
    return np.asarray(plain_product(case, left, right) + left[:, :, middle] @ right[:, middle])


def _round_ties_away(call: Call, result: Array) -> Array:
    return np.asarray(result.astype(np.float64) * (1 + 2.0**-40))


def _refuse(call: Call) -> None:
    raise Unsupported("not supported")


def _drop_nan(call: Call, result: Array) -> Array:
    """Clamps to the output's range with a min and a max that ignore NaN."""
    largest = _output_precision(call.case).max
    return np.asarray(np.fmin(np.fmax(result, -largest), largest))


def _is_int8(case: Case) -> bool:
    return case.output_dtype is DType.INT8


FAULTS = [
    Planted("k_remainder", Kernel(_drop_remainder), applies=lambda case: terms(case) > 64 and terms(case) % 8 > 0),
    Planted("slices_overlap", Kernel(_count_one_term_twice), applies=lambda case: terms(case) >= 2048),
    Planted("silent_tf32", Kernel(with_cut_inputs(to_nearest, TFLOAT32)), LESS_PRECISE, _is_float32),
    Planted(
        "silent_tf32_one_factor",
        Kernel(with_cut_inputs(toward_zero, TFLOAT32, "right")),
        LESS_PRECISE,
        lambda case: _is_float32(case) and terms(case) >= 512,
    ),
    Planted(
        "float64_through_float32",
        Kernel(with_cut_inputs(to_nearest, FLOAT32)),
        LESS_PRECISE,
        lambda case: case.dtype is DType.FLOAT64,
    ),
    Planted(
        "16_bit_partial_sums",
        Kernel(summation.split_k(2, _output_precision)),
        LESS_PRECISE,
        lambda case: has_16_bit_output(case) and terms(case) >= 512,
    ),
    Planted(
        "truncated_output",
        Kernel(finished=lambda call, result: toward_zero(result, _output_precision(call.case))),
        LESS_PRECISE,
        has_16_bit_output,
    ),
    Planted("ties_away_from_zero", Kernel(finished=_round_ties_away), LESS_PRECISE, has_16_bit_output),
    Planted(
        "bfloat16_through_float16",
        Kernel(with_cut_inputs(to_nearest, FLOAT16)),
        applies=lambda case: case.dtype is DType.BFLOAT16,
    ),
    Planted("nan_clamped_away", Kernel(finished=_drop_nan), applies=has_16_bit_output),
    Planted("int8_wraps", Kernel(finished=lambda call, result: (np.rint(result) + 128) % 256 - 128), applies=_is_int8),
    Planted("int8_truncates", Kernel(finished=lambda call, result: np.trunc(result)), applies=_is_int8),
    Planted(
        "rare_flipped_bit",
        _then(_flip_rare_bit),
        applies=lambda case: case.outputs[0].size >= 4096 and not case.dtype.is_complex,
    ),
    Planted("last_element_unwritten", _skip_last_element, "unwritten_output", _has_ragged_end),
    Planted("write_past_end", _then(_write_past_end), "out_of_bounds_write", _has_ragged_end),
    Planted(
        "write_before_start",
        _then(_write_before_start),
        "out_of_bounds_write",
        lambda case: case.outputs[0].alignment < 16,
    ),
    Planted(
        "gaps_cleared",
        _clear_whole_span,
        "out_of_bounds_write",
        lambda case: 1 < case.outputs[0].span / case.outputs[0].size < 64,
    ),
    Planted(
        "read_past_end",
        Kernel(summed=_read_past_end),
        applies=lambda case: sums_in_floats(case) and terms(case) % 8 > 0,
    ),
    Planted("input_modified", _then(_use_input_as_scratch), "input_modified"),
    Planted("needs_zeroed_workspace", Kernel(summed=_add_uncleared_scratch), declare=_with_scratch),
    Planted("workspace_overrun", _then(_overrun_scratch), "out_of_bounds_write", declare=_with_scratch),
    Planted("undeclared_atomics", Kernel(summation.atomic), "nondeterministic", _is_float32),
    Planted("offered_then_refused", _refuse, "execution_failed", lambda case: case.inputs[0].alignment < 16),
]

VARIANTS = [
    Planted("blocked", Kernel()),
    Planted("serial", Kernel(summation.serial), applies=_is_quick),
    Planted("serial_backwards", Kernel(summation.backwards), applies=_is_quick),
    Planted("pairwise", Kernel(summation.pairwise), applies=_is_quick),
    Planted("split_k", Kernel(summation.split_k(9)), applies=lambda case: case.compute is not Compute.FLOAT16),
    Planted("atomics", Kernel(summation.atomic), applies=sums_in_floats, declare=declaring(deterministic=False)),
    Planted(
        "16_bit_partial_sums",
        Kernel(summation.split_k(32, _output_precision)),
        applies=has_16_bit_output,
        declare=lambda case, algorithm: declaring(partial_sums=_output_precision(case))(case, algorithm),
    ),
    Planted(
        "truncating_accumulation",
        Kernel(summation.tensor_core),
        applies=lambda case: (
            _is_quick(case) and (case.dtype in (DType.FLOAT16, DType.BFLOAT16) or _asks_for_tf32(case))
        ),
        declare=declaring(truncates=True),
    ),
    Planted("tf32_rounded", Kernel(), applies=_asks_for_tf32),
    Planted(
        "tf32_truncated",
        Kernel(with_cut_inputs(toward_zero, TFLOAT32), loaded=lambda call, *_: _uncut(call)),
        applies=_asks_for_tf32,
    ),
]


def _uncut(call: Call) -> tuple[Array, Array]:
    first, second = (call.buffers[tensor.name].load() for tensor in call.case.inputs[:2])
    return first, second
