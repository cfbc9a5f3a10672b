"""The `cuda` backend: hands each case to its operation's adapters."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from conformance.backends.cuda.cudnn import Cudnn
from conformance.backends.cuda.device import Deferred, Device
from conformance.backends.cuda.facts import describe_stack
from conformance.backends.cuda.libraries import Libraries
from conformance.backends.memory import OutOfMemory
from conformance.backends.protocol import Algorithm, Backend, Call, DeviceLost, Offer, Unsupported
from conformance.errors import NoUsableDevice
from conformance.ops.case import Case

# A library that cannot load a kernel says only that execution failed.
_TOO_LITTLE_MEMORY = 128 << 20


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self, index: int, libraries: Libraries) -> None:
        self._libraries = libraries
        self.device = Device(index, Cudnn(libraries.cudnn))
        self.memory = self.device.memory
        if problem := libraries.provenance_problem():
            raise NoUsableDevice(problem)

    def environment(self) -> dict[str, Any]:
        return describe_stack(self.device, self._libraries)

    def provenance_problem(self) -> str:
        return self._libraries.provenance_problem()

    def apis(self, case: Case) -> Sequence[str]:
        return [api for api in _adapters(case) if case.header.apis is None or api in case.header.apis]

    def offer(self, case: Case, api: str) -> Offer:
        with self._library_call():
            return _adapters(case)[api](self.device, case)

    def prepare(self, case: Case, algorithm: Algorithm) -> Algorithm:
        if not isinstance(algorithm.detail, Deferred):
            return algorithm
        with self._library_call():
            workspace, launch = algorithm.detail.plan()
        return replace(algorithm, workspace=workspace, detail=launch)

    def run(self, call: Call) -> None:
        with self._library_call():
            if call.for_timing:
                self.device.hold_back()
            call.algorithm.detail(call)
        self.device.synchronize()
        call.seconds = self.device.elapsed_seconds()

    def finish(self, case: Case) -> None:
        self.device.resources.close()

    @contextmanager
    def _library_call(self) -> Iterator[None]:
        """An error status may stand for a lost context, or for memory that another process took."""
        try:
            yield
        except (Unsupported, OutOfMemory, DeviceLost):
            raise
        except Exception as error:
            self.device.synchronize()
            if self.memory.available() < _TOO_LITTLE_MEMORY:
                raise OutOfMemory(f"the device is full, and then: {error}") from error
            raise


def _adapters(case: Case) -> Mapping[str, Callable[[Device, Any], Offer]]:
    adapters: Mapping[str, Callable[[Device, Any], Offer]] = importlib.import_module(f"{__package__}.{case.op}").APIS
    return adapters
