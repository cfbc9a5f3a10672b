"""Checks a second on a GPU, against a plain PyTorch loop, and where the suite's time goes.

ResNet-50's layers at batch 4, in three kinds and three types. Run it with the GPU and the cores idle.
"""

import cProfile
import itertools
import math
import pstats
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from networks import KINDS, resnet50

from conformance.backends.registry import BackendSpec, create
from conformance.corpus.loading import cases_of
from conformance.corpus.writing import file_text
from conformance.results.folder import read_report

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.local import run_locally

LAYERS = resnet50()
TYPES = ["float16", "bfloat16", "float32"]
BATCH = 4
TARGET = 50

# A function's share, with what it calls. Copies wait for the device, so they are counted apart from the library.
STAGES = {
    "library: planning": ("checks.py", "_plan"),
    "library: calls": ("backend.py", "run"),
    "data and oracle": ("datasets.py", "build"),
    "filling buffers": ("harness.py", "prepare"),
    "comparing on the GPU": ("comparer.py", "unchanged"),
    "reading back, guards": ("buffers.py", "_collect"),
    "digests": ("datasets.py", "digest_of"),
    "judging": ("datasets.py", "compare"),
}


def vectors():
    for channels, features, extent, taps, stride, _ in LAYERS:
        yield {
            "id": f"resnet50/{channels}-{extent}-{features}-{taps}-{stride}",
            "op": "conv",
            "input": {"shape": [BATCH, channels, extent, extent], "layout": "NHWC"},
            "filter": {"shape": [features, channels, taps, taps], "layout": "OHWI"},
            "output": {"layout": "NHWC"},
            "window": {"stride": [stride] * 2, "padding": [[taps // 2] * 2] * 2},
            "runtime_compiled": False,
            "sweep": {"kind": list(KINDS), "dtype": TYPES},
        }


def pytorch_check(layer, kind, dtype):
    channels, features, extent, taps, stride, _ = layer
    out = (extent + 2 * (taps // 2) - taps) // stride + 1
    x, w, dy = (BATCH, channels, extent, extent), (features, channels, taps, taps), (BATCH, features, out, out)
    window = {"stride": stride, "padding": taps // 2}
    shapes, function = {
        "forward": ((x, w), lambda a, b: torch.nn.functional.conv2d(a, b, **window)),
        "backward_input": ((w, dy), lambda a, b: torch.nn.grad.conv2d_input(x, a, b, **window)),
        "backward_filter": ((x, dy), lambda a, b: torch.nn.grad.conv2d_weight(a, w, b, **window)),
    }[kind]
    operands = [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
    got = function(*(operand.cuda() for operand in operands)).cpu()
    expected = function(*(operand.double() for operand in operands))
    # Loose, so that the baseline never pays for composing a failure message.
    torch.testing.assert_close(got.double(), expected, rtol=0.1, atol=0.1 * float(expected.abs().max()))


def pytorch_rate():
    problems = list(itertools.product(LAYERS, KINDS, TYPES))
    for _ in range(2):  # the first pass is the warm-up
        started = time.perf_counter()
        for problem in problems:
            pytorch_check(*problem)
    return len(problems) / (time.perf_counter() - started)


def suite_rate(folder):
    """Cold: from starting the command to its finished report."""
    (folder / "resnet50.json").write_text(file_text(vectors()))
    flags = ["--backend", "cuda", "--vectors", folder / "resnet50.json", "--report-dir", folder / "report"]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "conformance", "run", *flags], stdout=subprocess.DEVNULL, check=False)
    seconds, report = time.perf_counter() - started, read_report(folder / "report")
    checks = sum(check.is_evidence for result in report.results for check in result.checks)
    print(
        f"{report.environment['gpu']['name']}: {report.verdict}, {checks} checks that are not vacuous, {seconds:.1f} s"
    )
    print(f"the kernels alone need about {sum(map(kernel_seconds, report.results)):.1f} s of the GPU")
    return checks / seconds


def kernel_seconds(result):
    """Each run at its algorithm's least time, which has the least waiting for other workers in it."""
    least = {}
    for check in result.checks:
        least[check.algorithm] = min(least.get(check.algorithm, math.inf), check.seconds or 0)
    return sum(
        least[one.algorithm] * (1 + bool(one.deterministic and one.evidence != "exact")) for one in result.checks
    )


def where_the_time_goes():
    backend, cases = create(BackendSpec("cuda")), cases_of(vectors())[::35]
    profile = cProfile.Profile()
    results = profile.runcall(lambda: list(run_locally(backend, cases)))
    statistics = pstats.Stats(profile)
    spent = {(Path(file).name, name): row[3] for (file, _, name), row in statistics.stats.items()}
    print(f"one worker, {len(cases)} of the cases, {statistics.total_tt:.1f} s:")
    for stage, function in STAGES.items():
        print(f"  {stage:24}{spent[function] / statistics.total_tt:6.1%}")
    on_device = sum(check.seconds or 0 for result in results for check in result.checks)
    print(f"  {'(first runs on the GPU)':24}{on_device / statistics.total_tt:6.1%}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        suite = suite_rate(Path(folder))
    baseline = pytorch_rate()
    verdict = "met" if suite >= TARGET * baseline else "missed"
    print(
        f"suite {suite:.0f} checks/s, PyTorch loop {baseline:.1f}: {suite / baseline:.1f} times; {TARGET} is {verdict}"
    )
    where_the_time_goes()


if __name__ == "__main__":
    main()
