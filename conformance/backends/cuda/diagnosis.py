"""Goes through the CUDA stack from the bottom up, to find the first part that is broken.

`conformance doctor` runs this module as a process of its own, since a broken library may crash it.
It prints one JSON line before each step and one after.
"""

import ctypes
import importlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path

from conformance.backends.cuda import driver
from conformance.backends.cuda.cudnn.frontend.loading import PACKAGE, UnusableFrontend, load_frontend
from conformance.backends.cuda.cudnn.library import Cudnn
from conformance.backends.cuda.fitting import fitting, how_to_install, misfit
from conformance.backends.cuda.libraries import Libraries, locate

_PACKAGES = {
    "cupy": "CuPy",
    "nvmath.bindings.cublasLt": "nvmath-python",
    "cuda.pathfinder": "cuda-pathfinder",
    "pynvml": "nvidia-ml-py",
}


class Diagnosis:
    def __init__(self, places: Mapping[str, str], device: int) -> None:
        self._places, self._device = places, device
        self._cuda = (0, 0)
        #: That of the GPU to test, once it is known.
        self._capability: list[int] = []
        #: The main files of cuDNN and cuBLAS, once they are loaded.
        self.files: list[Path] = []

    def steps(self) -> list[tuple[str, Callable[[], str], Callable[[], str]]]:
        """Each step's name, its test, and what to do if that raises."""
        return [
            ("driver", self._driver, self._advice_on_the_driver),
            ("devices", self._devices, self._advice_on_devices),
            ("packages", self._packages, self._advice_to_install),
            ("libraries", self._libraries, self._advice_on_libraries),
            ("compiler", self._compiler, self._advice_to_install),
            ("frontend", self._frontend, self._advice_to_install),
        ]

    def _driver(self) -> str:
        major, minor = self._cuda = driver.cuda_version()
        if major < 12:
            raise RuntimeError(f"it supports CUDA {major}, and 12 or later is needed")
        return f"supports CUDA {major}.{minor}"

    def _advice_on_the_driver(self) -> str:
        if any(self._cuda):
            return "install driver 525 or later"
        return "install the NVIDIA driver; in a container, start it with --gpus all"

    def _devices(self) -> str:
        capabilities = driver.capabilities()
        self._capability = capabilities[self._device : self._device + 1]
        fitting(self._cuda, self._capability)
        return f"{len(capabilities)} visible: {', '.join(f'sm_{one}' for one in capabilities)}"

    def _advice_on_devices(self) -> str:
        if self._capability:
            return "no libraries fit this GPU; choose another with --device"
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return f"CUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r}; unset it or name a GPU that exists"
        return "see whether nvidia-smi works; after a driver update, the machine needs a restart"

    def _packages(self) -> str:
        builds = sorted(set(metadata.packages_distributions().get("cupy", ())))
        if len(builds) > 1:
            raise RuntimeError(f"{' and '.join(builds)} overwrite each other; uninstall both")
        if any(build.endswith("13x") for build in builds) and fitting(self._cuda, self._capability)[0] != "cuda13":
            raise RuntimeError(f"{builds[0]} needs a CUDA 13 driver and compute capability 7.5; uninstall it")
        for module, package in _PACKAGES.items():
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise RuntimeError(f"{package} cannot be imported: {error}") from None
        return ", ".join(f"{build} {metadata.version(build)}" for build in builds)

    def _libraries(self) -> str:
        libraries = Libraries(self._places, self._device)
        self.files = [libraries.cudnn, libraries.cublas]
        if problem := libraries.provenance_problem():
            raise RuntimeError(problem)
        for capability in self._capability:
            if problem := misfit(capability, Cudnn(libraries.cudnn).version()):
                raise RuntimeError(problem)
        return f"{libraries.cudnn}, {libraries.cublas}"

    def _compiler(self) -> str:
        path, major, minor = locate("nvrtc"), ctypes.c_int(), ctypes.c_int()
        ctypes.CDLL(str(path)).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        found = f"NVRTC {major.value}.{minor.value} at {path}"
        if (major.value, minor.value) > self._cuda:
            return (
                f"{found}, which is newer than the driver; if `ptx` algorithms fail, then {self._advice_to_install()}"
            )
        return found

    def _frontend(self) -> str:
        """Only some operations need it, so the others are not held up by its absence."""
        try:
            frontend = load_frontend(self.files[0], Cudnn(self.files[0]).version())
        except UnusableFrontend as error:
            return f"not usable, so every case that needs it will fail: {error}"
        return f"{PACKAGE} {frontend.__version__}, on cuDNN {frontend.backend_version()}"

    def _advice_to_install(self) -> str:
        return how_to_install(self._cuda, self._capability)

    def _advice_on_libraries(self) -> str:
        if self._places:
            return "name one whole install of each library that fits this GPU, and keep others out of LD_PRELOAD"
        return self._advice_to_install()


def main() -> None:
    diagnosis = Diagnosis(*json.loads(sys.argv[1]))
    for name, test, advice in diagnosis.steps():
        print(json.dumps({"step": name}), flush=True)
        try:
            print(json.dumps({"step": name, "found": test(), "files": diagnosis.files}, default=str), flush=True)
        except Exception as error:
            cause = " ".join(str(error).split())[:400] or repr(error)
            print(json.dumps({"step": name, "problem": cause, "advice": advice()}), flush=True)
            return


if __name__ == "__main__":
    main()
