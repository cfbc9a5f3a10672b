"""Runs generated cases on several workers until the time is up, and shrinks what is new."""

import math
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from conformance.corpus.writing import as_vector
from conformance.errors import BadInput, ConformanceError
from conformance.hunting.exploration_log import ExplorationLog, Group
from conformance.hunting.failures import Failure, KnownDefects
from conformance.hunting.generation import generate
from conformance.hunting.shrinking import Shrinker
from conformance.hunting.steering import Draw, Steering
from conformance.ops import OPERATIONS
from conformance.ops.case import Case
from conformance.results.record import CaseResult, FindingKind
from conformance.results.stack import describe_stack, require_versions
from conformance.scheduling.options import RunOptions
from conformance.scheduling.pool import Pool, RunCase, Task
from conformance.scheduling.supervisor import RunBroken, Stopped

_SHRINKING_SHARE = 0.3
_SECONDS_A_GROUP = 20.0
_SECONDS_BETWEEN_WRITES = 5.0
_MOST_PROBLEMS = 20
# Generated cases are small, so a kernel that takes this long has hung. Compiling one may take longer.
_LONGEST_CALL = 30.0


class Exploration:
    def __init__(
        self, options: RunOptions, ops: Sequence[str], seconds: float, cases: int | None, folder: Path
    ) -> None:
        """Raises BadInput."""
        self._seed, self._seconds, self._most_cases = options.seed or 0, seconds, cases or math.inf
        self._options = replace(options, seed=None)
        self._known, self._steering = KnownDefects(options), Steering(self._seed, ops)
        self._known.leave_out(OPERATIONS.keys() - set(ops))
        self.log = ExplorationLog(folder, self._save)
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._pool = Pool(self._options, cases, mixes_operations=True, longest_run=_LONGEST_CALL)
        self._unshrunk: deque[Group] = deque()
        self._shrinking_seconds = 0.0

    def run(self, announce: Callable[[str], None]) -> None:
        """Raises ConformanceError if the backend cannot start. Whatever happens, the folder is left true."""
        self._announce = announce
        try:
            self._write()
            required = self._options.required_versions
            self._pool.open()
            require_versions(self._pool.environment, required)
            announce(f"{self._stack}; seed {self._seed}, {self._pool.workers} worker(s), {self._seconds:g} s")
            before = time.monotonic()
            self._known.recognise(self._pool.environment)
            self._started += time.monotonic() - before  # the budget is for new cases
            self._pool.start(self._next_task, self._abandon)
            while (left := self._started + self._seconds - time.monotonic()) > 0:
                if self._pool.wait(min(left, _SECONDS_BETWEEN_WRITES)):
                    break
                self._write()
            self.log.finished = True
        except KeyboardInterrupt:
            self.log.problems.append("interrupted")
        except ConformanceError as error:
            self.log.problems.append(str(error))
            raise
        finally:
            self._pool.close()
            self._write()

    @property
    def _stack(self) -> str:
        return describe_stack(self._options.spec.name, self._pool.environment)

    def _abandon(self, problem: str) -> None:
        with self._lock:
            if problem not in self.log.problems:
                self.log.problems.append(problem)
        self._pool.stop()

    def _next_task(self) -> Task | None:
        with self._lock:
            share = _SHRINKING_SHARE * self._seconds * self._pool.workers
            allowed = min(_SECONDS_A_GROUP, share / 4, share - self._shrinking_seconds)
            if self._unshrunk and allowed > 0:
                self._shrinking_seconds += allowed
                return partial(self._surviving_faults, partial(self._shrink, self._unshrunk.popleft(), allowed))
            if self._steering.drawn < self._most_cases and self._steering.ops:
                return partial(self._surviving_faults, partial(self._run_case, self._steering.draw()))
            return None

    def _surviving_faults(self, task: Task, run: RunCase) -> None:
        """A fault of the suite's own costs one case. A lost device or a full disk ends everything."""
        try:
            task(run)
        except Exception as error:
            if isinstance(error, Stopped | ConformanceError) and not isinstance(error, BadInput):
                raise
            problem = f"a fault in the suite itself:\n{traceback.format_exc()}"
            with self._lock:
                if problem not in self.log.problems and len(self.log.problems) <= _MOST_PROBLEMS:
                    self.log.problems.append(problem)

    def _run_case(self, draw: Draw, run: RunCase) -> None:
        if (case := generate(*draw)) is None:
            return
        started = time.monotonic()
        try:
            self._record(draw, case, run(case))
        except RunBroken as broken:
            self._record(draw, case, broken.result)
            raise
        except Stopped as stopped:
            if stopped.result and stopped.result.findings:  # an engine that crashes often may outlast the budget
                self._record(draw, case, stopped.result)
            elif (seconds := time.monotonic() - started) > self._options.case_timeout:
                with self._lock:
                    self.log.problems.append(f"still running after {seconds:.0f} s: {as_vector(case)}")
            raise

    def _record(self, draw: Draw, case: Case, result: CaseResult) -> None:
        environment = self._pool.environment
        self._known.mark(result, environment)
        with self._lock:
            self._steering.learn(draw, result)
            hung = any(finding.kind is FindingKind.TIMEOUT and check.data for check, finding in result.findings)
            if hung and environment.get("gpu") and case.op in self._steering.ops:
                self._steering.ops.remove(case.op)
                self.log.problems.append(f"{case.id} hung the GPU, so no more {case.op} cases were run")
            for group in self.log.record(case, result):
                self._unshrunk.append(group)
                self._announce(f"new: {group.first}")

    def _save(self, first: Failure, path: Path) -> Shrinker:
        environment = self._pool.environment
        return Shrinker(first, self._known, self._options.spec.name, environment, path, f"found/{path.stem}")

    def _shrink(self, group: Group, allowed: float, run: RunCase) -> None:
        group.shrinking, started = "started", time.monotonic()
        group.shrinking = group.shrinker.shrink(run, started + allowed) or "finished"
        with self._lock:
            self._shrinking_seconds += time.monotonic() - started - allowed

    def _write(self) -> None:
        with self._lock:
            facts = {
                "backend": self._options.spec.name,
                "environment": self._pool.environment,
                "seed": self._seed,
                "workers": self._pool.workers,
                "seconds": round(time.monotonic() - self._started, 1),
                "worker_seconds_shrinking": round(self._shrinking_seconds, 1),
                "engines_exercised": dict(sorted(self._steering.exercised.items())),
                "engines_not_exercised": self._steering.not_exercised,
            }
            self.log.write(facts)

    def last_line(self) -> str:
        log = self.log
        return (
            f"{log.verdict.upper()}: {len(log.groups)} new group(s) of findings and {len(log.known)} known defect(s)"
            f" in {log.statuses.total()} cases, {log.checks.total()} checks and"
            f" {len(self._steering.exercised)} engine(s); {self._stack}"
        )
