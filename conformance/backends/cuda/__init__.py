"""cuDNN, cuBLAS and the suite's own kernels on a real GPU.

`adapters` says how an operation is handed to them.
Importing this package loads no NVIDIA code; `create` does.
"""

from conformance.backends.protocol import Backend
from conformance.backends.registry import BackendSpec, signs_of_a_gpu
from conformance.errors import NoUsableDevice


def create(spec: BackendSpec) -> Backend:
    from conformance.backends.cuda import driver
    from conformance.backends.cuda.cudnn.library import Cudnn
    from conformance.backends.cuda.fitting import misfit
    from conformance.backends.cuda.libraries import Libraries

    try:
        libraries = Libraries(spec.library_folders, spec.device)  # before CuPy can load other copies
        if problem := libraries.provenance_problem():
            raise NoUsableDevice(problem)
        for capability in driver.capabilities()[spec.device : spec.device + 1]:
            if problem := misfit(capability, Cudnn(libraries.cudnn).version()):
                raise NoUsableDevice(problem)
        from conformance.backends.cuda.backend import CudaBackend
        from conformance.backends.cuda.device import Device

        return CudaBackend(Device(spec.device, libraries))
    except Exception as error:
        cause = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        signs = "; ".join(signs_of_a_gpu()) or "this machine shows no sign of an NVIDIA GPU"
        raise NoUsableDevice(f"{cause} ({signs}). `conformance doctor` says more") from error
