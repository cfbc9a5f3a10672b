"""CPU backends with faults to hunt. None of them says anything about a GPU."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from conformance.backends.cpu import CpuBackend
from conformance.backends.protocol import Offer


class Faulty(CpuBackend):
    """One sound engine, and one that `spoils` the cases it `hits`. Its configuration changes with the size."""

    name = "faulty"

    def __init__(self, hits, spoils, gpu=False):
        self._hits, self._spoils, self._gpu = hits, spoils, gpu

    def environment(self):
        return {"gpu": {"name": "pretend", "architecture": "none"}} if self._gpu else {}

    def offer(self, case, api):
        plain = super().offer(case, api).algorithms[0]
        self._case = case
        tile = case.outputs[0].size.bit_length()
        return Offer([plain, replace(plain, name=f"faulty/7/tile={tile}", family="faulty/7", default=False)])

    def run(self, call):
        hit = call.algorithm.family == "faulty/7" and self._hits(self._case, call)
        super().run(replace(call, algorithm=super().offer(self._case, "cpu").algorithms[0]))
        if hit:
            self._spoils(call)


def _add_one(call):
    result = call.buffers[call.case.outputs[0].name].view()
    result[(0,) * result.ndim] += 1


def _hang(call):
    with Path(os.environ["HANGS"]).open("a") as hangs:
        hangs.write("hang\n")
    time.sleep(600)


def asymmetric():
    return Faulty(lambda case, call: case.op == "conv" and case.has_asymmetric_padding, _add_one)


def split_k():
    """Wrong only if the whole blocks of 64 divide into 9 splits and 8 terms are left over."""
    return Faulty(lambda case, call: case.k > 600 and case.k % 576 == 8 and case.workspace > 0, _add_one)


def dislikes_seven():
    return Faulty(lambda case, call: (call.buffers["a"].load() == 7).any(), _add_one)


def wide_axis():
    return Faulty(lambda case, call: max(case.inputs[0].shape, default=0) >= 5, _add_one)


def crashing():
    return Faulty(lambda case, call: case.a.ld >= 4096, lambda call: os.kill(os.getpid(), signal.SIGSEGV))


class Splitting(Faulty):
    """Like cuBLASLt, it offers more splits than terms only to a vector that names them."""

    def offer(self, case, api):
        plain, faulty = super().offer(case, api).algorithms
        name = "faulty/7/split=9"
        return Offer([plain, replace(faulty, name=name)] if case.k >= 9 or name in case.header.algorithms else [plain])


def crashing_split():
    return Splitting(lambda case, call: True, lambda call: os.kill(os.getpid(), signal.SIGSEGV))


class WrongThenSlow(Faulty):
    def run(self, call):
        if Path(os.environ["HANGS"]).exists() and call.algorithm.family != "faulty/7":
            _hang(call)
        super().run(call)
        if call.algorithm.family == "faulty/7":
            Path(os.environ["HANGS"]).touch()


def wrong_then_slow():
    """Wrong on the first data set, and stuck on the second."""
    return WrongThenSlow(lambda case, call: True, _add_one)


def hanging_gpu():
    return Faulty(lambda case, call: True, _hang, gpu=True)


class Lookalike(CpuBackend):
    """Offers the CPU's results under the cuda backend's names, so that there are reports to write up."""

    NAMES = {  # noqa: RUF012
        "cudnn_legacy": ["cudnn_legacy/{kind}/fft/fma"],
        "cudnn_graph": ["cudnn_graph/{kind}/20/k2=1,k14=3", "cudnn_graph/{kind}/3/plain/padded/multiplied"],
        "cublas": ["cublas/gemm_ex/default", "cublas/gemm_ex/pedantic"],
        "cublaslt": ["cublaslt/66/tile=64x8/stages=64xAUTO/split=9/reduction=compute/cluster=2x1x1"],
    }

    def environment(self):
        folder = Path(os.environ.get("VENDOR_LIBRARIES", "/opt/it's here"))
        files = {"cudnn": "cudnn/lib/libcudnn.so.9", "cublas": "cu13/lib/libcublas.so.13"}
        files["cublaslt"] = "cu13/lib/libcublasLt.so.13"
        return {"libraries": {name: {"version": "1", "path": str(folder / file)} for name, file in files.items()}}

    def apis(self, case):
        return [api for api in case.header.apis or self.NAMES if api.startswith("cudnn") == (case.op == "conv")]

    def offer(self, case, api):
        plain, kind = super().offer(case, api).algorithms[0], getattr(case, "kind", "")
        names = [name.format(kind=kind) for name in self.NAMES[api]]
        return Offer([replace(plain, name=name, family=name.split("/tile")[0]) for name in names])

    def run(self, call):
        super().run(call)
        if call.algorithm.family == "cublaslt/66" and call.case.k == 72:
            _add_one(call)


class AlwaysWrong(Lookalike):
    def run(self, call):
        CpuBackend.run(self, call)
        _add_one(call)
