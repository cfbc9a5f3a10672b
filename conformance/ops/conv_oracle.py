"""Convolution in float64, straight from the index formula in `window`.

Each kind gathers rows of channels through a table of live taps and hands blocks of them to BLAS.
Nothing is padded or dilated in memory, so this shares no step with pad insertion.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from conformance.numerics.dtypes import Array
from conformance.numerics.stream import Shape
from conformance.ops.window import WindowAxis

Window = Sequence[WindowAxis]

_BLOCK_ELEMENTS = 1 << 21
_NOT_LIVE = -(1 << 60)  # stays negative when the offsets of three axes are added


def forward(x: Array, w: Array, window: Window, groups: int) -> Array:
    """y[n,f,o] = sum of x[n,j,i] * w[f,c,t] over c and the live taps t."""
    tables = _input_tables(x.shape[2:], w.shape[2:], window)
    extents = [len(table) for table in tables]
    features, per_group = w.shape[0] // groups, math.prod(w.shape[1:])
    weights = np.moveaxis(w, 1, -1).reshape(groups, features, per_group).transpose(0, 2, 1)
    return _from_rows(_gather_and_multiply(_as_rows(x, groups), x.shape, tables, weights), x.shape[0], extents)


def backward_filter(x: Array, dy: Array, filter_shape: Shape, window: Window, groups: int) -> Array:
    """dw[f,c,t] = sum of dy[n,f,o] * x[n,j,i] over n and the outputs o where t is live."""
    tables = _input_tables(x.shape[2:], filter_shape[2:], window)
    gradients = _as_rows(dy, groups)[:, 1:].transpose(0, 2, 1)
    total = np.zeros((groups, filter_shape[0] // groups, math.prod(filter_shape[1:])))
    for rows, patches in _patches(_as_rows(x, groups), x.shape, tables):
        total += gradients[:, :, rows] @ patches
    return np.moveaxis(total.reshape(filter_shape[0], *filter_shape[2:], filter_shape[1]), -1, 1)


def backward_input(dy: Array, w: Array, input_shape: Shape, window: Window, groups: int) -> Array:
    """dx[n,j,i] = sum of dy[n,f,o] * w[f,c,t] over f and the pairs (o, t) that read i."""
    batch, channels, *extents = input_shape
    source = _as_rows(dy, groups)
    grouped = w.reshape(groups, w.shape[0] // groups, *w.shape[1:])
    weights = np.moveaxis(grouped, (1, 2), (-2, -1))
    dx = np.zeros((batch, *extents, channels))
    phases = map(_phases, window, extents, w.shape[2:], dy.shape[2:])
    for phase in itertools.product(*map(list, phases)):
        positions, taps, tables = zip(*phase, strict=True)
        chosen = weights
        for axis, live in enumerate(taps, 1):
            chosen = chosen if len(live) == chosen.shape[axis] else chosen.take(live, axis)
        matrix = chosen.reshape(groups, math.prod(chosen.shape[1:-1]), w.shape[1])
        rows = _gather_and_multiply(source, dy.shape, tables, matrix)
        dx[(slice(None), *positions)] = np.moveaxis(_from_rows(rows, batch, [len(t) for t in tables]), 1, -1)
    return np.moveaxis(dx, -1, 1)


def _tap_offsets(axis: WindowAxis, taps: int) -> Array:
    order = np.arange(taps)
    return (order[::-1] if axis.reversed else order) * axis.dilation - axis.low


def _input_tables(extents: Shape, filter_extents: Shape, window: Window) -> list[Array]:
    """For each axis, [output, tap] -> the input element read."""
    tables = []
    for axis, extent, taps in zip(window, extents, filter_extents, strict=True):
        position = np.arange(axis.output_extent(extent, taps))[:, None] * axis.stride + _tap_offsets(axis, taps)
        element, between = np.divmod(position, axis.base_dilation)
        tables.append(np.where((between == 0) & (element >= 0) & (element < extent), element, -1))
    return tables


def _phases(axis: WindowAxis, extent: int, taps: int, outputs: int) -> Iterator[tuple[slice, Array, Array]]:
    """Input elements that the same taps can read, those taps, and [element, tap] -> output."""
    period = axis.stride // math.gcd(axis.stride, axis.base_dilation)
    for first in range(min(period, extent)):
        position = np.arange(first, extent, period)[:, None] * axis.base_dilation - _tap_offsets(axis, taps)
        live = np.flatnonzero(position[0] % axis.stride == 0)
        if live.size:
            output = position[:, live] // axis.stride
            yield slice(first, None, period), live, np.where((output >= 0) & (output < outputs), output, -1)


def _as_rows(tensor: Array, groups: int) -> Array:
    """[group, 1 + batch * position, channel]. Row 0 is zeros, for the taps that are not live."""
    batch, channels, positions = tensor.shape[0], tensor.shape[1] // groups, math.prod(tensor.shape[2:])
    rows = np.empty((groups, 1 + batch * positions, channels))
    rows[:, 0] = 0
    body = rows[:, 1:].reshape(groups, batch, positions, channels)
    body[...] = tensor.reshape(batch, groups, channels, positions).transpose(1, 0, 3, 2)
    return rows


def _from_rows(rows: Array, batch: int, extents: Sequence[int]) -> Array:
    groups, _, channels = rows.shape
    grouped = rows.reshape(groups, batch, math.prod(extents), channels).transpose(1, 0, 3, 2)
    return grouped.reshape(batch, groups * channels, *extents)


def _patches(source: Array, shape: Shape, tables: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
    """Blocks of [group, row, tap * channel], a row for each batch element and position of the tables."""
    groups, _, channels = source.shape
    extents = (shape[0], *(len(table) for table in tables))
    width = math.prod(table.shape[1] for table in tables) * channels
    steps = [math.prod(shape[3 + axis :]) for axis in range(len(tables))]
    offsets = [np.where(table < 0, _NOT_LIVE, table * step) for table, step in zip(tables, steps, strict=True)]
    count, block = math.prod(extents), max(1, _BLOCK_ELEMENTS // max(groups * width, 1))
    for start in range(0, count, block):
        rows = slice(start, min(start + block, count))
        element, *coordinates = np.unravel_index(np.arange(rows.start, rows.stop), extents)
        index = 1 + element[:, None] * math.prod(shape[2:])
        for offset, coordinate in zip(offsets, coordinates, strict=True):
            index = (index[:, :, None] + offset[coordinate][:, None, :]).reshape(len(element), -1)
        yield rows, source.take(index, axis=1, mode="clip").reshape(groups, len(element), width)


def _gather_and_multiply(source: Array, shape: Shape, tables: Sequence[Array], weights: Array) -> Array:
    result = np.empty((len(source), shape[0] * math.prod(len(table) for table in tables), weights.shape[-1]))
    for rows, patches in _patches(source, shape, tables):
        np.matmul(patches, weights, out=result[:, rows])
    return result
