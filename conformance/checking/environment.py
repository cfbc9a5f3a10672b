"""The facts about the host that a report records."""

import os
import platform
from typing import Any

import numpy as np

from conformance import __version__

_NUMERIC_PREFIXES = ("CUBLAS", "CUDNN_", "NVIDIA_TF32", "TORCH_ALLOW_TF32", "TORCH_CUDNN", "XLA_FLAGS", "JAX_DEFAULT")
_NUMERIC_NAMES = ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT")


def describe_host() -> dict[str, Any]:
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name in _NUMERIC_NAMES or (name.startswith(_NUMERIC_PREFIXES) and "_LOG" not in name)
    }
    return {
        "suite": __version__,
        "host": platform.node(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "gpu": None,
        "variables": variables,
    }
