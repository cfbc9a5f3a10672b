"""Runs cases in a worker, and makes a crash or a hang cost one check."""

import time
from dataclasses import replace
from typing import Any

from conformance.backends.registry import BackendSpec
from conformance.errors import NoUsableDevice
from conformance.ops.case import Case, Support
from conformance.reporting.record import CaseResult, Check, Finding, FindingKind, Status
from conformance.running.checks import Ending, Settings, Step, step_of
from conformance.running.child import Child, ChildGone
from conformance.running.datasets import seed_of

DEFAULT_CASE_TIMEOUT = 120.0

_RESTART_PAUSES = (0.0, 1.0, 3.0)
_ORACLE_SECONDS = 1800.0


class Stopped(Exception):
    """The run is ending, and this case did not finish."""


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
    ) -> None:
        self._spec, self._settings, self._timeout, self._threads = spec, settings, timeout, threads
        self._child: Child | None = None
        self._stopped = False
        self.environment: dict[str, Any] = {}
        self.free_memory = 0

    def __enter__(self) -> "Supervisor":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Child:
        """Raises NoUsableDevice or BadInput."""
        if self._child is None:
            self._child = child = Child(self._threads)
            try:
                self.environment, self.free_memory = child.start_backend(self._spec, self._settings)
            except BaseException:
                self.close()
                raise
        return self._child

    def stop(self) -> None:
        self._stopped = True
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def run(self, case: Case) -> CaseResult:
        """Raises Stopped or RunBroken."""
        started = time.monotonic()
        result = CaseResult(case.id, case.digest, case.parameters(), seed=seed_of(case, self._settings.seed))
        result.tolerance_overridden = case.header.tolerance is not None
        checks: dict[Step, Check] = {}
        crashed_once: dict[Step, Check] = {}
        ending = None
        try:
            while ending is None:
                ending = self._attempt(case, checks, crashed_once)
        except NoUsableDevice as error:
            ending = Ending(Status.NOT_RUN, str(error), problem=f"the device did not come back: {error}")
        for step, crash in crashed_once.items():
            if step not in checks or checks[step].repeatability != "steady" or checks[step].evidence:
                later = checks[step].findings if step in checks else []
                checks[step] = replace(crash, findings=crash.findings + later, repeatability="intermittent")
        result.checks, result.existing = list(checks.values()), sorted(set(ending.existing))
        self._conclude(case, result, ending)
        result.seconds = round(time.monotonic() - started, 4)
        result.node = f"{self.environment.get('host', '')}:{self._spec.device}"
        if ending.problem:
            result.outcome, result.reason = Status.NOT_RUN, ending.problem
            raise RunBroken(ending.problem, result)
        return result

    def _restart(self) -> Child:
        for pause in _RESTART_PAUSES:
            time.sleep(pause)
            if self._stopped:
                raise Stopped
            try:
                return self.start()
            except NoUsableDevice as error:
                failure = error
        raise Stopped if self._stopped else failure

    def _attempt(self, case: Case, checks: dict[Step, Check], crashed_once: dict[Step, Check]) -> Ending | None:
        """None if the worker was lost and the case should go on in a new one."""
        child = self._child or self._restart()
        current: Check | None = None
        try:
            child.send((case, frozenset(checks)))
            while not self._stopped:
                kind, payload = child.receive(self._timeout if current else max(self._timeout, _ORACLE_SECONDS))
                if kind == "step":
                    current = payload
                elif kind == "check":
                    checks[step_of(payload)], current = payload, None
                elif kind == "lost":
                    raise ChildGone(payload)
                else:
                    ending: Ending = payload
                    return ending
        except ChildGone as gone:
            self.close()
            if self._stopped:
                raise Stopped from None
            if current is None:
                return Ending(Status.ERROR, f"between library calls, {gone}")
            current.findings = [Finding(FindingKind.TIMEOUT if gone.hung else FindingKind.CRASH, str(gone))]
            step = step_of(current)
            if step in crashed_once:
                current.repeatability = "steady"
            # A crash is tried once more, in a fresh process. A hang is too slow for that.
            (checks if gone.hung or step in crashed_once else crashed_once)[step] = current
            return None
        raise Stopped

    def _conclude(self, case: Case, result: CaseResult, ending: Ending) -> None:
        """Applies the vector's `support`, which speaks of the cuda backend only."""
        if ending.outcome:
            result.outcome, result.reason = ending.outcome, ending.reason
            return
        support = case.header.support if self._spec.name == "cuda" else Support.OPTIONAL
        if support is Support.REFUSED:
            for check in result.checks:
                if check.evidence:
                    check.findings.append(Finding(FindingKind.NOT_REFUSED, "ran a case that must be refused"))
        if result.checks:
            if result.status is Status.ERROR:
                result.reason = "every check was vacuous: this data cannot show a wrong result"
        elif support is Support.REQUIRED and not ending.supported:
            result.checks = [Check("", findings=[Finding(FindingKind.NO_ALGORITHM, ending.reason)])]
        else:
            refused = support is Support.REFUSED and not ending.supported
            result.outcome, result.reason = Status.PASS if refused else None, ending.reason
