"""Asks the driver itself, which needs no package."""

import ctypes
import uuid
from typing import Any

# From CUdevice_attribute.
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def _ask(function: str, *arguments: Any) -> None:
    """Raises OSError if there is no driver, and RuntimeError with the name of its status."""
    driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p()
    if status := getattr(driver, function)(*arguments):
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError((name.value or b"CUDA error %d" % status).decode())


def _number(function: str, *arguments: Any) -> int:
    _ask(function, ctypes.byref(answer := ctypes.c_int()), *arguments)
    return answer.value


def cuda_version() -> tuple[int, int]:
    """The newest that the driver supports."""
    version = _number("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def capabilities() -> list[int]:
    """Of each visible GPU: 90 for compute capability 9.0."""
    _ask("cuInit", 0)
    devices = [_number("cuDeviceGet", index) for index in range(_number("cuDeviceGetCount"))]
    return [
        10 * _number("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        + _number("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        for device in devices
    ]


def make_current(index: int) -> None:
    """Opens that GPU's primary context, which every CUDA runtime in the process then uses on this thread."""
    _ask("cuInit", 0)
    _ask("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), _number("cuDeviceGet", index))
    _ask("cuCtxSetCurrent", context)


def identity(index: int, card: str | None, is_slice: bool) -> dict[str, str | None]:
    """`card` is the UUID that NVML gives for the bus address, which all the MIG slices of a card share."""
    if card and not is_slice:
        return {"uuid": card}
    try:
        _ask("cuDeviceGetUuid_v2", raw := ctypes.create_string_buffer(16), _number("cuDeviceGet", index))
        own = f"{'MIG' if is_slice else 'GPU'}-{uuid.UUID(bytes=raw.raw)}"
    except (OSError, RuntimeError):
        own = None
    return {"uuid": own, "parent_uuid": card} if is_slice else {"uuid": own}
