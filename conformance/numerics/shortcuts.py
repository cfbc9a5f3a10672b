"""Tells lost precision from a wrong value, for a result that has already failed its bound.

This only names the finding. It matters because an expectation for one kind must not hide the other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from conformance.numerics.arithmetic import Arithmetic, Transform
from conformance.numerics.blocks import blocks
from conformance.numerics.bounds import TRANSFORM_GAIN
from conformance.numerics.dtypes import FLOAT32, FLOAT64, TFLOAT32, Array, DType, components
from conformance.numerics.reference import Miss

if TYPE_CHECKING:
    from conformance.numerics.products import SumOfProducts

_SMALL_INTEGERS = 16
_MANY_ELEMENTS = 1024
# The root mean square error of a few hundred roundings of a partial sum, in units of one.
_MOST_ROUNDING = 16
# The only error among at least this many elements is that of a few roundings at most.
_FEWEST_TO_TELL, _MOST_LONE_ROUNDING = 64, 4
# Rounding noise that gives one error gives errors of at least this share of it in most elements.
_SIMILAR = 1 / 16
# Of the elements that are then expected to be off, fewer than this share are no noise.
_FEWEST_OFF = 1 / 32
# A transform's errors are far larger at a tile's corners, so this share is enough, if it is this many elements.
_FEWEST_AT_CORNERS, _SEVERAL = 1 / 1024, 32
# In standard deviations. Noise gets this far in fewer than one in 10^11 positions.
_STANDS_OUT = 7
# Of the activation's argument, or of 1, near which activations bend. Several roundings to bfloat16 stay under it.
_PLAINLY_OFF = 2.0**-5
_FEWEST_ALIKE = 8


def plausible(reference: SumOfProducts, miss: Miss) -> Iterator[tuple[Arithmetic, SumOfProducts]]:
    """The shortcuts whose typical error is like this result's, each with the reference to hold it to."""
    if _is_another_activation(miss.got, reference):
        return
    noisy = _is_noise(miss.got, reference, miss.output, miss.count)
    # Noise shows that the result was not computed exactly even where it could have been.
    inexact = replace(reference, granule=0.0) if noisy else reference
    has_lost_a_term = cache(lambda: follows_a_term(miss.got, reference))
    errors = cache(lambda: _Errors.of(miss.got, reference, miss.output))
    for lesser in _known(reference, miss.declared, miss.inputs, miss.output):
        if lesser.transform is not Transform.NONE and not noisy:
            continue  # a transform's bound would excuse a wrong term as well
        if lesser.inner_terms != miss.declared.inner_terms and _is_unlike(miss.got, reference):
            continue  # the worst case of a long sum in 14 bits would excuse even zeros
        if not noisy and _has_exact_argument(reference, lesser):
            continue
        if _is_typical_rounding(errors(), miss.count, reference, lesser):
            if has_lost_a_term():
                return
            only_truncates = lesser == replace(miss.declared, truncates=True)  # which leaves exact sums exact
            yield lesser, reference if only_truncates else inexact


def _known(reference: SumOfProducts, declared: Arithmetic, inputs: DType, output: DType) -> Iterator[Arithmetic]:
    """The lesser arithmetics that libraries are known to use, mildest first."""
    if inputs.is_integer:
        return
    narrow_sums = []
    if output.precision.bits < declared.narrowest_sum.bits and not output.is_float8:  # that would explain anything
        narrow_sums = [replace(declared, truncates=True, partial_sums=output.precision, transform=Transform.NONE)]
    if declared.transform is not Transform.NONE:
        # A transform would magnify a narrow type's error until it explained anything. Its result may be rounded twice.
        yield from narrow_sums
        return
    if not declared.truncates:
        yield replace(declared, truncates=True)
    yield from (replace(declared, transform=transform) for transform in reference.transforms)
    yield from narrow_sums
    if declared.inner_terms:  # fast accumulation, although it was not asked for
        yield replace(declared, truncates=True, inner_terms=0)
    if inputs.precision is FLOAT32 and declared.inputs is None:
        yield replace(declared, truncates=True, inputs=TFLOAT32)
    if declared.accumulator is FLOAT64:
        yield replace(declared, accumulator=FLOAT32, inputs=FLOAT32)


