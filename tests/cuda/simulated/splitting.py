"""A cuBLASLt with one further algorithm id, which can split its sums as Hopper's kernels do."""

import ctypes

from nvmath.bindings import cublasLt

from tests.cuda.simulated import SimulatedBackend

CAPABILITIES = {
    "STAGES_IDS": cublasLt.MatmulStages.STAGES_64xAUTO,
    "SPLITK_SUPPORT": 1,
    "REDUCTION_SCHEME_MASK": 2,
    "POINTER_MODE_MASK": 1,
}


def _initialize(*arguments):
    *_, identifier, algo = arguments
    ctypes.c_int.from_address(algo).value = identifier


def _capability(algo, attribute, address, size, written):
    value = CAPABILITIES.get(attribute.name, 0)
    ctypes.c_size_t.from_address(written).value = 4 if value else 0
    ctypes.memmove(address, int(value).to_bytes(8, "little"), size)


class SplittingBackend(SimulatedBackend):
    """An algorithm's structure holds its attributes in order, in four bytes each."""

    def __init__(self):
        super().__init__()
        cublasLt.matmul_algo_get_ids = lambda *_: [66]
        cublasLt.matmul_algo_init, cublasLt.matmul_algo_cap_get_attribute = _initialize, _capability
        cublasLt.matmul_algo_config_set_attribute = lambda algo, at, to, size: ctypes.memmove(algo + 4 * at, to, size)
        cublasLt.matmul_algo_config_get_attribute = lambda algo, at, to, size, _: ctypes.memmove(
            to, algo + 4 * at, size
        )
        cublasLt.matmul_algo_check = lambda *_: None
