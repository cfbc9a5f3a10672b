"""PyTorch as the system under test, on a GPU if it sees one.

Each operation has a module here, named as the operation, with `algorithms(case, device)` and
`compute(call, device)`, which gives a tensor for each output.
"""

from conformance.backends.frameworks.stack import require_installed
from conformance.backends.protocol import Backend
from conformance.backends.registry import BackendSpec


def create(spec: BackendSpec) -> Backend:
    require_installed("torch")
    from conformance.backends.torch.backend import TorchBackend

    return TorchBackend(spec)
