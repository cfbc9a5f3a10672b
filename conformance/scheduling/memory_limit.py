"""Keeps the host memory that the workers hold within a limit.

cuDNN and cuBLAS keep every kernel that they have loaded, about a gigabyte for each library in each
process, and give it back only when the process ends. So a worker that turns to other kernels starts
afresh if it holds more than its share. If that is not enough, workers rest until there is room.
"""

import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from conformance.host_memory import available_bytes
from conformance.scheduling.spares import Spares
from conformance.scheduling.supervisor import Supervisor

#: Unless --workers asks for more.
MOST_WORKERS = 16
#: What one holds on the device, and on the host once both libraries have loaded their kernels.
BYTES_A_WORKER = 2 << 30

_USUAL_LIMIT = 15 << 30
_SHARE_OF_FREE = 0.75
# Spares may have this much even when the workers fill the limit. Those that can start afresh then make room.
_SHARE_FOR_SPARES = 1 / 8
_LEAST_WORTH_A_START = 1 / 3  # of a worker's share
_SECONDS_OF_A_LONG_CASE = 10.0


def default_limit(workers: int, mixes_operations: bool) -> float:
    """Workers that mix operations need both libraries all the time."""
    wanted = workers * BYTES_A_WORKER if mixes_operations else _USUAL_LIMIT * max(1, workers / MOST_WORKERS)
    return min(wanted, _SHARE_OF_FREE * available_bytes())


@dataclass
class _Usage:
    size: int = 0
    #: The group of its last case, and what the process had gained before it turned to that group.
    group: Hashable = None
    left_over: int = 0
    measured: float = field(default_factory=time.monotonic)


class MemoryLimit:
    """One worker always goes on, whatever it holds."""

    def __init__(self, limit: float, workers: int, first: Supervisor, spares: Spares) -> None:
        self._limit, self._share, self._spares = limit, limit / workers, spares
        self._fresh = self._last_rested = max(1, first.resident_bytes())
        self._working = {first: _Usage(self._fresh)}
        self._changed = threading.Condition()

    def spares_that_fit(self) -> int:
        with self._changed:
            room = self._limit - self._held
        return int(max(room, _SHARE_FOR_SPARES * self._limit) // self._fresh)

    @property
    def _held(self) -> int:
        return sum(usage.size for usage in self._working.values())

    def wait_for_room(self, supervisor: Supervisor) -> None:
        with self._changed:
            if supervisor not in self._working:
                self._changed.wait_for(self._has_room)
                self._working[supervisor] = _Usage(self._fresh)

    def _has_room(self) -> bool:
        """For one more of the average size. Those that have only just started count as that too."""
        grown = [usage.size for usage in self._working.values() if usage.size > self._fresh] or [self._last_rested]
        return not self._working or (len(self._working) + 1) * sum(grown) / len(grown) <= self._limit

    def turn_to(self, supervisor: Supervisor, group: Hashable) -> None:
        """Before a case. May end the worker's process, which could not be done in the middle of a long one."""
        own = self._working[supervisor]
        if group != own.group:
            size = supervisor.resident_bytes() if own.group else 0
            if size > max(self._share, 2 * self._fresh):
                supervisor.close()
                size = 0
            with self._changed:
                own.group, own.size, own.left_over = group, max(size, self._fresh), max(0, size - self._fresh)

    def _is_stale(self, usage: _Usage) -> bool:
        """Whether a fresh start would free enough to be worth its time."""
        return usage.left_over > self._share * _LEAST_WORTH_A_START

    def _measure(self, own: Supervisor) -> None:
        """Also those that have long been in one case. What a short case holds is soon given back."""
        now = time.monotonic()
        with self._changed:
            working = list(self._working.items())
        for supervisor, usage in working:
            if supervisor is own or now - usage.measured > _SECONDS_OF_A_LONG_CASE:
                usage.size, usage.measured = max(self._fresh, supervisor.resident_bytes()), now

    def enforce(self, supervisor: Supervisor) -> None:
        """Between two tasks. May end the worker's process."""
        self._measure(supervisor)
        in_spares = self._spares.resident_bytes()
        with self._changed:
            usages, own = self._working.values(), self._working[supervisor]
            restarts = self._held + in_spares > self._limit and self._is_stale(own)
            needed = self._held - sum(usage.left_over for usage in usages if self._is_stale(usage))
            rests = needed > self._limit and len(usages) > 1
            if rests:
                self._last_rested = self._working.pop(supervisor).size
            elif restarts:
                self._working[supervisor] = _Usage(self._fresh)
            if self._has_room():
                self._changed.notify()
        if restarts or rests:
            supervisor.close()

    def leave(self, supervisor: Supervisor) -> None:
        """The worker has ended for good. One that rests takes its place, if only to find that no work is left."""
        with self._changed:
            self._working.pop(supervisor, None)
            self._changed.notify_all()