def _is_noise(got: Array, reference: SumOfProducts, output: DType, wrong: int) -> bool:
    """Rounding touches more than the odd element. On small integers it leaves fractions; a dropped term does not."""
    if wrong == 1 and got.size > _MANY_ELEMENTS and output.itemsize > 2:  # a 16-bit result hides most noise
        return False
    if not 0 < reference.granule < math.inf or reference.factor_span > _SMALL_INTEGERS or output.is_integer:
        return True
    value = components(reference.value)
    finite = np.isfinite(got) & np.isfinite(value)
    got, value = got[finite], value[finite]
    parts = blocks(got.size)  # the first nearly always tells
    if not _is_approximated(reference) and any(np.fmod(got[part], reference.granule).any() for part in parts):
        return True
    return not (np.abs(got - value) > output.precision.half_ulp(value)).any()  # only ties are off


def _is_unlike(got: Array, reference: SumOfProducts) -> bool:
    """Whether many sums of both signs, which cancel no more than by chance, are off by half their size."""
    value = components(reference.value)
    if value.size < _FEWEST_TO_TELL or not ((value < 0).any() and (value > 0).any()):
        return False
    with np.errstate(all="ignore"):
        size, error = (np.sqrt(np.mean(np.square(one))) for one in (value, got - value))
    return bool(2 * error > size > reference.spread / 4)


def _is_approximated(reference: SumOfProducts) -> bool:
    """Whether it ends in a function such as GELU, which makes fractions of exact sums too."""
    return reference.linear_value is not None and reference.has_slack


def _has_exact_argument(reference: SumOfProducts, lesser: Arithmetic) -> bool:
    """Such a function's bound allows for rounding in the sums, even where this arithmetic has none."""
    return _is_approximated(reference) and replace(reference, slack=0.0).envelope(lesser, DType.FLOAT64, False).is_exact


def _is_another_activation(got: Array, reference: SumOfProducts) -> bool:
    """Whether elements with nearly the same sum have nearly the same large error. Rounding differs between them."""
    sums = reference.linear_value
    if sums is None or sums.shape != got.shape or not ((sums < 0).any() and (sums > 0).any()):
        return False  # on level data, rounding too is the same in every element
    with np.errstate(all="ignore"):
        order = np.argsort(sums, axis=None)
        sums, errors = sums.ravel()[order], (got - reference.value).ravel()[order]
        off = (np.isfinite(errors) & (np.abs(errors) > _PLAINLY_OFF * np.maximum(np.abs(sums), 1)))[:-1]
        alike = np.count_nonzero(off & (4 * np.abs(np.diff(errors)) < np.abs(errors[:-1])))
    return bool(alike >= _FEWEST_ALIKE and 4 * alike > 3 * np.count_nonzero(off))


class _Errors(NamedTuple):
    """What every shortcut is held to, for each element."""

    error: Array
    #: What storing the result may add, and the error without that.
    half_ulp: Array
    excess: Array
    #: Of a typical partial sum.
    size: Array

    @staticmethod
    def of(got: Array, reference: SumOfProducts, output: DType) -> _Errors:
        with np.errstate(all="ignore"):
            size = reference.linear_size + np.sqrt(reference.scale) * math.sqrt(reference.term_size)
            error = np.abs((got[..., 0] + 1j * got[..., 1] if output.is_complex else got) - reference.value)
            half_ulp = output.precision.half_ulp(np.abs(reference.value))
            excess = np.maximum(error - half_ulp, 0)
            return _Errors(error, half_ulp, excess, size + reference.scale / max(reference.terms, 1))


