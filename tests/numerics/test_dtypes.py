import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.numerics.dtypes import DType, widen

NARROW = [DType.FLOAT16, DType.BFLOAT16, DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2]


def rounded_by_hand(value, dtype):
    precision = dtype.precision
    exponent = math.frexp(max(abs(value), precision.min_normal))[1]
    ulp = Fraction(2) ** (exponent - precision.bits)
    nearest = round(Fraction(value) / ulp) * ulp  # ties go to even
    if abs(nearest) > precision.max:
        return math.copysign(precision.max if dtype.is_float8 else math.inf, value)
    return float(nearest)


@pytest.mark.parametrize("dtype", [*NARROW, DType.FLOAT32])
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.floats(-2, 2), st.integers(-160, 130))
def test_rounding_agrees_with_rational_arithmetic(dtype, fraction, exponent):
    for value in (math.ldexp(fraction, exponent), math.ldexp(fraction, exponent // 8)):
        assert dtype.round(np.array(value)) == widen(dtype.cast(value)) == rounded_by_hand(value, dtype)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_tie_goes_to_even_and_a_near_tie_is_rounded_once(dtype):
    codes = np.arange(1 << (8 * dtype.itemsize - 1)).astype(f"u{dtype.itemsize}")
    values = widen(codes.view(dtype.numpy))
    values = values[np.isfinite(values)]
    ties = (values[:-1] + values[1:]) / 2
    even = np.where(np.arange(len(ties)) % 2, values[1:], values[:-1])
    for given_values, expected in (
        (ties, even),
        (np.nextafter(ties, 0), values[:-1]),
        (ties * (1 + 2e-16), values[1:]),
    ):
        assert np.array_equal(widen(dtype.cast(-given_values)), -expected)
        assert np.array_equal(dtype.round(given_values), expected)


def test_int8_saturates_and_int32_wraps():
    assert DType.INT8.cast([-200, -0.5, 1.5, 2.5, 127.5]).tolist() == [-128, 0, 2, 2, 127]
    assert DType.INT32.cast([2.0**31]).tolist() == [-(2**31)]
