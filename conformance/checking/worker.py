"""The child process: the only place where a backend is loaded and called.

It answers each request with `step` messages, then the answer, or `lost` just before it exits.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from conformance.backends.protocol import Backend, DeviceLost, Heuristics
from conformance.backends.registry import create
from conformance.checking.checks import CaseOutcome, CaseRunner, Listener, Step
from conformance.checking.environment import describe_host
from conformance.checking.messages import encode
from conformance.checking.rehearsal import AwaitedSteps, CalledOff, Probe, Rehearsal, probe
from conformance.checking.surveys import run_survey
from conformance.checking.timing import Stopwatch, Timing, TimingFailed, TimingRequest
from conformance.errors import BadInput
from conformance.ops.case import Case
from conformance.results.record import Check, Status

_PR_SET_PDEATHSIG = 1
_SECONDS_BETWEEN_TRIMS = 10.0


class _Sender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._finished: list[Check] = []
        #: In a rehearsal nobody listens, and what is recorded is kept for later.
        self.muted = False

    def send(self, kind: str, payload: object) -> None:
        self._connection.send_bytes(encode(kind, payload, [] if self.muted else self._finished))
        if not self.muted:
            self.forget()

    def forget(self) -> None:
        self._finished.clear()

    def begin(self, step: Check | None) -> None:
        if not self.muted:
            self.send("step", step)

    def record(self, check: Check) -> None:
        self._finished.append(check)
        if check.findings:  # a crash in what follows must not take it along
            self.begin(None)


class _Heap:
    """glibc keeps freed memory that lies below anything still in use, such as a kernel that was loaded later."""

    def __init__(self) -> None:
        self._trim, self._trimmed = getattr(ctypes.CDLL(None), "malloc_trim", None), time.monotonic()

    def trim(self) -> None:
        """Not after every case, since the next would have to fault the pages in again."""
        if self._trim and time.monotonic() - self._trimmed > _SECONDS_BETWEEN_TRIMS:
            self._trim(0)
            self._trimmed = time.monotonic()


def serve(connection: Connection) -> None:
    sender = _Sender(connection)
    spec, settings = connection.recv()
    try:
        backend = create(spec)
        environment = describe_host() | backend.environment()
    except Exception as error:
        sender.send("refused" if isinstance(error, BadInput) else "failed", f"{error}" or repr(error))
        return
    ready = environment, int(backend.memory.available())
    sender.send("ready", ready)
    listener = Listener(sender.begin, sender.record)
    runner, stopwatch = CaseRunner(backend, settings, listener), Stopwatch(backend, settings, listener)
    survey, heap = partial(run_survey, backend, settings, listener), _Heap()

    def next_request() -> Any:
        while isinstance(request := connection.recv(), Probe):
            probe(backend.memory)
            sender.send("ready", ready)
        sender.muted = isinstance(request, Rehearsal)
        return request

    def answer(request: Any) -> None:
        if isinstance(request, TimingRequest):
            sender.send("timed", _timed(backend, stopwatch, request))
        elif isinstance(request, Rehearsal):
            done = AwaitedSteps(request, next_request)
            outcome = _checked(backend, runner, survey, request.case, done, [])
            done.wait()
            sender.send("end", outcome)
        else:
            outcome = _checked(backend, runner, survey, *request)
            heap.trim()
            sender.send("end", outcome)

    try:
        request = next_request()
        while True:
            try:
                answer(request)
                request = next_request()
            except CalledOff as instead:
                sender.forget()
                backend.finish(request.case)
                request = instead.request
    except DeviceLost as error:
        sender.send("lost", str(error))


def _checked(
    backend: Backend,
    runner: CaseRunner,
    survey: Callable[..., CaseOutcome],
    case: Case,
    done: Set[Step],
    choices: list[Check],
) -> CaseOutcome:
    try:
        is_survey = "survey" in case.header.document and isinstance(backend, Heuristics)
        outcome = survey(case, done, choices) if is_survey else runner.run(case, done)
    except DeviceLost:
        raise
    except MemoryError as error:
        outcome = CaseOutcome(Status.NOT_RUN, f"out of memory: {error}")
    except Exception:
        outcome = CaseOutcome(Status.ERROR, f"a fault in the suite itself:\n{traceback.format_exc()}")
    outcome.problem = str(backend.provenance_problem() or "")
    return outcome


def _timed(backend: Backend, stopwatch: Stopwatch, request: TimingRequest) -> dict[str, Timing] | str:
    """The times, or why there are none."""
    try:
        timings = stopwatch.run(request)
    except DeviceLost:
        raise
    except Exception as error:
        return str(error) if isinstance(error, TimingFailed) else f"{type(error).__name__}: {error}"
    return backend.provenance_problem() or timings


def main() -> None:
    if sys.platform == "linux":  # a hung call must not outlive a supervisor that was killed
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable()
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
    os._exit(0)  # destructors would call into a context that may be dead
