"""Starts, listens to and kills one worker process."""

import json
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import psutil

from conformance.backends.cuda.installs import located
from conformance.backends.registry import BackendSpec
from conformance.checking.checks import Settings
from conformance.checking.messages import decode
from conformance.checking.rehearsal import Probe, Rehearsal
from conformance.corpus.schemas import load_schema
from conformance.corpus.validation import violations
from conformance.errors import BadInput, NoUsableDevice
from conformance.results.record import Check

_START_SECONDS = 180
# Sending more could block until a spare has started.
_LARGEST_REHEARSAL = 32 << 10
# No library raises these. They come from the kernel when memory runs out, from a batch system, or from a person.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGXCPU)
_LONGEST_WAIT = 2e6  # poll takes 32-bit milliseconds
_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
# Reusing freed arrays saves the page faults that would otherwise be a third of the oracle's time.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}

# A worker is killed when the thread that started it ends, so one lasting thread starts them all.
_starter = ThreadPoolExecutor(1, "conformance-starter")


class WorkerLost(Exception):
    """The worker died or hung; the message says how."""

    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


class WorkerKilled(WorkerLost):
    """Something outside ended it, which says nothing about the library."""


class WorkerProcess:
    def __init__(self, spec: BackendSpec, settings: Settings, threads: int) -> None:
        """Returns at once, while the process opens the backend. Raises OSError or ConformanceError."""
        self._spec, self._killed = located(spec), False
        self._rehearsal: Rehearsal | None = None
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        environment = dict.fromkeys(_BLAS_THREAD_VARIABLES, str(threads)) | _ALLOCATOR | dict(os.environ)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        self._process = _starter.submit(
            subprocess.Popen,
            [sys.executable, "-P", "-m", "conformance.checking.start_worker", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=[theirs.fileno()],
            env=environment,
            start_new_session=True,  # Ctrl-C is for the supervisor, or it would read as a crash
        ).result()
        theirs.close()
        self._watched = psutil.Process(self._process.pid)
        self._readable = select.poll()  # Connection.poll would build one for each message
        self._readable.register(self._connection, select.POLLIN)
        with suppress(WorkerLost):  # waiting for it will tell
            self.send((self._spec, settings))

    def wait_for_backend(self) -> tuple[dict[str, Any], int]:
        """The environment, and the bytes free in the backend's memory. Raises NoUsableDevice or BadInput."""
        spec = self._spec
        try:
            kind, payload, _ = self.receive(_START_SECONDS)
        except WorkerLost as lost:
            kind, payload = "failed", str(lost)
        if kind != "ready":
            self.close()
            raise (
                BadInput(payload)
                if kind == "refused"
                else NoUsableDevice(f"backend {spec.name} cannot start: {payload}")
            )
        environment, free_bytes = payload
        if not spec.is_built_in:
            _refuse_malformed(environment, spec.name)
        return environment | ({"libraries_of": spec.libraries_of} if spec.libraries_of else {}), free_bytes

    def rehearse(self, rehearsal: Rehearsal) -> None:
        """For a spare, whether or not it has started yet."""
        if rehearsal != self._rehearsal and len(pickle.dumps(rehearsal)) <= _LARGEST_REHEARSAL:
            self._rehearsal = rehearsal
            with suppress(WorkerLost):
                self.send(rehearsal)

    def is_sound(self, timeout: float) -> bool:
        """For a spare: its start may be long ago, and the device may have died since."""
        try:
            self.send(Probe())
            return self.receive(timeout)[0] == "ready"
        except WorkerLost:
            return False

    def send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except OSError:
            raise self._death() from None

    def receive(self, timeout: float) -> tuple[str, Any, list[Check]]:
        """The kind of message, its payload, and the checks finished since the last."""
        try:
            if not self._readable.poll(min(timeout, _LONGEST_WAIT) * 1000):
                self.kill()
                raise WorkerLost(f"no answer in {timeout:g} s; the process was killed", hung=True)
            message = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._death() from None
        return decode(message)

    def resident_bytes(self) -> int:
        """Without the pages of files, which the workers share."""
        try:
            memory = self._watched.memory_info()
        except psutil.Error:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))

    def _death(self) -> WorkerLost:
        try:
            status = self._process.wait(10)
        except subprocess.TimeoutExpired:
            return WorkerLost("the process closed its connection")
        cause = f"the process exited with status {status}"
        if status < 0:
            with suppress(ValueError):
                cause = f"the process was killed by {signal.Signals(-status).name}"
        if -status in _FROM_OUTSIDE:
            return WorkerKilled(f"{cause} from outside" + ", as when memory runs out" * (-status == signal.SIGKILL))
        size = os.fstat(self._output.fileno()).st_size
        output = os.pread(self._output.fileno(), 8192, max(0, size - 8192)).decode(errors="replace")
        last_lines = re.split(r"Fatal Python error", output)[0].strip().splitlines()[-2:]
        return WorkerLost(f"{cause}; its last output: {' | '.join(last_lines)[-400:]}" if last_lines else cause)

    def kill(self) -> None:
        """Safe from any thread."""
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError):  # also after a crash: what the backend started must go too
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(subprocess.TimeoutExpired):  # a process stuck in the driver cannot be reaped
            self._process.wait(30)
        self._connection.close()
        self._output.close()


def _refuse_malformed(environment: dict[str, Any], backend: str) -> None:
    """A report that held it could not be written or read. Raises BadInput."""
    try:
        json.dumps(environment, allow_nan=False, default=str)
    except (TypeError, ValueError) as error:
        raise BadInput(f"--backend {backend}: environment(): {error}") from None
    if found := violations(environment, load_schema("report")["properties"]["environment"]):
        raise BadInput(f"--backend {backend}: environment(): {name}: {cause}" for name, cause in found)
