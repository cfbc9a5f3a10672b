"""Starting a framework on the right device, and describing what it loaded."""

import ctypes
import importlib
import importlib.util
import os
import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.backends.protocol import Unsupported
from conformance.backends.registry import BackendSpec, signs_of_a_gpu
from conformance.errors import NoUsableDevice
from conformance.ops.case import Case


def require_installed(framework: str) -> None:
    if importlib.util.find_spec(framework) is None:
        raise NoUsableDevice(
            f"{framework} is not installed; install it with: pip install 'gpu-math-conformance[{framework}]'"
        )


def gpus_are_hidden() -> bool:
    """The user's way to ask for the CPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")


def runs_on_gpu(spec: BackendSpec, count: int, problem: str) -> bool:
    """`count` GPUs are usable; `problem` is why a CUDA build that was meant to find one found none."""
    if problem and (signs := signs_of_a_gpu()):
        raise NoUsableDevice(
            f"{signs[0]}, but this CUDA build of {spec.name} cannot use a GPU: {problem}."
            " To test on the CPU, set CUDA_VISIBLE_DEVICES= (empty)"
        )
    if spec.device >= max(count, 1):
        raise NoUsableDevice(f"--device {spec.device}: {spec.name} sees {count} GPU(s)")
    return count > 0


def adapter(package: str, case: Case) -> ModuleType:
    name = f"{package}.{case.op}"
    if importlib.util.find_spec(name) is None:
        raise Unsupported(f"this backend has no {case.op}")
    return importlib.import_module(name)


def gpu_environment(name: str, capability: str, count: int, libraries: dict[str, Any]) -> dict[str, Any]:
    """`capability` is as in `9.0`."""
    environment: dict[str, Any] = {
        "gpu": {"name": name, "architecture": f"sm_{capability.replace('.', '')}", "count": count},
        "libraries": libraries | loaded_libraries(),
    }
    with suppress(OSError):
        if driver := re.search(r"\s(\d+\.\d+(?:\.\d+)?)\s", Path("/proc/driver/nvidia/version").read_text()):
            environment["driver"] = driver[1]
    return environment


def loaded_libraries() -> dict[str, dict[str, str]]:
    """Asks the copies in this process, which need not be those that the framework was built with."""
    mapped = Path("/proc/self/maps").read_text()
    libraries = {}
    for name in ("cudnn", "cublas"):
        if found := re.search(rf"\s(/.*/lib{name}\.so[.\d]*)$", mapped, re.MULTILINE):
            get_property, parts = (
                getattr(ctypes.CDLL(found[1]), f"{name}GetProperty"),
                [ctypes.c_int() for _ in range(3)],
            )
            if not any(get_property(kind, ctypes.byref(part)) for kind, part in enumerate(parts)):
                libraries[name] = {"version": ".".join(str(part.value) for part in parts), "path": found[1]}
    return libraries
