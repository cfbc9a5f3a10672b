import json
from types import SimpleNamespace

import pytest

from tests.support import REPOSITORY, conformance

VECTOR = {"id": "gemm/tail", "op": "gemm", "m": 20, "n": 24}
SWEEP = {"k": [8, 16, 24, 32], "dtype": ["float16", "float32"]}


@pytest.fixture(scope="package")
def runs(tmp_path_factory):
    """Real runs of the plug-in backend: `good`, `bad` (one engine drops a term), and `run` for more."""
    root = tmp_path_factory.mktemp("runs")
    vectors = root / "vectors.json"
    vectors.write_text(json.dumps({"version": 1, "vectors": [VECTOR | {"sweep": SWEEP}]}))

    def run(name, *flags, **variables):
        options = ["--backend", "tests.reporting.flawed:Flawed", "--vectors", vectors, "--workers", 1]
        done = conformance("run", *options, "--report-dir", root / name, *flags, cwd=REPOSITORY, **variables)
        document = json.loads((root / name / "report.json").read_text())
        return SimpleNamespace(status=done.returncode, out=done.stdout, folder=root / name, document=document)

    return SimpleNamespace(run=run, good=run("good"), bad=run("bad", DROP_TERM="1"))
