"""Convolution as one matrix product for each tap, through the same pad insertion as cuDNN."""

import math
from collections.abc import Iterator
from typing import assert_never

import numpy as np

from conformance.backends.cpu import precision
from conformance.backends.lowering.layouts import legacy_forms
from conformance.backends.protocol import Algorithm, Call
from conformance.numerics.dtypes import Array
from conformance.ops.conv import ConvCase, ConvKind

Index = tuple[slice | int, ...]


def algorithms(case: ConvCase) -> list[Algorithm]:
    _, lowering = next(legacy_forms(case))
    return [Algorithm(f"cpu/{case.kind}/direct", precision.declared(case), default=True, lowering=lowering)]


def run(call: Call) -> None:
    case = call.case
    assert isinstance(case, ConvCase)
    first, second = (precision.factor(case, call.buffers[tensor.name].load()) for tensor in case.factors)
    call.buffers[case.result.name].store(epilogue(call, convolve(case, first, second)))


def convolve(case: ConvCase, first: Array, second: Array) -> Array:
    """The sums of a case whose padding is symmetric and that has no base dilation."""
    groups, outputs = case.groups, (case.output.shape[0], *case.output.shape[2:])
    columns, features = math.prod(outputs), case.filter.shape[0] // groups
    margins = [(0, 0), (0, 0), *((axis.low, axis.high) for axis in case.window)]

    def as_matrices(tensor: Array) -> Array:
        return tensor.swapaxes(0, 1).reshape(groups, -1, columns)

    def as_tensor(matrices: Array) -> Array:
        return matrices.reshape(-1, *outputs).swapaxes(0, 1)

    match case.kind:
        case ConvKind.FORWARD | ConvKind.FORWARD_ACTIVATION:
            x, y = np.pad(first, margins), np.zeros((groups, features, columns), first.dtype)
            for tap, reads in _taps(case):
                precision.accumulate(case, y, second[tap].reshape(groups, features, -1).copy(), as_matrices(x[reads]))
            return as_tensor(y)
        case ConvKind.BACKWARD_INPUT:
            dy, dx = as_matrices(first), np.pad(np.zeros(case.input.shape, first.dtype), margins)
            for tap, reads in _taps(case):
                total = as_matrices(dx[reads]).copy()
                precision.accumulate(case, total, second[tap].reshape(groups, features, -1).swapaxes(1, 2).copy(), dy)
                dx[reads] = as_tensor(total)
            return dx[tuple(slice(low, size - high) for (low, high), size in zip(margins, dx.shape, strict=True))]
        case ConvKind.BACKWARD_FILTER:
            x, dy, dw = np.pad(first, margins), as_matrices(second), np.empty(case.filter.shape, first.dtype)
            for tap, reads in _taps(case):
                total = np.zeros((groups, features, case.filter.shape[1]), first.dtype)
                precision.accumulate(case, total, dy, as_matrices(x[reads]).swapaxes(1, 2))
                dw[tap] = total.reshape(case.filter.shape[:2])
            return dw
        case _:
            assert_never(case.kind)


def _taps(case: ConvCase) -> Iterator[tuple[Index, Index]]:
    """Each tap's place in the filter, and the elements of the padded input that it reads."""
    whole: Index = (slice(None), slice(None))
    for tap in np.ndindex(*case.filter.shape[2:]):
        stored, reads = [], []
        for axis, position, outputs in zip(case.window, tap, case.output.shape[2:], strict=True):
            stored.append(-1 - position if axis.reversed else position)
            start = position * axis.dilation
            reads.append(slice(start, start + (outputs - 1) * axis.stride + 1, axis.stride))
        yield whole + tuple(stored), whole + tuple(reads)


def epilogue(call: Call, sums: Array) -> Array:
    case = call.case
    assert isinstance(case, ConvCase)
    if case.kind is not ConvKind.FORWARD_ACTIVATION:
        return sums
    kind = np.dtype(np.float32) if sums.dtype.kind == "i" else sums.dtype
    result = sums.astype(kind) * kind.type(case.result_scale)
    if case.side_input_scale:
        result += call.buffers["side_input"].load().astype(kind) * kind.type(case.side_input_scale)
    result += call.buffers["bias"].load().astype(kind).reshape(-1, *[1] * len(case.window))
    return precision.activate(case.activation, result)
