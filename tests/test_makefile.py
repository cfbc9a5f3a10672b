"""`make conformance` picks the extra from what the driver says. Here a script stands in for nvidia-smi."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import REPOSITORY

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is absent")


def planned_commands(tmp_path, *arguments):
    command = ["make", "--dry-run", "conformance", f"VENV={tmp_path / 'venv'}", *arguments]
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("script", "extra"),
    [
        ("echo '580.65.06, 9.0'", "cuda13"),
        ("echo '570.124.06, 9.0'", "cuda12"),
        ("echo '580.65.06, 12.0'; echo '580.65.06, 7.0'", "cuda12"),
        ("echo 'Failed to initialize NVML'; exit 9", "cuda12"),
    ],
)
def test_the_extra_follows_the_driver_and_the_oldest_gpu(tmp_path, script, extra):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert f"--editable '.[{extra}]'" in planned_commands(tmp_path)
    assert "--editable '.'" in planned_commands(tmp_path, "CUDA=none")


@pytest.mark.skipif(
    shutil.which("nvidia-smi") is not None or Path("/proc/driver/nvidia").exists(), reason="has a driver"
)
def test_no_driver_gets_no_extra(tmp_path):
    commands = planned_commands(tmp_path)
    assert "--editable '.'" in commands
    assert "bin/pytest conformance/" in commands
