"""Runs a vector of a benchmark's own through `conformance run`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from conformance.corpus.writing import file_text
from conformance.results.folder import read_report


def run_vector(vector, flags):
    """The verdict and the results, on the GPU unless the flags name another backend."""
    with tempfile.TemporaryDirectory() as name:
        vectors, folder = Path(name, "vectors.json"), Path(name, "report")
        vectors.write_text(file_text([vector]))
        flags = ["--backend", "cuda", "--vectors", vectors, "--report-dir", folder, *flags]
        subprocess.run([sys.executable, "-m", "conformance", "run", *flags], stdout=subprocess.DEVNULL, check=False)
        report = read_report(folder)
        return report.verdict, list(report.results)
