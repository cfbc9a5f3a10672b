"""Runs cases in a worker, and makes a crash or a hang cost one check."""

import sys
import time
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from conformance.backends.registry import BackendSpec
from conformance.checking.checks import CaseOutcome, Settings, Step
from conformance.checking.datasets import seed_of
from conformance.checking.footprint import footprint_of
from conformance.checking.rehearsal import Rehearsal
from conformance.checking.timing import Timing, TimingFailed, TimingRequest
from conformance.errors import ConformanceError, NoUsableDevice
from conformance.ops.case import Case, Support
from conformance.results.record import CaseResult, Check, Finding, FindingKind, Status
from conformance.results.stack import stack_differences
from conformance.results.support import lacking_memory, support_asked_of_any_backend, support_on, unmet_needs
from conformance.scheduling.spares import MOST_SPARES, Spares
from conformance.scheduling.worker_process import WorkerKilled, WorkerLost, WorkerProcess

DEFAULT_CASE_TIMEOUT = 120.0

_RESTART_PAUSES = (0.0, 1.0, 3.0)
_ORACLE_SECONDS = 1800.0
# Up to this, several workers may hold a case at once: the spares that rehearse it, and those that are still exiting.
_SMALL_CASE_BYTES = 128 << 20
# An algorithm that crashes steadily costs two workers. A third loss suggests that many will follow.
_LOSSES_OF_ONE_CRASH = 2


class Stopped(Exception):
    """The run was stopped, and this case did not finish."""

    #: The checks that it had finished by then.
    result: CaseResult | None = None


class RunBroken(NoUsableDevice):
    """No further case can be trusted. `result` is what the current one had found by then."""

    def __init__(self, message: str, result: CaseResult) -> None:
        super().__init__(message)
        self.result = result


