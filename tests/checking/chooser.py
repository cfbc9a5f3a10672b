"""A CPU backend with a heuristic, for surveys. $FAULT names what goes wrong, and $SHIFT changes its choices."""

import os
import signal

from conformance.backends.cpu import CpuBackend
from conformance.backends.memory import OutOfMemory
from conformance.backends.protocol import Algorithm, Heuristics, Ranked, Unsupported
from conformance.numerics.arithmetic import Arithmetic
from conformance.numerics.dtypes import FLOAT32

FAULT, SHIFT = os.environ.get("FAULT", ""), int(os.environ.get("SHIFT", "0"))


def name_of(tile):
    return f"cublaslt/66/tile={tile}x8/stages=64xAUTO"


def tile_of(name):
    return int(name.split("tile=")[1].partition("x")[0])


class Chooser(CpuBackend, Heuristics):
    """Tile 8 needs a long sum, tile 16 launches another kernel for under 20 rows, and beta has kernels of its own."""

    def apis(self, case):
        return ["cublaslt"]

    def ranking(self, case, api):
        tile = 1 << (case.m.bit_length() - 1) if case.k >= 16 or case.m // 8 != 1 else 4
        if FAULT == "rare with beta" and tile == 32 and case.beta.value and case.m != 38:
            tile = 16
        yield Ranked(name_of(tile + SHIFT * (tile == 32)), str(tile))

    def pinned(self, case, api, name):
        if "tile=" not in name or (tile_of(name) == 8 and case.k < 16):
            raise Unsupported("not for this case")
        if f"unplanned {tile_of(name)}" == FAULT:
            raise RuntimeError("no plan")
        if f"crash-in-planning {tile_of(name)}" == FAULT:
            os.kill(os.getpid(), signal.SIGSEGV)
        return Algorithm(name, Arithmetic(FLOAT32), family="cublaslt/66")

    def kernels_of(self, case, algorithm):
        tile = tile_of(algorithm.name)
        return (f"gemm_{tile}" + "_narrow" * (tile == 16 and case.m < 16) + "_beta" * bool(case.beta.value),)

    def run(self, call):
        (kernel,) = self.kernels_of(call.case, call.algorithm)
        if f"crash {kernel}" == FAULT:
            os.kill(os.getpid(), signal.SIGSEGV)
        if f"memory {kernel}" == FAULT:
            raise OutOfMemory("too little")
        call.kernels.append(kernel)
        super().run(call)
        if f"wrong {kernel}" == FAULT:
            call.buffers["d"].view()[0, 0, 0] += 1
