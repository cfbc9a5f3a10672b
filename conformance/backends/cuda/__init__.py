"""cuDNN, cuBLAS and the suite's own kernels on a real GPU.

Each operation has a module here, named as the operation, with `APIS`: a dict from an API's name to
a function `(device, case) -> Offer`. Each algorithm's `detail` is a `Launch` or a `Deferred`.
Importing this package loads no NVIDIA code; `create` does.
"""

from conformance.backends.protocol import Backend
from conformance.backends.registry import BackendSpec, signs_of_a_gpu
from conformance.errors import NoUsableDevice


def create(spec: BackendSpec) -> Backend:
    from conformance.backends.cuda.libraries import Libraries

    try:
        libraries = Libraries(spec.library_folders)  # before CuPy can load other copies
        from conformance.backends.cuda.backend import CudaBackend

        return CudaBackend(spec.device, libraries)
    except Exception as error:
        cause = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        signs = "; ".join(signs_of_a_gpu()) or "this machine shows no sign of an NVIDIA GPU"
        raise NoUsableDevice(f"{cause} ({signs}). `conformance doctor` says more") from error
