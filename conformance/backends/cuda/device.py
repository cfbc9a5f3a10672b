"""The GPU as the adapters use it: one stream, its memory, the library handles, and a timer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import cupy
import numpy as np
from cupy.cuda import runtime
from nvmath.bindings import cublas, cublasLt

from conformance.backends.cuda.cudnn import Cudnn
from conformance.backends.memory import Block, Memory, OutOfMemory
from conformance.backends.protocol import Call, DeviceLost
from conformance.numerics.dtypes import Array

#: Puts one algorithm's work on the device's stream, the library call itself inside `Device.timed`.
Launch: TypeAlias = Callable[[Call], None]

_LARGEST_PINNED = 64 << 20
_CUDA_ERROR_MEMORY_ALLOCATION = 2
_HOLD_CYCLES = 2_000_000  # about a millisecond
_WAIT = """extern "C" __global__ void wait(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


@dataclass(frozen=True)
class Deferred:
    """Planning that is put off until the algorithm is selected. It gives the workspace size and the launch."""

    plan: Callable[[], tuple[int, Launch]]


@contextmanager
def cuda_errors() -> Iterator[None]:
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise OutOfMemory(str(error)) from None
    except runtime.CUDARuntimeError as error:
        raise (OutOfMemory if error.status == _CUDA_ERROR_MEMORY_ALLOCATION else DeviceLost)(str(error)) from None


class DeviceBlock(Block):
    def __init__(self, size: int, stream: int) -> None:
        self._allocation, self._stream = cupy.cuda.alloc(max(size, 1)), stream
        self.address, self.size = self._allocation.ptr, size

    def write(self, offset: int, source: Array) -> None:
        with cuda_errors():
            kind = runtime.memcpyHostToDevice
            runtime.memcpyAsync(self.address + offset, source.ctypes.data, source.nbytes, kind, self._stream)

    def read(self, offset: int, destination: Array) -> None:
        with cuda_errors():
            kind = runtime.memcpyDeviceToHost
            runtime.memcpyAsync(destination.ctypes.data, self.address + offset, destination.nbytes, kind, self._stream)
            runtime.streamSynchronize(self._stream)

    def fill(self, offset: int, size: int, byte: int) -> None:
        with cuda_errors():
            runtime.memsetAsync(self.address + offset, byte, size, self._stream)


class DeviceMemory(Memory):
    def __init__(self, stream: int) -> None:
        self._stream = stream

    def allocate(self, size: int) -> Block:
        with cuda_errors():
            return DeviceBlock(size, self._stream)

    def available(self) -> int:
        return int(runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def staging(self, size: int) -> Array:
        if size > _LARGEST_PINNED:
            return super().staging(size)
        with cuda_errors():
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(size, 1)), np.uint8, size)

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


class Device:
    def __init__(self, index: int, cudnn: Cudnn) -> None:
        count = runtime.getDeviceCount()
        if index >= count:
            raise ValueError(f"--device {index}: CUDA sees {count} GPU(s)")
        self.index = index
        cupy.cuda.Device(index).use()
        #: Also CuPy's current stream, so that kernels launched through CuPy land on it.
        self.stream: Any = cupy.cuda.Stream(non_blocking=True)
        self.stream.use()
        self.properties: dict[str, Any] = runtime.getDeviceProperties(index)
        self.memory = DeviceMemory(self.stream.ptr)
        self.cudnn = cudnn
        cudnn.open(self.stream.ptr)
        self.cublas: int = cublas.create()
        cublas.set_stream(self.cublas, self.stream.ptr)
        self.cublaslt: int = cublasLt.create()
        #: Descriptors and plans of the current case; closed when it ends.
        self.resources = ExitStack()
        self._events = cupy.cuda.Event(), cupy.cuda.Event()
        self._wait = cupy.RawKernel(_WAIT, "wait")

    @property
    def architecture(self) -> str:
        return f"sm_{self.properties['major']}{self.properties['minor']}"

    @contextmanager
    def timed(self) -> Iterator[None]:
        self._events[0].record(self.stream)
        yield
        self._events[1].record(self.stream)

    def hold_back(self) -> None:
        """Keeps the GPU busy while the host makes the next call, so that `timed` sees no launch latency."""
        self._wait((1,), (1,), (np.int64(_HOLD_CYCLES),))

    def elapsed_seconds(self) -> float:
        return float(cupy.cuda.get_elapsed_time(*self._events)) / 1000

    def synchronize(self) -> None:
        """Raises DeviceLost after a sticky error."""
        with cuda_errors():
            runtime.streamSynchronize(self.stream.ptr)
