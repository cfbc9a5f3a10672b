"""Loads cuDNN and cuBLAS, and tells which files really ended up in the process."""

import ctypes
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from conformance.backends.cuda import driver
from conformance.backends.cuda.cudnn.constants import Status
from conformance.errors import NoUsableDevice

# The other parts need these two, and the second needs the first.
_FIRST_CUDNN_PARTS = ("libcudnn_graph", "libcudnn_ops")


def loaded_files(library: str) -> list[Path]:
    """Every mapped file of `cudnn` or `cublas`, parts included."""
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    paths = {Path(line[line.index("/") :]) for line in maps if f"/lib{library}" in line}
    return sorted(path for path in paths if path.name.startswith(f"lib{library}") and ".so" in path.name)


def _find(folder: Path, stem: str, major: str = "") -> Path | None:
    """The shortest versioned name is the one that the loader asks for. Of several, the newest."""
    return min(sorted(folder.glob(f"{stem}.so.{major}*"), reverse=True), key=lambda path: len(path.name), default=None)


def _load(folder: Path, stem: str, major: str = "") -> Path:
    path = _find(folder, stem, major)
    if path is None:
        raise NoUsableDevice(f"{folder} holds no {stem}.so.{major}*")
    ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    return path


def _main_file(given: Path, stem: str) -> Path:
    """`given` is that file, its folder, or the root of a vendor's archive."""
    if given.is_file():
        return given
    for folder in (given, given / "lib", given / "lib64"):
        if path := _find(folder, stem, "9" * (stem == "libcudnn")) or _find(folder, stem):
            return path
    raise NoUsableDevice(f"{given} holds no {stem}.so.*")


def _version_in(path: Path) -> list[str]:
    """As far as the file's name tells. A wheel's has only the major version."""
    return re.findall(r"\d+", path.name.partition(".so")[2])


def locate(name: str) -> Path:
    """Loads a library from wherever it is installed: wheels first, then the system."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return Path(load_nvidia_dynamic_lib(name).abs_path)


def load_cudnn_parts(folder: Path) -> None:
    """Left to itself, cuDNN would take its parts from LD_LIBRARY_PATH before its own folder."""
    present = sorted({path.name.partition(".")[0] for path in folder.glob("libcudnn_*.so.9*")})
    for part in dict.fromkeys([*(part for part in _FIRST_CUDNN_PARTS if part in present), *present]):
        mixed = f"the parts of cuDNN that were loaded with {folder}/{part} are of different versions"
        try:
            library = ctypes.CDLL(str(_load(folder, part, "9")))
        except OSError as error:
            raise NoUsableDevice(f"{mixed}: {error}" if "undefined symbol" in str(error) else str(error)) from None
        # Some parts can tell, even with no GPU. If there is one, they open the current one, or else the first.
        version_check = getattr(library, f"cudnn{part.removeprefix('libcudnn_').title()}VersionCheck", None)
        if version_check and version_check() == Status.SUBLIBRARY_VERSION_MISMATCH:
            raise NoUsableDevice(mixed)


class Libraries:
    def __init__(self, places: Mapping[str, str], device: int = 0) -> None:
        """`places` has a folder or the main file for each library that is not to be the suite's own."""
        asked = {name: _main_file(Path(place), f"lib{name}") for name, place in places.items()}
        if main := asked.get("cublas"):
            self.cublaslt, self.cublas = _load(main.parent, "libcublasLt", _version_in(main)[0]), main
            ctypes.CDLL(str(main), ctypes.RTLD_GLOBAL)
        else:
            self.cublaslt, self.cublas = locate("cublasLt"), locate("cublas")
        self.cudnn = asked.get("cudnn") or locate("cudnn")
        ctypes.CDLL(str(self.cudnn), ctypes.RTLD_GLOBAL)
        with suppress(Exception):  # a GPU that cannot be opened is reported later, with advice
            driver.make_current(device)
        load_cudnn_parts(self.cudnn.parent)
        self._folders = {name: path.parent for name, path in (asked | {"cudnn": self.cudnn}).items()}
        self._own = {path.resolve() for name, folder in self._folders.items() for path in folder.glob(f"lib{name}*")}

    def provenance_problem(self) -> str:
        for name, folder in self._folders.items():
            loaded = loaded_files(name)
            for path in loaded:
                if path not in self._own:
                    return f"{path} was loaded, but the {name} under test is that in {folder}"
            numbered = {tuple(version[:3]): path for path in loaded if len(version := _version_in(path)) > 2}
            if len(numbered) > len({version[0] for version in numbered}):  # each major version has its own names
                return f"{' and '.join(map(str, numbered.values()))} were both loaded, and are of different versions"
        return ""
