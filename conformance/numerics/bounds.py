"""How far from the oracle a correct algorithm can be. docs/bounds.md derives every term."""

import math
from dataclasses import dataclass, replace

import numpy as np

from conformance.numerics.arithmetic import Arithmetic, Transform
from conformance.numerics.dtypes import FLOAT32, FLOAT64, INT32, Array, DType, Precision, components
from conformance.numerics.reference import Reference, finite_size

# Scaling by alpha and beta, and adding C and a bias, each round once more.
_EPILOGUE_ROUNDINGS = 4

# How much a transform magnifies a rounding error made inside it, over a 2-D tile.
TRANSFORM_GAIN = {
    Transform.FFT: 8.0,
    Transform.WINOGRAD_4: 4.0,
    Transform.WINOGRAD_6: 32.0,
    Transform.WINOGRAD_13: 8192.0,
}


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0


@dataclass(frozen=True, eq=False)
class Envelope:
    """A result is right if |got - target| <= rounding + bound. Complex parts are a last axis."""

    target: Array
    #: Storing the result in the output type.
    rounding: Array | float
    #: Everything before that; 0 where the data is exact.
    bound: Array | float
    #: Limit on the root mean square of error / aggregate, for random data.
    aggregate: Array | None = None
    #: Where a declared intermediate type may overflow.
    may_overflow: Array | bool = False

    @property
    def is_exact(self) -> bool:
        return isinstance(self.bound, float) and self.bound == 0


def overridden(reference: Reference, tolerance: Tolerance, output: DType) -> Envelope:
    target = output.round(components(reference.value))
    return Envelope(target, 0.0, tolerance.atol + tolerance.rtol * finite_size(target))


def derive(
    reference: Reference, arithmetic: Arithmetic, output: DType, random_data: bool, whole: Reference | None = None
) -> Envelope:
    """`reference` may be some of the elements of `whole`."""
    value = components(reference.value)
    if arithmetic.accumulator == INT32:
        if output is DType.INT32:
            return Envelope(output.round(value), 0.0, 0.0)
        arithmetic = replace(arithmetic, accumulator=FLOAT32)  # scaled and biased as floats
    scale = _per_component(reference.scale, reference)
    exact = _exact_elements(reference, arithmetic, scale)
    if exact.all():
        return Envelope(output.round(value), 0.0, 0.0)
    with np.errstate(all="ignore"):
        if arithmetic.transform is Transform.NONE:
            bound = _worst_case_factor(reference.terms, arithmetic) * scale
            reach = scale
        else:
            bound, largest = _norm_wise(whole or reference, arithmetic, scale)
            reach = np.full(scale.shape, largest)
        floor = _underflow(reference, arithmetic)
        bound = np.minimum((bound + floor) * reference.slope + reference.slack, FLOAT64.max / 4)
        if output.is_integer:
            rounding: Array | float = 0.5
        else:
            rounding = output.precision.half_ulp(np.minimum(finite_size(value) + bound, output.precision.max))
        aggregate = None
        if random_data and arithmetic.transform is Transform.NONE:
            aggregate = (_aggregate(reference, arithmetic, scale) + floor) * reference.slope + reference.slack
        ceiling = min(arithmetic.narrowest_sum.max, (arithmetic.inputs or FLOAT64).max)
        may_overflow = reach / min(reference.gains[0], 1.0) + bound > ceiling
    if exact.any():
        value = np.where(exact, output.round(value), value)
        rounding, bound = np.where(exact, 0.0, rounding), np.where(exact, 0.0, bound)
    return Envelope(value, rounding, bound, aggregate, may_overflow if may_overflow.any() else False)


def _per_component(values: Array, reference: Reference) -> Array:
    values = values if values.shape == reference.value.shape else np.broadcast_to(values, reference.value.shape)
    return np.stack([values, values], axis=-1) if reference.value.dtype.kind == "c" else values


