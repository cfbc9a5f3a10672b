"""Which cases each worker of a run gets, and in which order.

Surveys and compiling keep the cores busy, while the many small cases of the largest operations keep the GPU busy. So
each of the three has a third of the workers from the start, and neither the cores nor the GPU wait for the other.
"""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from conformance.ops.case import Case

_LONGEST_BATCH = 8

_Group = deque[list[Case]]


class _Queue(Enum):
    #: The longest first, to leave no tail.
    SURVEYS = auto()
    #: The largest operations first. A worker keeps a group to itself, so no other loads its kernels.
    COMMON = auto()
    #: The smallest operations first. They have the slowest cases, as their kernels are compiled at run time.
    RARE = auto()


def kernel_group(case: Case) -> tuple[str, ...]:
    """Cases of different groups have few kernels in common."""
    return (case.id,) if _is_survey(case) else (case.op, case.dtype, case.header.document.get("kind", ""))


class Batches:
    """Safe from any thread."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._surveys = deque(
            sorted(filter(_is_survey, cases), key=lambda one: -one.header.document["survey"]["count"])
        )
        groups: dict[tuple[str, ...], list[Case]] = {}
        for case in itertools.filterfalse(_is_survey, cases):
            groups.setdefault(kernel_group(case), []).append(case)
        counts = Counter(case.op for group in groups.values() for case in group)
        in_order = sorted(groups.values(), key=lambda group: (counts[group[0].op], group[0].op, len(group)))
        #: Those that no worker has to itself, from rare to common.
        self._groups = deque(deque(_alike(group)) for group in in_order)
        #: By thread.
        self._queues: dict[int, _Queue] = {}
        self._own: dict[int, _Group] = {}
        self._lock = threading.Lock()

    def take(self) -> list[Case]:
        """The next cases for the calling thread, which has finished its last. Empty if none are left."""
        worker = threading.get_ident()
        with self._lock:
            if not self._own.get(worker):
                queue = self._join_a_queue(worker)
                if queue is _Queue.SURVEYS:
                    return [self._surveys.popleft()]
                if queue is _Queue.RARE:
                    batch = self._groups[0].popleft()
                    if not self._groups[0]:
                        self._groups.popleft()
                    return batch
                self._own[worker] = self._groups.pop() if queue else self._most_in_need_of_help()
            return self._own[worker].popleft() if self._own[worker] else []

    def _join_a_queue(self, worker: int) -> _Queue | None:
        """The one with the fewest workers, of those that have cases."""
        last = self._queues.pop(worker, None)
        sizes = Counter(self._queues.values())
        waiting = [queue for queue in _Queue if (self._surveys if queue is _Queue.SURVEYS else self._groups)]
        if queue := min(waiting, key=lambda one: (sizes[one], one is not last), default=None):
            self._queues[worker] = queue
        return queue

    def _most_in_need_of_help(self) -> _Group:
        workers = Counter(map(id, self._own.values()))
        return max(self._own.values(), key=lambda group: len(group) / workers[id(group)], default=deque())


def _is_survey(case: Case) -> bool:
    return "survey" in case.header.document


def _alike(cases: Iterable[Case]) -> Iterable[list[Case]]:
    """Neighbours with one definition go to one worker, which then runs the oracle once."""
    for _, group in itertools.groupby(cases, key=lambda case: case.definition()):
        alike = list(group)
        yield from (alike[at : at + _LONGEST_BATCH] for at in range(0, len(alike), _LONGEST_BATCH))
