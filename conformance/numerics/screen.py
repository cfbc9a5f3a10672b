"""A quick way to pass a large result. It never fails one: whatever it cannot pass goes to the full comparison.

It applies the same bounds, but works in the result's own memory order, in blocks that stay in the
cache, and skips the elements that equal the oracle rounded once, as those have no error to count.
"""

import math
from dataclasses import dataclass

import numpy as np

from conformance.numerics.arithmetic import Arithmetic
from conformance.numerics.blocks import blocks
from conformance.numerics.bounds import Envelope, derive
from conformance.numerics.dtypes import Array, DType, widen
from conformance.numerics.reference import Reference

_FEWEST_ELEMENTS = 4096
_SAMPLE = 1024
_SPARSE_SHARE = 1 / 8


@dataclass(frozen=True)
class Passed:
    exact: bool
    error: float
    aggregate: float | None


def can_screen(reference: Reference, output: DType) -> bool:
    plain = reference.unspecified is None and np.ndim(reference.slack) == 0 and not output.is_complex
    return plain and reference.value.size >= _FEWEST_ELEMENTS and bool(np.isfinite(reference.value).all())


class Screen:
    """For results whose axes lie in memory in `order`."""

    def __init__(self, reference: Reference, output: DType, random_data: bool, order: tuple[int, ...]) -> None:
        self._whole, self._output, self._random_data, self._order = reference, output, random_data, order
        self._flat = reference.elements(lambda values: values.transpose(order).ravel())
        self._rounded = _bits(output.cast(self._flat.value))
        size = self._rounded.size
        # If the element with the largest scale is exact, all are.
        self._sampled = np.append(np.arange(0, size, size // _SAMPLE | 1), self._flat.scale.argmax())
        self._samples: dict[Arithmetic, Envelope] = {}
        self._envelopes: dict[Arithmetic, list[Envelope]] = {}

    def passes(self, result: Array, arithmetic: Arithmetic) -> Passed | None:
        if arithmetic not in self._samples:
            self._samples[arithmetic] = self._derive(self._sampled, arithmetic)
        sample = self._samples[arithmetic]
        if not sample.is_exact and not (np.abs(sample.target) - sample.rounding > sample.bound).any():
            return None  # may be vacuous
        got = result.transpose(self._order).ravel()
        differs = _bits(got) != self._rounded
        count = np.count_nonzero(differs)
        if count and (self._output.is_integer or self._output.is_float8):
            return None  # may have saturated
        error = squares = 0.0
        with np.errstate(all="ignore"):
            for where, envelope in self._pieces(differs, int(count), arithmetic):
                excess = widen(got[where]) - envelope.target
                np.abs(excess, out=excess)
                excess -= envelope.rounding
                if not math.isfinite(excess.sum()):
                    return None
                error = max(error, float(np.fmax.reduce(excess / envelope.bound, initial=0.0)))
                if envelope.aggregate is not None:
                    ratio = np.maximum(excess, 0, out=excess) / envelope.aggregate
                    squares += float(np.dot(ratio, ratio))
        aggregate = math.sqrt(squares / got.size)
        if not (error <= 1 and aggregate <= 1):
            return None
        return Passed(sample.is_exact, error, None if sample.aggregate is None else aggregate)

    def _pieces(self, differs: Array, count: int, arithmetic: Arithmetic) -> list[tuple[Array | slice, Envelope]]:
        if count <= differs.size * _SPARSE_SHARE:
            positions = np.flatnonzero(differs)
            return [(positions[block], self._derive(positions[block], arithmetic)) for block in blocks(count)]
        if arithmetic not in self._envelopes:
            self._envelopes[arithmetic] = [self._derive(block, arithmetic) for block in blocks(differs.size)]
        return list(zip(blocks(differs.size), self._envelopes[arithmetic], strict=True))

    def _derive(self, where: Array | slice, arithmetic: Arithmetic) -> Envelope:
        part = self._flat.elements(lambda values: values[where])
        return derive(part, arithmetic, self._output, self._random_data, self._whole)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
