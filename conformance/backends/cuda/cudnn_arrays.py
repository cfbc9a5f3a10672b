"""cuDNN's tensor reduction, tensor transform and pooling calls: constants, signatures and descriptors."""

from collections.abc import Sequence
from ctypes import c_void_p
from enum import IntEnum
from typing import TYPE_CHECKING

from conformance.backends.protocol import Unsupported
from conformance.numerics.dtypes import DType
from conformance.ops.case import Case

if TYPE_CHECKING:
    from conformance.backends.cuda.device import Device


class ReduceOperation(IntEnum):
    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3


class ReduceIndices(IntEnum):
    NO_INDICES = 0


class IndexWidth(IntEnum):
    BIT_INDICES = 0


class PoolingMode(IntEnum):
    MAX = 0
    MAX_DETERMINISTIC = 3


PREFIXES: dict[type[IntEnum], str] = {
    ReduceOperation: "CUDNN_REDUCE_TENSOR_",
    ReduceIndices: "CUDNN_REDUCE_TENSOR_",
    IndexWidth: "CUDNN_32",
    PoolingMode: "CUDNN_POOLING_",
}

SIGNATURES = {
    **{f"cudnn{verb}{kind}Descriptor": "p" for verb in ("Create", "Destroy") for kind in ("ReduceTensor", "Pooling")},
    "cudnnSetReduceTensorDescriptor": "piiiii",
    "cudnnGetReductionWorkspaceSize": "ppppp",
    "cudnnReduceTensor": "pppzpzpppppp",
    "cudnnTransformTensor": "ppppppp",
    "cudnnSetPoolingNdDescriptor": "piiippp",
    "cudnnPoolingForward": "pppppppp",
    "cudnnPoolingBackward": "pppppppppppp",
}

_TYPES = (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
_FEWEST_AXES, _MOST_AXES = 4, 8


def admit(device: "Device", case: Case) -> None:
    """Binds the calls. Raises Unsupported for what none of them takes."""
    device.cudnn.declare(SIGNATURES)
    if case.dtype not in _TYPES or case.output_dtype is not case.dtype:
        raise Unsupported(f"the call is tested with one of {', '.join(_TYPES)} throughout")
    if case.compute.accumulator is not sum_type(case).precision:
        raise Unsupported(f"the call computes {case.dtype} in {sum_type(case)}")
    if not all(0 < tensor.size < 2**31 for tensor in case.tensors):
        raise Unsupported("the legacy API takes tensors of 1 to 2^31 - 1 elements")


def sum_type(case: Case) -> DType:
    return DType.FLOAT64 if case.dtype is DType.FLOAT64 else DType.FLOAT32


def describe(device: "Device", dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> c_void_p:
    """With leading axes of extent 1 where cuDNN wants more."""
    if len(shape) > _MOST_AXES:
        raise Unsupported(f"cuDNN takes at most {_MOST_AXES} axes")
    added = max(0, _FEWEST_AXES - len(shape))
    whole = max((extent * stride for extent, stride in zip(shape, strides, strict=True)), default=1)
    return device.cudnn.tensor(device.resources, dtype, [1] * added + [*shape], [whole] * added + [*strides])
