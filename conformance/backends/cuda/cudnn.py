"""A thin ctypes layer over cuDNN 9.

Each enum has the header's prefix in `PREFIXES`, and each function its C parameter types in
`SIGNATURES`, so that the tests can hold all of them to the vendor's headers without a GPU.
"""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any

from conformance.backends.memory import OutOfMemory
from conformance.backends.protocol import Unsupported
from conformance.numerics.dtypes import DType


class DataType(IntEnum):
    FLOAT = 0
    DOUBLE = 1
    HALF = 2
    INT8 = 3
    INT32 = 4
    BFLOAT16 = 9


class ConvolutionMode(IntEnum):
    CONVOLUTION = 0
    CROSS_CORRELATION = 1


class MathType(IntEnum):
    DEFAULT_MATH = 0
    TENSOR_OP_MATH = 1
    FMA_MATH = 3


class TensorFormat(IntEnum):
    NCHW = 0
    NHWC = 1


class ActivationMode(IntEnum):
    RELU = 1
    IDENTITY = 5


class NanPropagation(IntEnum):
    NOT_PROPAGATE_NAN = 0
    PROPAGATE_NAN = 1


class ForwardAlgorithm(IntEnum):
    IMPLICIT_GEMM = 0
    IMPLICIT_PRECOMP_GEMM = 1
    GEMM = 2
    DIRECT = 3
    FFT = 4
    FFT_TILING = 5
    WINOGRAD = 6
    WINOGRAD_NONFUSED = 7


class BackwardDataAlgorithm(IntEnum):
    ALGO_0 = 0
    ALGO_1 = 1
    ALGO_FFT = 2
    ALGO_FFT_TILING = 3
    ALGO_WINOGRAD = 4
    ALGO_WINOGRAD_NONFUSED = 5


class BackwardFilterAlgorithm(IntEnum):
    ALGO_0 = 0
    ALGO_1 = 1
    ALGO_FFT = 2
    ALGO_3 = 3
    ALGO_WINOGRAD = 4
    ALGO_WINOGRAD_NONFUSED = 5
    ALGO_FFT_TILING = 6


class Status(IntEnum):
    BAD_PARAM = 2000
    INTERNAL_ERROR = 4000
    INTERNAL_ERROR_HOST_ALLOCATION_FAILED = 4003
    INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING = 3008
    NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE = 3009


PREFIXES: dict[type[IntEnum], str] = {
    DataType: "CUDNN_DATA_",
    ConvolutionMode: "CUDNN_",
    MathType: "CUDNN_",
    TensorFormat: "CUDNN_TENSOR_",
    ActivationMode: "CUDNN_ACTIVATION_",
    NanPropagation: "CUDNN_",
    ForwardAlgorithm: "CUDNN_CONVOLUTION_FWD_ALGO_",
    BackwardDataAlgorithm: "CUDNN_CONVOLUTION_BWD_DATA_",
    BackwardFilterAlgorithm: "CUDNN_CONVOLUTION_BWD_FILTER_",
    Status: "CUDNN_STATUS_",
}

DATA_TYPES = {
    DType.FLOAT32: DataType.FLOAT,
    DType.FLOAT64: DataType.DOUBLE,
    DType.FLOAT16: DataType.HALF,
    DType.INT8: DataType.INT8,
    DType.INT32: DataType.INT32,
    DType.BFLOAT16: DataType.BFLOAT16,
}

