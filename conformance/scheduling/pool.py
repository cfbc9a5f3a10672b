"""Spreads work over several workers, so that the oracle's work overlaps the device's."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from conformance.checking.footprint import footprint_of
from conformance.errors import ConformanceError, NoUsableDevice
from conformance.host_memory import available_bytes
from conformance.ops.case import Case
from conformance.results.record import CaseResult, Status
from conformance.scheduling.batches import kernel_group
from conformance.scheduling.memory_limit import BYTES_A_WORKER, MOST_WORKERS, MemoryLimit, default_limit
from conformance.scheduling.options import RunOptions
from conformance.scheduling.spares import MOST_SPARES, Spares
from conformance.scheduling.supervisor import Stopped, Supervisor

#: Raises Stopped or RunBroken.
RunCase = Callable[[Case], CaseResult]
#: Runs any number of cases on one worker. An error that it lets out is the problem that ends the run.
Task = Callable[[RunCase], None]

_CASES_WORTH_A_WORKER = 8
_HOST_BUDGET = 10 << 30
_HOST_BYTES_AT_THE_START = 768 << 20  # of a worker on a GPU, before it has loaded kernels
# One spare for each so much of the device's memory, of which its context takes about a tenth.
_DEVICE_BYTES_A_SPARE = 6 << 30
# A start takes a core for seconds, and holds a lock in the driver that the workers need too.
_SPARES_ON_BUSY_CORES = 4


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Budget:
    """Lets cases run side by side only while they fit. One that never fits runs alone."""

    def __init__(self, *limits: int) -> None:
        self._limits, self._used = limits, [0] * len(limits)
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, *amounts: float) -> Iterator[None]:
        shares = [int(min(amount, limit)) for amount, limit in zip(amounts, self._limits, strict=True)]
        with self._changed:
            self._changed.wait_for(
                lambda: all(u + s <= limit for u, s, limit in zip(self._used, shares, self._limits, strict=True))
            )
            self._used = [used + share for used, share in zip(self._used, shares, strict=True)]
        try:
            yield
        finally:
            with self._changed:
                self._used = [used - share for used, share in zip(self._used, shares, strict=True)]
                self._changed.notify_all()


class Pool:
    """Call `open`, `start`, and always `close`. `stop` may come from any thread, at any time."""

    def __init__(
        self, options: RunOptions, cases: int | None, mixes_operations: bool = False, longest_run: float = math.inf
    ) -> None:
        """`cases` is None if they have no end. `mixes_operations` if they do not come in order of operation.

        `longest_run` shortens the time limit for calls that compute, and not for planning.
        """
        self._options, self._mixes_operations, self._longest_run = options, mixes_operations, longest_run
        worthwhile = MOST_WORKERS if cases is None else cases // _CASES_WORTH_A_WORKER
        self._wanted = options.workers or max(1, min(usable_cores(), MOST_WORKERS, worthwhile))
        self._surely_busy = min(self._wanted, worthwhile)
        self._new_supervisor = partial(options.supervisor, max(1, usable_cores() // self._wanted))
        self._supervisors = [self._new_supervisor()]
        self._spares = Spares(self._supervisors[0].launch, self._spares_allowed)
        self._threads: list[threading.Thread] = []
        self._stopped = False

    @property
    def environment(self) -> dict[str, Any]:
        return self._supervisors[0].environment

    @property
    def workers(self) -> int:
        return len(self._supervisors)

    def open(self) -> None:
        """Starts the first worker, which tells what the stack is and how many fit. Raises ConformanceError."""
        first = self._supervisors[0]
        self._start_together()
        workers = max(1, min(self._wanted, first.free_memory // BYTES_A_WORKER))
        self._keep_only(workers)
        self._supervisors += [self._new_supervisor() for _ in range(workers - self.workers)]
        for supervisor in self._supervisors:
            supervisor.environment = first.environment  # so that each refuses any other stack
            supervisor.spares = self._spares
            supervisor.running_timeout = min(supervisor.running_timeout, self._longest_run)
        self._budget = _Budget(
            min(_HOST_BUDGET, available_bytes() // 2),
            max(1, first.free_memory - workers * BYTES_A_WORKER // 2),
        )
        self._memory_limit = MemoryLimit(self._host_limit(workers), workers, first, self._spares)
        self._most_spares = min(MOST_SPARES, usable_cores(), first.free_memory // _DEVICE_BYTES_A_SPARE)

    def _host_limit(self, workers: int) -> float:
        given = self._options.worker_memory
        return given * 2**30 if given else default_limit(workers, self._mixes_operations)

    def _start_together(self) -> None:
        """Waits only for the first. A start takes seconds, so the others do not wait to learn whether they fit."""
        together = min(self._surely_busy, int(self._host_limit(self._wanted) // _HOST_BYTES_AT_THE_START))
        self._supervisors += [self._new_supervisor() for _ in range(together - 1)]
        for supervisor in self._supervisors:
            supervisor.launch_early()
        try:
            self._supervisors[0].start()
        except NoUsableDevice:
            if self.workers == 1 or self._stopped:
                raise
            self._keep_only(1)  # the others may have taken the device, or all its memory
            self._supervisors[0].close()
            self._supervisors[0].start()

    def _keep_only(self, workers: int) -> None:
        self._supervisors, surplus = self._supervisors[:workers], self._supervisors[workers:]
        for supervisor in surplus:
            supervisor.close()

    def _spares_allowed(self) -> int:
        idle_cores = usable_cores() - sum(thread.is_alive() for thread in self._threads)
        return min(self._most_spares, max(idle_cores, _SPARES_ON_BUSY_CORES), self._memory_limit.spares_that_fit())

    def start(self, next_task: Callable[[], Task | None], abandon: Callable[[str], None]) -> None:
        """A worker ends when it gets no task. Both callbacks come from the pool's threads."""
        for supervisor in self._supervisors:
            thread = threading.Thread(target=self._work, args=(supervisor, next_task, abandon), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _work(
        self, supervisor: Supervisor, next_task: Callable[[], Task | None], abandon: Callable[[str], None]
    ) -> None:
        try:
            self._memory_limit.wait_for_room(supervisor)
            while not self._stopped and (task := next_task()):
                task(partial(self._run, supervisor))
                self._memory_limit.enforce(supervisor)
                self._memory_limit.wait_for_room(supervisor)
        except Stopped:
            pass
        except ConformanceError as error:
            abandon(str(error))
        except MemoryError:
            abandon("out of memory on the host")
        except Exception as error:
            abandon(f"a fault in the suite itself: {error!r}")
        finally:
            self._memory_limit.leave(supervisor)
            supervisor.close()

    def _run(self, supervisor: Supervisor, case: Case) -> CaseResult:
        if not self._mixes_operations:  # a fresh start gains nothing if the earlier operation comes straight back
            self._memory_limit.turn_to(supervisor, kernel_group(case))
        footprint = footprint_of(case)
        try:
            with self._budget.holding(footprint.host, footprint.device):
                result = supervisor.run(case)
            if result.status is Status.NOT_RUN and self.workers > 1:
                with self._budget.holding(float("inf"), float("inf")):  # the other workers may have had the memory
                    self._spares.clear()
                    result = supervisor.run(case)
        except Exception:
            supervisor.close()  # its worker may be in the middle of an answer
            raise
        if self.workers > 1 and self.environment.get("gpu"):  # elsewhere a start is quick, or the run is short
            self._spares.keep_one()
        return result

    def wait(self, timeout: float) -> bool:
        """Whether every worker has ended. It may return before the timeout either way."""
        if running := [thread for thread in self._threads if thread.is_alive()]:
            running[0].join(timeout)
        return not any(thread.is_alive() for thread in running)

    def stop(self) -> None:
        self._stopped = True
        self._spares.stop()
        for supervisor in self._supervisors:
            supervisor.stop()

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()
        for supervisor in self._supervisors:
            supervisor.close()
        self._spares.clear()
