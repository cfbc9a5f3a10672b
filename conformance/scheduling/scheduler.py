"""A run on this machine, for `conformance run` and for pytest."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from conformance.errors import ConformanceError
from conformance.ops.case import Case
from conformance.results.record import CaseResult
from conformance.scheduling.batches import Batches
from conformance.scheduling.options import RunOptions
from conformance.scheduling.pool import Pool, RunCase, Task
from conformance.scheduling.recorder import Recorder
from conformance.scheduling.supervisor import RunBroken, Stopped
from conformance.scheduling.trials import TrialRunner


class Scheduler:
    """Runs cases in the background and records each result as it comes."""

    def __init__(
        self,
        options: RunOptions,
        recorder: Recorder,
        announce: Callable[[str], None] = lambda line: print(line, file=sys.stderr),
    ) -> None:
        self._options, self._recorder, self._announce = options, recorder, announce
        self._trial_runner: TrialRunner | None = None
        self._pool: Pool | None = None
        self._timer: threading.Timer | None = None
        self._waiting: set[str] = set()
        self._awaited: str | None = None
        self._started = self.abandoned = False
        self._changed = threading.Condition()

    def start(self, cases: Sequence[Case]) -> None:
        """Leaves out what a resumed run has finished. Raises ConformanceError."""
        self._pool = pool = Pool(self._options, len(cases))
        if self._options.max_time:
            self._timer = after(self._options.max_time, self._time_up)
        try:
            pool.open()
        except ConformanceError:
            if self.abandoned:
                return
            raise
        self._recorder.note_stack(pool.environment)
        if trials := self._recorder.trials:
            self._announce(trials.announcement)
            self._trial_runner = TrialRunner(self._options, trials.cases)
            try:
                if self.abandoned:
                    return
                self._recorder.note_trials(self._trial_runner.run(pool.environment))
            except Stopped:
                return
        pending = [case for case in cases if not self._recorder.has_finished(case.id)]
        self._waiting = {case.id for case in pending}
        self._started = True
        self._batches = Batches(pending)
        pool.start(self._next_task, self.abandon)

    def _next_task(self) -> Task | None:
        batch = self._batches.take()
        return partial(self._run_batch, batch) if batch else None

    def _run_batch(self, batch: list[Case], run: RunCase) -> None:
        for case in batch:
            try:
                result = run(case)
            except RunBroken as broken:
                self._record(broken.result)
                raise
            self._record(result)

    def _record(self, result: CaseResult) -> None:
        self._recorder.record(result)
        with self._changed:
            self._waiting.discard(result.id)
            if result.id == self._awaited or not self._waiting:
                self._changed.notify_all()

    def _time_up(self) -> None:
        if self._waiting or not self._started:
            self.abandon(out_of_time(self._options))

    def abandon(self, problem: str) -> None:
        self._recorder.note_problem(problem)
        with self._changed:
            self.abandoned = True
            self._changed.notify_all()
        if self._trial_runner:
            self._trial_runner.stop()
        if self._pool:
            self._pool.stop()

    def wait(self, case_id: str | None = None, timeout: float | None = None) -> bool:
        """Until that case, or every case, has its result or never will. False if the time ran out first."""
        with self._changed:
            self._awaited = case_id
            return self._changed.wait_for(
                lambda: self.abandoned or not (case_id in self._waiting if case_id else self._waiting), timeout
            )

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._pool:
            self._pool.close()


def after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), action)
    timer.daemon = True
    timer.start()
    return timer


def out_of_time(options: RunOptions) -> str:
    return f"--max-time {options.max_time:g} ran out; finish with --resume"


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """A batch system's SIGTERM then ends a run as tidily as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
