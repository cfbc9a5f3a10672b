"""Which files are loaded, and which are refused. Empty libraries that are built here stand in for NVIDIA's."""

import ctypes
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from conformance.backends.cuda import driver
from conformance.backends.cuda.cudnn.library import SIGNATURES
from conformance.backends.cuda.installs import _loaded_by
from tests.reporting.records import command

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler to make libraries")

DRIVER = """
    #include <stdlib.h>
    #include <string.h>
    int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
    int cuInit(int flags) { return 0; }
    int cuDeviceGetCount(int* count) { *count = 2; return 0; }
    int cuDeviceGet(int* device, int index) { *device = index; return 0; }
    int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? 9 - 2 * device : 0; return 0; }
    int cuDeviceGetUuid_v2(char* bytes, int device) { memset(bytes, 0x11 * (device + 1), 16); return 0; }
    long current;
    int cuDevicePrimaryCtxRetain(long* context, int device) { *context = 100 + device; return 0; }
    int cuCtxSetCurrent(long context) { current = context; return 0; }
"""
GEMM = {"id": "g", "op": "gemm", "dtype": "float32", "m": 2, "n": 2, "k": 2}


def build(path, source=""):
    """With the link that the loader asks for, if the name has a whole version."""
    stem, _, version = path.name.partition(".so.")
    soname = f"{stem}.so.{version.partition('.')[0]}"
    path.parent.mkdir(parents=True, exist_ok=True)
    arguments = ["cc", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{soname}", "-xc", "-", "-o", path]
    subprocess.run(arguments, input=source, text=True, check=True)
    if soname != path.name:
        path.with_name(soname).unlink(missing_ok=True)
        path.with_name(soname).symlink_to(path.name)


def install(cudnn, cublas, version="9"):
    others = [*SIGNATURES, "cudnnGetErrorString", "cudnnGetLastErrorString"]
    source = "long cudnnGetVersion() { return 91900; }" + "".join(f"void {name}() {{}}" for name in others)
    build(cudnn / f"libcudnn.so.{version}", source)
    build(cudnn / f"libcudnn_graph.so.{version}")
    for name in ("libcublas.so.13", "libcublasLt.so.13"):
        build(cublas / name)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A driver with an H100 and a V100, libraries for the loader, and an environment that has wheels."""
    root = tmp_path_factory.mktemp("machine")
    build(root / "system" / "libcuda.so.1", DRIVER)
    install(root / "system", root / "system", "9.14.0")
    venv.create(root / "training", symlinks=True)
    (site,) = (root / "training").glob("lib/*/site-packages")
    install(site / "nvidia/cudnn/lib", site / "nvidia/cu13/lib")
    (site / "nvidia_cudnn_cu13-9.19.0.56.dist-info").mkdir()
    return root


@pytest.fixture(autouse=True)
def on_the_machine(machine, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(machine / "system"))
    _loaded_by.cache_clear()
    yield
    _loaded_by.cache_clear()


@pytest.fixture
def run(vector_file, tmp_path):
    return lambda *flags: command(
        "run", "--backend", "cuda", "--vectors", vector_file(GEMM), "--report-dir", tmp_path / "report", *flags
    )


def test_doctor_finds_an_environments_libraries_and_mentions_the_others(machine):
    found = command("doctor", "--backend", "cuda", "--libraries-of", machine / "training/bin/python")
    tested, *others = [line for line in found.out.splitlines() if "libcudnn" in line]
    assert "site-packages/nvidia/cudnn/lib/libcudnn.so.9, " in tested and tested.endswith("cu13/lib/libcublas.so.13")
    assert f"cuDNN 9.14.0 at {machine}/system/libcudnn.so.9.14.0; to test it: --libraries-of system" in others[0]


def test_an_old_gpu_gets_advice_that_fits_it(machine, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(machine / "training"))
    found = command("doctor", "--backend", "cuda", "--device", 1, "--libraries-of", "system")
    assert found.status == 3
    assert f"libraries of system: {machine}/system/libcudnn.so.9.14.0" in found.out
    assert f"to test it: --libraries-of {machine}/training/bin/python3" in found.out and "cuDNN 9.19.0 at" in found.out
    assert "pip install '.[cuda12]' 'nvidia-cudnn-cu12<9.11'" in found.err


def test_a_cudnn_with_no_code_for_the_gpu_is_refused(run, machine):
    ran = run("--libraries-of", machine / "training", "--device", 1)
    assert ran.status == 3 and "cuDNN 9.19 has no code for compute capability 7.0" in ran.err


def test_what_pytorch_loads_wins_over_the_wheels(machine, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import ctypes; print('hello', end=''); ctypes.CDLL('libcudnn.so.9')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    files = _loaded_by(str(machine / "training"))
    assert files["cudnn"] == f"{machine}/system/libcudnn.so.9.14.0" and "site-packages" in files["cublas"]


@pytest.mark.parametrize(("owner", "cause"), [("no/such/python", "expected `system`"), ("false", "is it a Python?")])
def test_what_is_no_interpreter_is_bad_input(run, owner, cause):
    ran = run("--libraries-of", owner)
    assert ran.status == 2 and cause in ran.err


def test_libraries_are_for_the_cuda_backend():
    ran = command("doctor", "--backend", "cpu", "--libraries-of", sys.executable)
    assert ran.status == 2 and "applies to the cuda backend" in ran.err


@pytest.mark.parametrize(
    ("part", "source", "cause"),
    [
        ("libcudnn_not_yet_invented.so.9.29.0", "", "are of different versions"),
        ("libcudnn_ops.so.9", "int cudnnOpsVersionCheck() { return 1002; }", "are of different versions"),
        ("preloaded/libcudnn_ext.so.9", "", "libcudnn_ext.so.9 was loaded, but the cudnn under test is that in"),
    ],
)
def test_mixed_parts_are_refused_with_no_option_given(run, machine, tmp_path, monkeypatch, part, source, cause):
    pytest.importorskip("cuda.pathfinder")
    folder = Path(shutil.copytree(machine / "system", tmp_path / "mixed", symlinks=True))
    build(folder / part, source)
    # The loader's own copies, whatever wheels there are.
    preloaded = [folder / "libcudnn.so.9", *folder.glob("libcublas*"), *folder.glob("preloaded/*")]
    monkeypatch.setenv("LD_PRELOAD", " ".join(map(str, preloaded)))
    ran = run()
    assert ran.status == 3 and cause in ran.err


@pytest.mark.parametrize("device", [0, 1])
def test_cudnn_is_not_left_to_open_the_first_gpu(run, machine, tmp_path, monkeypatch, device):
    """The real version checks call cudaFree(0). This one fails if the chosen GPU is current by then."""
    folder = Path(shutil.copytree(machine / "system", tmp_path / "cudnn", symlinks=True))
    source = f"extern long current; int cudnnOpsVersionCheck() {{ return current == {100 + device} ? 1002 : 0; }}"
    build(folder / "libcudnn_ops.so.9", source)
    monkeypatch.setenv("LD_PRELOAD", str(machine / "system" / "libcuda.so.1"))
    flags = ["--cudnn-dir", folder, "--cublas-dir", folder, "--device", device]
    assert "are of different versions" in run(*flags).err


def test_each_mig_slice_has_its_own_uuid(machine, monkeypatch):
    build(machine / "libprivate.so.1", DRIVER)  # under its own name, it would be this process's driver for good
    stand_in = ctypes.CDLL(str(machine / "libprivate.so.1"))
    monkeypatch.setattr(driver.ctypes, "CDLL", lambda _: stand_in)
    assert driver.identity(1, "GPU-card", is_slice=False) == {"uuid": "GPU-card"}
    own = "MIG-22222222-2222-2222-2222-222222222222"
    assert driver.identity(1, "GPU-card", is_slice=True) == {"uuid": own, "parent_uuid": "GPU-card"}
