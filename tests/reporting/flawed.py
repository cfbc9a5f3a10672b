"""A plug-in backend with two GEMM engines, one of which can be made to drop the last term of long sums."""

import os
from dataclasses import replace

from conformance.backends.cpu import CpuBackend
from conformance.backends.protocol import Offer


class Flawed(CpuBackend):
    name = "flawed"

    def offer(self, case, api):
        direct = super().offer(case, api).algorithms[0]
        tiled = [replace(direct, name=f"flawed/66/tile={n}", family="flawed/66", default=False) for n in (8, 16)]
        return Offer([replace(direct, name="flawed/plain"), *tiled], existing=["flawed/66", "flawed/plain", "flawed/9"])

    def run(self, call):
        super().run(call)
        if os.environ.get("DROP_TERM") and call.algorithm.family == "flawed/66" and call.case.k >= 24:
            a, b = (call.buffers[name].load().astype(float) for name in "ab")
            call.buffers["d"].store(a[..., :-1] @ b[..., :-1, :])
