"""JAX as the system under test, on a GPU if it sees one.

Each operation has a module here, named as the operation, with `algorithms(case, on_gpu)` and
`compute(call)`, which gives an array for each output. A case is one XLA program; scalars are its
arguments, so that cases which differ only in them, or in strides, share a compilation.
"""

import os

from conformance.backends.frameworks.stack import require_installed
from conformance.backends.protocol import Backend
from conformance.backends.registry import BackendSpec

# Workers share the GPU, so timing kernels against each other would be slow, and would choose at random.
_XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false --xla_gpu_enable_command_buffer="


def create(spec: BackendSpec) -> Backend:
    require_installed("jax")
    # XLA reads these once, as it loads. The user's own flags come last, and so win.
    os.environ["XLA_FLAGS"] = f"{_XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}".strip()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("PJRT_NPROC", "4")  # or each worker starts a thread for every core
    from conformance.backends.jax.backend import JaxBackend

    return JaxBackend(spec)