def _is_typical_rounding(errors: _Errors, wrong: int, reference: SumOfProducts, lesser: Arithmetic) -> bool:
    """A worst-case bound admits nearly anything on a long sum; the typical error does not."""
    narrowest = min(lesser.narrowest_sum, lesser.inputs or FLOAT64, key=lambda precision: precision.bits)
    once = narrowest.unit_roundoff * TRANSFORM_GAIN.get(lesser.transform, 1.0)
    bias = 2 * reference.terms * lesser.accumulator.unit_roundoff * lesser.truncates
    if lesser.inner_sums and not lesser.inner_terms:
        narrowest = min(narrowest, lesser.inner_sums, key=lambda precision: precision.bits)
        bias += 2 * reference.terms * lesser.inner_sums.unit_roundoff * lesser.truncates
    error, half_ulp, excess, size = errors
    with np.errstate(all="ignore"):
        if lesser.transform is not Transform.NONE:
            size = np.maximum(size.max(initial=0), reference.spread)

        def in_units_of(roundings: int) -> Array:
            ratio = np.ravel(excess / ((roundings * once + bias) * size * reference.slope + reference.slack), "K")
            return ratio if (finite := np.isfinite(ratio)).all() else np.asarray(ratio[finite])

        typical = in_units_of(_MOST_ROUNDING)
        if np.dot(typical, typical) > typical.size:
            return False
        lone = in_units_of(_MOST_LONE_ROUNDING)
        if lone.size >= _FEWEST_TO_TELL and np.count_nonzero(lone) == 1 and lone.max() > 1:
            return False
        # Few elements are off if only the sums at the seams of tiles are split, or if most partial sums are exact.
        # A tie that went the other way has no excess, and yet shows that the largest error is not alone.
        ties = wrong - int(np.count_nonzero(excess))
        off = np.count_nonzero(lone > _SIMILAR * lone.max(initial=0)) + max(ties, 0)
        if off and (lone if off >= _FEWEST_TO_TELL else in_units_of(1)).max() <= 1:
            return True
        transforms = lesser.transform is not Transform.NONE
        rounds = ((size > 2 * reference.granule * 2.0**narrowest.bits) | transforms) & (reference.scale > 0)
        if reference.linear_value is not None:
            rounds = rounds & (reference.value == reference.linear_value)
        return not _is_isolated(error, excess, size, rounds, 2 * half_ulp, transforms)


def _is_isolated(error: Array, excess: Array, size: Array, rounds: Array, last_place: Array, transforms: bool) -> bool:
    """Whether the largest error stands alone, as a flipped bit's does. `rounds` is where a shortcut must round."""
    similar = _SIMILAR * size * np.max(excess / size, where=np.isfinite(excess / size), initial=0)
    expected = np.sum(np.minimum(similar / last_place, 1), where=rounds & np.isfinite(error))
    fewest = _FEWEST_OFF * expected
    if transforms:
        fewest = min(fewest, max(_FEWEST_AT_CORNERS * expected, _SEVERAL))
    return bool(np.count_nonzero((excess > 0) & (error >= similar)) < fewest)


def follows_a_term(got: Array, reference: SumOfProducts) -> bool:
    """Whether the errors are, in good part, the terms at one position of the sum. No rounding does that."""
    if reference.weigh_terms is None or reference.value.dtype.kind == "c" or not np.isfinite(got).all():
        return False
    with np.errstate(all="ignore"):
        if not np.abs(got - reference.value).max(initial=0) > reference.term_size / 16:
            return False  # too small to be a term, which saves the two contractions
        errors = (got - reference.value) / reference.gains[1]
        overlap, energy = reference.weigh_terms(errors, 1), reference.weigh_terms(np.ones(errors.shape), 2)
        overlap, energy = overlap[energy > 0], energy[energy > 0]
        if not energy.size:
            return False
        score = overlap / np.sqrt(energy)
        # Errors of one sign are like every position's terms, and some positions are far less so than the rest.
        stands_out = np.abs(score) - abs(score.mean()) > _STANDS_OUT * score.std()
        return bool((stands_out & (3 * np.abs(overlap) > energy)).any())
