import shutil
import subprocess

import pytest

from tests.support import conformance


def test_a_machine_with_no_gpu_is_ready_and_says_that_it_tests_none():
    outcome = conformance("doctor", "--backend", "cpu")
    assert outcome.returncode == 0, outcome.stderr
    assert "a small conv: pass" in outcome.stdout
    assert "no GPU was tested" in outcome.stdout.splitlines()[-1]


def test_a_version_that_is_not_there_is_no_usable_stack():
    outcome = conformance("doctor", "--backend", "cpu", "--require-version", "cudnn=9")
    assert outcome.returncode == 3
    assert "cudnn is absent, not 9" in outcome.stderr


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler to make a broken driver")
@pytest.mark.parametrize(
    ("version", "initialise", "explanation"),
    [
        (11080, "return 0;", "driver: it supports CUDA 11"),
        (13000, "return 100;", "devices: CUDA error 100\nto fix it: CUDA_VISIBLE_DEVICES is '7'"),
        (13000, "__builtin_trap();", "devices: the process that tried it exited"),
    ],
)
def test_the_first_broken_part_is_named(tmp_path, version, initialise, explanation):
    source = f"""
        int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}
        int cuInit(int flags) {{ {initialise} }}
        int cuGetErrorName(int status, char** name) {{ return 1; }}
    """
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    outcome = conformance("doctor", "--backend", "cuda", LD_LIBRARY_PATH=str(tmp_path), CUDA_VISIBLE_DEVICES="7")
    assert outcome.returncode == 3
    assert explanation in outcome.stderr
    assert "Traceback" not in outcome.stderr