def _exact_elements(reference: Reference, arithmetic: Arithmetic, scale: Array) -> Array:
    """Where every partial sum, in any order, is representable in every type the algorithm uses."""
    narrowest, granule = arithmetic.narrowest_sum, reference.granule
    if arithmetic.transform is not Transform.NONE or np.any(reference.slack):
        return np.zeros(scale.shape, bool)
    cuts_inputs = arithmetic.inputs is not None and reference.factor_span > 2.0**arithmetic.inputs.bits
    if cuts_inputs or granule / max(reference.gains[1], 1.0) < narrowest.min_normal:
        return np.asarray(scale == 0)
    limit = min(granule * 2.0**narrowest.bits, narrowest.max * min(reference.gains[0], 1.0))
    return np.asarray(scale <= limit)


def _step(arithmetic: Arithmetic) -> float:
    """The relative error of one addition."""
    return arithmetic.accumulator.unit_roundoff * (2 if arithmetic.truncates else 1)


def _narrow_step(arithmetic: Arithmetic) -> float:
    narrowest = arithmetic.narrowest_sum
    return 0.0 if narrowest is arithmetic.accumulator else narrowest.unit_roundoff


def _input_error(inputs: Precision | None) -> float:
    """Of a product whose two factors were each truncated."""
    return 4 * inputs.unit_roundoff if inputs else 0.0


def _worst_case_factor(terms: int, arithmetic: Arithmetic) -> float:
    per_step = _step(arithmetic) + _narrow_step(arithmetic) + FLOAT64.unit_roundoff  # the oracle's own
    return math.expm1(min((terms + _EPILOGUE_ROUNDINGS) * per_step + _input_error(arithmetic.inputs), 30.0))


def _underflow(reference: Reference, arithmetic: Arithmetic) -> float:
    """Each step may lose a subnormal: by rounding it in float16, by flushing it in wider types."""
    narrowest = arithmetic.narrowest_sum
    lost = narrowest.min_normal * (1.0 if narrowest.min_normal <= FLOAT32.min_normal else narrowest.unit_roundoff)
    return (reference.terms + _EPILOGUE_ROUNDINGS) * lost * max(reference.gains[1], 1.0)


def _aggregate(reference: Reference, arithmetic: Arithmetic, scale: Array) -> Array:
    """Errors to nearest add up like a random walk; truncation errors all point one way."""
    partial_sum = _per_component(reference.linear_size, reference) + np.sqrt(scale) * math.sqrt(reference.term_size)
    steps = reference.terms + _EPILOGUE_ROUNDINGS

    def growth(roundoff: float) -> float:
        # Once a term is no larger than the sum's rounding step, errors to nearest are biased too.
        return roundoff * (2 * math.sqrt(steps) + (steps if steps * roundoff > 0.125 else 0))

    factor = growth(arithmetic.accumulator.unit_roundoff) + growth(_narrow_step(arithmetic))
    factor += growth(FLOAT64.unit_roundoff) + _input_error(arithmetic.inputs)
    if arithmetic.truncates:
        factor += steps * arithmetic.accumulator.unit_roundoff
    return np.asarray(factor * partial_sum + _EPILOGUE_ROUNDINGS * _step(arithmetic) * scale)


def _norm_wise(reference: Reference, arithmetic: Arithmetic, scale: Array) -> tuple[Array, float]:
    """One bound for all elements, and the largest magnitude that the transform may reach."""
    gain = TRANSFORM_GAIN[arithmetic.transform]
    largest_value, largest_scale = reference.peaks
    size = max(largest_value, 4 * reference.spread)
    inside = (8 + 2 * math.sqrt(reference.terms)) * (_step(arithmetic) + FLOAT64.unit_roundoff)
    inside += _input_error(arithmetic.inputs)
    largest = max(largest_scale, size)
    direct = _worst_case_factor(reference.terms, replace(arithmetic, inputs=None)) * scale
    # An unnormalised transform of a 256 x 256 tile grows by 2^16, and two of them are multiplied.
    growth = 2.0**32 if arithmetic.transform is Transform.FFT and not arithmetic.inputs else gain * 64
    return direct + gain * inside * size, largest * growth