#: One letter for each parameter: a pointer or handle, an int or enum, size_t, int64_t, double.
_C_TYPES = {"p": c_void_p, "i": c_int, "z": c_size_t, "l": c_int64, "d": c_double}
SIGNATURES = {
    "cudnnCreate": "p",
    "cudnnSetStream": "pp",
    **{
        f"cudnn{verb}{kind}Descriptor": "p"
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Filter", "Convolution", "Activation")
    },
    "cudnnSetTensorNdDescriptor": "piipp",
    "cudnnSetFilterNdDescriptor": "piiip",
    "cudnnSetConvolutionNdDescriptor": "pipppii",
    "cudnnSetConvolutionGroupCount": "pi",
    "cudnnSetConvolutionMathType": "pi",
    "cudnnSetActivationDescriptor": "piid",
    **{f"cudnnGetConvolution{kind}Algorithm_v7": "pppppipp" for kind in ("Forward", "BackwardData", "BackwardFilter")},
    **{f"cudnnGetConvolution{kind}WorkspaceSize": "pppppip" for kind in ("Forward", "BackwardData", "BackwardFilter")},
    **{f"cudnnConvolution{kind}": "pppppppipzppp" for kind in ("Forward", "BackwardData", "BackwardFilter")},
    "cudnnConvolutionBiasActivationForward": "pppppppipzpppppppp",
    "cudnnBackendCreateDescriptor": "ip",
    "cudnnBackendDestroyDescriptor": "p",
    "cudnnBackendFinalize": "p",
    "cudnnBackendSetAttribute": "piilp",
    "cudnnBackendGetAttribute": "piilpp",
    "cudnnBackendExecute": "ppp",
}

# These say that the installation is broken, which must not pass for a problem that is not supported.
_BROKEN_INSTALLATION = (Status.NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING, Status.NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE)
_INT_MAX = 2**31 - 1


class AlgorithmPerformance(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t; the two backward structures are laid out alike."""

    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_size_t),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


class CudnnError(Exception):
    pass


def ints(values: Sequence[int]) -> Any:
    if any(abs(value) > _INT_MAX for value in values):
        raise Unsupported("a size or stride does not fit the legacy API's 32 bits")
    return (c_int * len(values))(*values)


def host_scalar(value: float, dtype: DType) -> Any:
    """A pointer to alpha or beta, which are doubles for float64 tensors and floats otherwise."""
    return ctypes.pointer((c_double if dtype is DType.FLOAT64 else c_float)(value))


class Cudnn:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.cudnnGetVersion.restype = c_size_t
        self._library.cudnnGetErrorString.restype = ctypes.c_char_p
        self._library.cudnnGetLastErrorString.argtypes = (ctypes.c_char_p, c_size_t)
        self._message = ctypes.create_string_buffer(512)
        self._functions: dict[str, Any] = {}
        self.declare(SIGNATURES)
        self.handle = c_void_p()

    def declare(self, signatures: Mapping[str, str]) -> None:
        for name, letters in signatures.items():
            self._functions[name] = function = getattr(self._library, name)
            function.argtypes = [_C_TYPES[letter] for letter in letters]

    def open(self, stream: int) -> None:
        self.call("cudnnCreate", byref(self.handle))
        self.call("cudnnSetStream", self.handle, stream)

    def version(self) -> int:
        return int(self._library.cudnnGetVersion())

    def call(self, name: str, *arguments: Any) -> None:
        """Raises Unsupported, OutOfMemory or CudnnError."""
        status = self._functions[name](*arguments)
        if not status:
            return
        self._library.cudnnGetLastErrorString(self._message, len(self._message))
        detail = " ".join(self._message.value.decode(errors="replace").split())[:200]
        message = f"{name}: {self._library.cudnnGetErrorString(status).decode()}" + (f" ({detail})" if detail else "")
        if status in (Status.INTERNAL_ERROR_HOST_ALLOCATION_FAILED, Status.INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED):
            raise OutOfMemory(message)
        # cuDNN refuses many legal problems as BAD_PARAM. Refusing what it has offered still fails.
        if Status.BAD_PARAM <= status < Status.INTERNAL_ERROR and status not in _BROKEN_INSTALLATION:
            raise Unsupported(message)
        raise CudnnError(message)

    def descriptor(self, resources: ExitStack, kind: str) -> c_void_p:
        """A legacy descriptor, such as `Tensor`, destroyed with `resources`."""
        descriptor = c_void_p()
        self.call(f"cudnnCreate{kind}Descriptor", byref(descriptor))
        resources.callback(self.call, f"cudnnDestroy{kind}Descriptor", descriptor)
        return descriptor

    def tensor(self, resources: ExitStack, dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> c_void_p:
        descriptor = self.descriptor(resources, "Tensor")
        self.call("cudnnSetTensorNdDescriptor", descriptor, DATA_TYPES[dtype], len(shape), ints(shape), ints(strides))
        return descriptor
