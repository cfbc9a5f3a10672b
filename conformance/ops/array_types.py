"""The type rules that the array operations share."""

from conformance.numerics.dtypes import Compute, DType
from conformance.ops.case import Header
from conformance.ops.fields import Fields

_WIDER_RESULT = {DType.FLOAT16: DType.FLOAT32, DType.BFLOAT16: DType.FLOAT32, DType.INT8: DType.INT32}


def parse_header(fields: Fields, may_widen: bool = False) -> Header:
    """Inputs are never rounded, so `compute` must hold every value of the element type."""
    header = Header.parse(fields)
    dtype, compute = header.dtype, header.compute
    allowed = [dtype, _WIDER_RESULT[dtype]] if may_widen and dtype in _WIDER_RESULT else [dtype]
    fields.require(header.output_dtype in allowed, "output_dtype", f"must be {' or '.join(allowed)} for {dtype}")
    holds = compute is Compute.INT32 if dtype.is_integer else compute.accumulator.max >= dtype.precision.max
    fields.require(holds or compute is Compute.INT32, "compute", f"{compute} cannot hold every {dtype} value")
    return header
