"""The reducers, in the type that a case accumulates in."""

import math
from typing import Any

import numpy as np

from conformance.numerics.dtypes import Array, Compute, DType
from conformance.ops.case import Case
from conformance.ops.reducer import Reducer

COMBINE: dict[Reducer, np.ufunc] = {
    Reducer.SUM: np.add,
    Reducer.PRODUCT: np.multiply,
    Reducer.MAX: np.maximum,
    Reducer.MIN: np.minimum,
    Reducer.AND: np.bitwise_and,
    Reducer.OR: np.bitwise_or,
}


def accumulator_type(case: Case) -> np.dtype[Any]:
    return np.dtype(np.float32 if case.compute is Compute.TFLOAT32 else case.compute.value)


def identity(reducer: Reducer, dtype: DType) -> float:
    lowest, highest = {
        DType.BOOL: (0, 1),
        DType.INT8: (-(2**7), 2**7 - 1),
        DType.INT32: (-(2**31), 2**31 - 1),
    }.get(dtype, (-math.inf, math.inf))
    return {Reducer.PRODUCT: 1, Reducer.MAX: lowest, Reducer.MIN: highest, Reducer.AND: -1}.get(reducer, 0)


def fold_rows(reducer: Reducer, rows: Array, start: float) -> Array:
    """Combines the last axis as a tree, rounding at every node."""
    rows = np.concatenate([rows, np.full((*rows.shape[:-1], 1), start, rows.dtype)], axis=-1)
    while (count := rows.shape[-1]) > 1:
        half = count // 2
        rows[..., :half] = COMBINE[reducer](rows[..., :half], rows[..., count - half :])
        rows = rows[..., : count - half]
    return rows[..., 0]
