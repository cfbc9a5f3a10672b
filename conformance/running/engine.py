"""A run on this machine, behind both front doors."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from conformance.errors import ConformanceError
from conformance.ops.case import Case
from conformance.reporting.record import CaseResult
from conformance.running.options import RunOptions
from conformance.running.pool import Pool, default_workers, usable_cores
from conformance.running.recorder import Recorder


class Engine:
    """Runs cases in the background and records each result as it comes."""

    def __init__(self, options: RunOptions, recorder: Recorder) -> None:
        self._options, self._recorder = options, recorder
        self._pool: Pool | None = None
        self._timer: threading.Timer | None = None
        self._waiting: set[str] = set()
        self._abandoned = False
        self._changed = threading.Condition()

    def start(self, cases: Sequence[Case], on_result: Callable[[CaseResult], None] = lambda result: None) -> None:
        """Leaves out what a resumed run has finished. Raises ConformanceError."""
        options = self._options
        if options.max_time:
            limit = f"--max-time {options.max_time:g} ran out; finish with --resume"
            self._timer = threading.Timer(min(options.max_time, threading.TIMEOUT_MAX), self._time_up, [limit])
            self._timer.daemon = True
            self._timer.start()
        workers = options.workers or default_workers(len(cases))
        threads = max(1, usable_cores() // workers)
        first = options.supervisor(threads)
        first.start()
        self._pool = Pool(first, lambda: options.supervisor(threads), workers)
        self._recorder.meet(first.environment)
        pending = [case for case in cases if not self._recorder.has_finished(case.id)]
        self._waiting = {case.id for case in pending}

        def deliver(result: CaseResult) -> None:
            try:
                self._recorder.record(result)
            except ConformanceError as error:
                self.abandon(str(error))
                return
            on_result(result)
            with self._changed:
                self._waiting.discard(result.id)
                self._changed.notify_all()

        if not self._abandoned:
            self._pool.start(pending, deliver, self.abandon)

    def _time_up(self, message: str) -> None:
        if self._waiting or self._pool is None or not self._recorder.report.environment:
            self.abandon(message)

    def abandon(self, problem: str) -> None:
        self._recorder.note_problem(problem)
        if self._pool:
            self._pool.stop()
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()

    def wait(self, case_id: str | None = None) -> None:
        """Until that case, or every case, has its result or never will."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._abandoned or not (case_id in self._waiting if case_id else self._waiting)
            )

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._pool:
            self._pool.stop()
            self._pool.join()


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """A scheduler's SIGTERM then ends a run as tidily as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