class Supervisor:
    """Use it from one thread; only `stop` may come from another."""

    def __init__(
        self,
        spec: BackendSpec,
        settings: Settings = Settings(),  # noqa: B008
        timeout: float = DEFAULT_CASE_TIMEOUT,
        threads: int = 1,
        require_support: bool = False,
    ) -> None:
        self._spec, self._settings, self._timeout = spec, settings, timeout
        self._require_support = require_support
        #: For a call that computes, where that is to be shorter than for planning.
        self.running_timeout = timeout
        self.launch = partial(WorkerProcess, spec, settings, threads)
        #: A pool replaces them with those that its supervisors share.
        self.spares = self._own_spares = Spares(self.launch, lambda: min(threads, MOST_SPARES))
        self._worker: WorkerProcess | None = None
        self._early: WorkerProcess | None = None
        #: The spares that will take over this case, in turn, and the workers that have crashed and not yet exited.
        self._reserved: deque[WorkerProcess] = deque()
        self._exiting: list[WorkerProcess] = []
        #: In this case: the workers lost, and the algorithms that were planned, with their engines.
        self._losses = 0
        self._planned: dict[str, str] = {}
        self._stopped = self._has_started = False
        #: The library call that the worker is in.
        self._step: Check | None = None
        self.environment: dict[str, Any] = {}
        self.free_memory = 0

    def __enter__(self) -> "Supervisor":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def launch_early(self) -> None:
        """Starts the worker's process, and does not wait for it. Raises ConformanceError."""
        with suppress(OSError):  # `start` will tell
            self._early = self.launch()

    def start(self) -> WorkerProcess:
        """Raises NoUsableDevice or BadInput."""
        if self._worker is None:
            try:
                worker, self._early = self._early or self.launch(), None
            except OSError as error:
                raise NoUsableDevice(f"cannot start a worker process: {error}") from None
            return self._employ(worker)
        return self._worker

    def _employ(self, worker: WorkerProcess) -> WorkerProcess:
        self._worker = worker
        try:
            if self._stopped:
                worker.kill()
            environment, self.free_memory = worker.wait_for_backend()
            if self.environment and (changed := stack_differences(self.environment, environment)):
                raise NoUsableDevice(f"the stack changed during the run: {', '.join(changed)}")
        except BaseException:
            self._end_worker()
            raise
        self.environment, self._has_started = environment, True
        return worker

    def stop(self) -> None:
        self._stopped = True
        self.spares.stop()
        if worker := self._worker or self._early:
            worker.kill()

    def close(self) -> None:
        early, self._early = self._early, None
        self._worker = self._worker or early
        self._end_worker()
        self._settle()
        self._own_spares.clear()

    def _end_worker(self) -> None:
        """Its memory is free only after `_reap`."""
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            self._exiting.append(worker)

    def _reap(self, but: int = 0) -> None:
        while len(self._exiting) > but:
            self._exiting.pop(0).close()

    def _settle(self) -> None:
        """After a case."""
        while self._reserved:
            self.spares.give_back(self._reserved.popleft())
        self._reap()
        self._losses, self._planned = 0, {}
        self.spares.trim()

    def resident_bytes(self) -> int:
        """From any thread."""
        return worker.resident_bytes() if (worker := self._worker) else 0

    def run(self, case: Case) -> CaseResult:
        """Raises Stopped or RunBroken."""
        started = time.monotonic()
        result = CaseResult(case.id, case.digest, case.parameters(), seed=seed_of(case, self._settings.seed))
        result.tolerance_overridden = case.header.tolerance is not None
        checks: dict[Step, Check] = {}
        crashed_once: dict[Step, Check] = {}
        outcome = None
        try:
            while outcome is None:
                outcome = self._attempt(case, checks, crashed_once)
        except Stopped as stopped:
            result.checks, stopped.result = list(checks.values()), result
            raise
        except ConformanceError as error:
            # A device that dies by itself takes whatever was running with it, so this is no finding yet.
            suspect = ""
            if crashed_once and next(reversed(crashed_once)) not in checks:
                _, crash = crashed_once.popitem()
                suspect = f" after {crash.algorithm or crash.api} crashed in {case.id} ({crash.findings[0].message})"
            outcome = CaseOutcome(Status.NOT_RUN, problem=f"the device did not come back{suspect}: {error}")
        finally:
            self._settle()
        for step, crash in crashed_once.items():
            if step not in checks or checks[step].repeatability != "steady" or checks[step].evidence:
                later = checks[step].findings if step in checks else []
                checks[step] = replace(crash, findings=crash.findings + later, repeatability="intermittent")
        result.checks, result.existing = (
            _without_checked_choices(checks.values()),
            sorted(map(sys.intern, set(outcome.existing))),
        )
        result.shapes, result.terms = outcome.shapes, outcome.terms
        self._conclude(case, result, outcome)
        result.seconds = round(time.monotonic() - started, 4)
        result.node = f"{self.environment.get('host', '')}:{self._spec.device}"
        if outcome.problem:
            result.outcome, result.reason = Status.NOT_RUN, outcome.problem
            raise RunBroken(outcome.problem, result)
        return result

    def time(self, request: TimingRequest) -> dict[str, Timing]:
        """Raises TimingFailed, Stopped or ConformanceError."""
        worker = self._worker or self._restart()
        self.spares.clear()  # one that is starting would disturb the times
        try:
            answer: dict[str, Timing] | str = self._exchange(worker, request, {})
        except WorkerLost as lost:
            answer = str(lost)
        if isinstance(answer, str):
            raise TimingFailed(f"{self._step.algorithm}: {answer}" if self._step else answer)
        return answer

    def _reserve(self, count: int) -> None:
        while len(self._reserved) < count and (spare := self.spares.borrow()):
            self._reserved.append(spare)

    def _prepare_for_more(self, case: Case, checks: dict[Step, Check], crashed: Check) -> None:
        """After a crash. An engine's configurations mostly crash together, so there is a spare for each."""
        self._losses += 1
        alike = Counter(self._planned.values())[crashed.family]
        self._reserve(MOST_SPARES if self._losses > _LOSSES_OF_ONE_CRASH else 1 + max(1, alike))
        footprint = footprint_of(case)
        is_small = max(footprint.host, footprint.device) <= _SMALL_CASE_BYTES
        self._reap(but=2 if is_small else 0)
        if is_small and crashed.data and not crashed.choice:
            for spare in self._reserved:
                spare.rehearse(Rehearsal.of(case, checks))

    def _take_a_spare(self) -> WorkerProcess | None:
        self._reserve(1)
        if not self._reserved:
            return None
        spare = self._reserved.popleft()
        self.spares.strike_off(spare)
        self.spares.keep_one()
        try:
            if self._employ(spare).is_sound(self._timeout):
                return spare
        except ConformanceError:
            self.spares.give_up()
        # The others are no better, and only a fresh start shows whether the device is still there.
        self._end_worker()
        while self._reserved:
            self.spares.give_back(self._reserved.pop())
        self.spares.clear()
        return None

    def _restart(self) -> WorkerProcess:
        if self._has_started and (spare := self._take_a_spare()):
            return spare
        for pause in _RESTART_PAUSES:
            self._reap()
            time.sleep(pause)
            if self._stopped:
                raise Stopped
            try:
                return self.start()
            except ConformanceError as error:
                failure = error
        raise Stopped if self._stopped else failure

    def _exchange(self, worker: WorkerProcess, request: object, checks: dict[Step, Check]) -> Any:
        """The worker's answer; what it finishes on the way goes into `checks`. Raises WorkerLost or Stopped."""
        self._step = None
        try:
            worker.send(request)
            while not self._stopped:
                kind, payload, finished = worker.receive(self._time_limit())
                for check in finished:
                    # Where two algorithms have one name, the second must not hide what the first got wrong.
                    first = checks.get(check.step)
                    if first and first.findings:
                        first.findings += check.findings
                    else:
                        checks[check.step] = check
                if kind == "lost":
                    raise WorkerLost(payload)
                if kind != "step":
                    return payload
                self._step = payload
                if payload and payload.algorithm and not payload.data:
                    self._planned[payload.algorithm] = payload.family
        except WorkerLost as lost:
            self._end_worker()
            if lost.hung:  # its kernel would hold up the next worker's
                self._reap()
            if not self._stopped:
                raise
        raise Stopped

    def _time_limit(self) -> float:
        if self._step is None:
            return max(self._timeout, _ORACLE_SECONDS)
        return self.running_timeout if self._step.data else self._timeout

    def _attempt(self, case: Case, checks: dict[Step, Check], crashed_once: dict[Step, Check]) -> CaseOutcome | None:
        """None if the worker was lost and the case should go on in a new one."""
        worker = self._worker or self._restart()
        choices = [check for check in checks.values() if check.is_unchecked_choice]
        try:
            outcome: CaseOutcome = self._exchange(worker, (case, frozenset(checks), choices), checks)
        except WorkerKilled as killed:
            return CaseOutcome(Status.NOT_RUN, f"{killed}; finish with --resume")
        except WorkerLost as lost:
            if self._step is None:
                return CaseOutcome(Status.ERROR, f"between library calls, {lost}")
            if not self._step.api:
                return CaseOutcome(Status.ERROR, f"in the backend's `finish`, {lost}")
            current = self._step
            message = f"in planning, before any kernel ran: {lost}" if lost.hung and not current.data else str(lost)
            current.findings = [Finding(FindingKind.TIMEOUT if lost.hung else FindingKind.CRASH, message)]
            step = current.step
            if step in crashed_once:
                current.repeatability = "steady"
            # A crash is tried once more, in a fresh process. A hang is too slow for that, and so are
            # the dozens of other configurations of an engine that has already crashed steadily.
            settled = any(checks[one].family == current.family for one in crashed_once if one in checks)
            (checks if lost.hung or settled or step in crashed_once else crashed_once)[step] = current
            if not lost.hung:
                self._prepare_for_more(case, checks, current)
            return None
        return outcome

    def _conclude(self, case: Case, result: CaseResult, outcome: CaseOutcome) -> None:
        """Applies the vector's `support`, which speaks of the cuda backend unless another is held to it."""
        if (
            outcome.outcome is Status.NOT_RUN
            and not result.checks
            and (small := lacking_memory(case, self.environment))
        ):
            result.reason, result.too_large = f"{small}: {outcome.reason}", True
            return
        if outcome.outcome:
            result.outcome, result.reason = outcome.outcome, outcome.reason
            return
        is_cuda = self._spec.name == "cuda"
        support = support_on(case, self.environment) if is_cuda else Support.OPTIONAL
        if self._require_support and not is_cuda:
            support = support_asked_of_any_backend(case, self.environment)
        if support is Support.REFUSED:
            for check in result.checks:
                if check.evidence:
                    check.findings.append(Finding(FindingKind.NOT_REFUSED, "ran a case that must be refused"))
        if result.checks:
            if result.status is Status.ERROR:
                result.reason = "every check was vacuous: this data cannot show a wrong result"
        elif support is Support.REQUIRED and not outcome.supported:
            result.checks = [Check("", findings=[Finding(FindingKind.NO_ALGORITHM, outcome.reason)])]
        else:
            refused = support is Support.REFUSED and not outcome.supported
            result.outcome, result.reason = Status.PASS if refused else None, outcome.reason
            if is_cuda and not outcome.supported and (needs := unmet_needs(case, self.environment)):
                result.reason = f"needs {' and '.join(needs)}: {outcome.reason}"


def _without_checked_choices(checks: Collection[Check]) -> list[Check]:
    """A survey records its choices first. Those records stay only where no check then gave evidence or a finding."""
    settled = {
        (one.api, one.algorithm, *one.step[3:]) for one in checks if one.choice and (one.is_evidence or one.findings)
    }
    return [
        one for one in checks if not (one.is_unchecked_choice and (one.api, one.algorithm, *one.step[3:]) in settled)
    ]
