"""The descriptors of cuDNN's graph API, which its headers call the backend API."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_bool, c_double, c_float, c_int, c_int64, c_void_p
from enum import IntEnum
from typing import Any

from conformance.backends.cuda.cudnn import Cudnn


class Kind(IntEnum):
    POINTWISE_DESCRIPTOR = 0
    CONVOLUTION_DESCRIPTOR = 1
    ENGINE_DESCRIPTOR = 2
    ENGINECFG_DESCRIPTOR = 3
    ENGINEHEUR_DESCRIPTOR = 4
    EXECUTION_PLAN_DESCRIPTOR = 5
    KNOB_CHOICE_DESCRIPTOR = 7
    OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10
    OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 11
    OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 12
    OPERATION_POINTWISE_DESCRIPTOR = 13
    OPERATIONGRAPH_DESCRIPTOR = 15
    VARIANT_PACK_DESCRIPTOR = 16
    TENSOR_DESCRIPTOR = 17


class Type(IntEnum):
    HANDLE = 0
    DATA_TYPE = 1
    BOOLEAN = 2
    INT64 = 3
    FLOAT = 4
    DOUBLE = 5
    VOID_PTR = 6
    CONVOLUTION_MODE = 7
    HEUR_MODE = 8
    KNOB_TYPE = 9
    NUMERICAL_NOTE = 11
    POINTWISE_MODE = 14
    BACKEND_DESCRIPTOR = 15
    BEHAVIOR_NOTE = 19


class Attribute(IntEnum):
    POINTWISE_MODE = 0
    POINTWISE_MATH_PREC = 1
    POINTWISE_RELU_UPPER_CLIP = 4
    POINTWISE_RELU_LOWER_CLIP_SLOPE = 5
    CONVOLUTION_COMP_TYPE = 100
    CONVOLUTION_CONV_MODE = 101
    CONVOLUTION_DILATIONS = 102
    CONVOLUTION_FILTER_STRIDES = 103
    CONVOLUTION_POST_PADDINGS = 104
    CONVOLUTION_PRE_PADDINGS = 105
    CONVOLUTION_SPATIAL_DIMS = 106
    ENGINEHEUR_MODE = 200
    ENGINEHEUR_OPERATION_GRAPH = 201
    ENGINEHEUR_RESULTS = 202
    ENGINECFG_ENGINE = 300
    ENGINECFG_KNOB_CHOICES = 302
    EXECUTION_PLAN_HANDLE = 400
    EXECUTION_PLAN_ENGINE_CONFIG = 401
    EXECUTION_PLAN_WORKSPACE_SIZE = 402
    KNOB_CHOICE_KNOB_TYPE = 600
    KNOB_CHOICE_KNOB_VALUE = 601
    OPERATION_CONVOLUTION_FORWARD_ALPHA = 700
    OPERATION_CONVOLUTION_FORWARD_BETA = 701
    OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702
    OPERATION_CONVOLUTION_FORWARD_W = 703
    OPERATION_CONVOLUTION_FORWARD_X = 704
    OPERATION_CONVOLUTION_FORWARD_Y = 705
    OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706
    OPERATION_CONVOLUTION_BWD_DATA_BETA = 707
    OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708
    OPERATION_CONVOLUTION_BWD_DATA_W = 709
    OPERATION_CONVOLUTION_BWD_DATA_DX = 710
    OPERATION_CONVOLUTION_BWD_DATA_DY = 711
    OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712
    OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713
    OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714
    OPERATION_CONVOLUTION_BWD_FILTER_DW = 715
    OPERATION_CONVOLUTION_BWD_FILTER_X = 716
    OPERATION_CONVOLUTION_BWD_FILTER_DY = 717
    OPERATION_POINTWISE_PW_DESCRIPTOR = 750
    OPERATION_POINTWISE_XDESC = 751
    OPERATION_POINTWISE_BDESC = 752
    OPERATION_POINTWISE_YDESC = 753
    OPERATION_POINTWISE_ALPHA1 = 754
    OPERATION_POINTWISE_ALPHA2 = 755
    OPERATIONGRAPH_HANDLE = 800
    OPERATIONGRAPH_OPS = 801
    OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802
    TENSOR_BYTE_ALIGNMENT = 900
    TENSOR_DATA_TYPE = 901
    TENSOR_DIMENSIONS = 902
    TENSOR_STRIDES = 903
    TENSOR_UNIQUE_ID = 906
    TENSOR_IS_VIRTUAL = 907
    TENSOR_IS_BY_VALUE = 908
    VARIANT_PACK_UNIQUE_IDS = 1000
    VARIANT_PACK_DATA_POINTERS = 1001
    VARIANT_PACK_WORKSPACE = 1003
    ENGINE_OPERATION_GRAPH = 1300
    ENGINE_GLOBAL_INDEX = 1301
    ENGINE_NUMERICAL_NOTE = 1303
    ENGINE_BEHAVIOR_NOTE = 1305


class Pointwise(IntEnum):
    ADD = 0
    MUL = 1
    RELU_FWD = 100
    TANH_FWD = 101
    SIGMOID_FWD = 102
    ELU_FWD = 103
    GELU_FWD = 104
    GELU_APPROX_TANH_FWD = 107


class Heuristic(IntEnum):
    FALLBACK = 2
    A = 3


class NumericalNote(IntEnum):
    TENSOR_CORE = 0
    DOWN_CONVERT_INPUTS = 1
    REDUCED_PRECISION_REDUCTION = 2
    FFT = 3
    NONDETERMINISTIC = 4
    WINOGRAD = 5
    WINOGRAD_TILE_4x4 = 6
    WINOGRAD_TILE_6x6 = 7
    WINOGRAD_TILE_13x13 = 8
    STRICT_NAN_PROP = 9


class BehaviorNote(IntEnum):
    RUNTIME_COMPILATION = 0
    REQUIRES_FILTER_INT8x32_REORDER = 1
    REQUIRES_BIAS_INT8x32_REORDER = 2


PREFIXES: dict[type[IntEnum], str] = {
    Kind: "CUDNN_BACKEND_",
    Type: "CUDNN_TYPE_",
    Attribute: "CUDNN_ATTR_",
    Pointwise: "CUDNN_POINTWISE_",
    Heuristic: "CUDNN_HEUR_MODE_",
    NumericalNote: "CUDNN_NUMERICAL_NOTE_",
    BehaviorNote: "CUDNN_BEHAVIOR_NOTE_",
}

_C_TYPES: dict[Type, Any] = {
    Type.HANDLE: c_void_p,
    Type.BOOLEAN: c_bool,
    Type.INT64: c_int64,
    Type.FLOAT: c_float,
    Type.DOUBLE: c_double,
    Type.VOID_PTR: c_void_p,
    Type.BACKEND_DESCRIPTOR: c_void_p,
}
_LONGEST_LIST = 64

#: Attribute to its type and its value or values. A descriptor is passed as its address.
Attributes = Mapping[Attribute, tuple[Type, Any]]


class Descriptors:
    """Makes descriptors that are destroyed with `resources`."""

    def __init__(self, cudnn: Cudnn, resources: ExitStack) -> None:
        self.cudnn, self._resources = cudnn, resources

    def blank(self, kind: Kind) -> int:
        descriptor = c_void_p()
        self.cudnn.call("cudnnBackendCreateDescriptor", kind, byref(descriptor))
        self._resources.callback(self.cudnn.call, "cudnnBackendDestroyDescriptor", descriptor)
        return descriptor.value or 0

    def make(self, kind: Kind, attributes: Attributes) -> int:
        descriptor = self.blank(kind)
        for attribute, (value_type, value) in attributes.items():
            values = value if isinstance(value, Sequence) else (value,)
            array = (_C_TYPES.get(value_type, c_int) * len(values))(*values)
            self.cudnn.call("cudnnBackendSetAttribute", descriptor, attribute, value_type, len(values), array)
        self.cudnn.call("cudnnBackendFinalize", descriptor)
        return descriptor

    def _get(self, descriptor: int, attribute: Attribute, value_type: Type, array: Any) -> int:
        count, room = c_int64(), 0 if array is None else len(array)
        self.cudnn.call("cudnnBackendGetAttribute", descriptor, attribute, value_type, room, byref(count), array)
        return count.value

    def values(self, descriptor: int, attribute: Attribute, value_type: Type) -> list[int]:
        array = (_C_TYPES.get(value_type, c_int) * _LONGEST_LIST)()
        return list(array[: self._get(descriptor, attribute, value_type, array)])

    def value(self, descriptor: int, attribute: Attribute, value_type: Type = Type.INT64) -> int:
        array = (_C_TYPES.get(value_type, c_int) * 1)()
        self._get(descriptor, attribute, value_type, array)
        return int(array[0])

    def count(self, descriptor: int, attribute: Attribute) -> int:
        return self._get(descriptor, attribute, Type.BACKEND_DESCRIPTOR, None)

    def read_into(self, descriptor: int, attribute: Attribute, blanks: Sequence[int]) -> Sequence[int]:
        """cuDNN fills descriptors that the caller has made."""
        array = (c_void_p * len(blanks))(*blanks)
        return blanks[: self._get(descriptor, attribute, Type.BACKEND_DESCRIPTOR, array)] if blanks else ()
