"""Makes a failing case smaller for as long as the same engine shows the same kind of finding."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from conformance.corpus.loading import load_cases
from conformance.corpus.selection import splits_in
from conformance.errors import BadInput
from conformance.hunting.draft import Draft
from conformance.hunting.failures import Failure, KnownDefects, failures_in
from conformance.hunting.simplifications import with_fewer_features, with_plainer_data
from conformance.ops.case import Case
from conformance.ops.shrinking import Number
from conformance.results.record import FindingKind, Status
from conformance.results.stack import Environment, describe_stack
from conformance.scheduling.pool import RunCase
from conformance.scheduling.supervisor import Stopped

_LONGEST_SCAN = 4096


class _GiveUp(Exception):
    """The message says why shrinking ended early."""


class Shrinker:
    """Keeps the best case so far in `path`, from the moment it is made."""

    def __init__(
        self, start: Failure, known: KnownDefects, backend: str, environment: Environment, path: Path, name: str
    ) -> None:
        """`name` is the id of the vector that it writes."""
        self._start, self._known, self._environment, self.path = start, known, environment, path
        self._stack, self._on_gpu = describe_stack(backend, environment), bool(environment.get("gpu"))
        self._tried: set[str] = set()
        self._value_files: set[str] = set()
        self._unjudged: list[str] = []
        self.tries = 0
        self._keep(Draft.of(start.engine_vector() | {"id": name}, start.case), start)

    def shrink(self, run: RunCase, deadline: float) -> str:
        """Returns why there may be more to gain, or nothing. `deadline` is on the monotonic clock. Raises RunBroken."""
        if self._on_gpu and self._start.finding.kind is FindingKind.TIMEOUT:
            return "a hang is not repeated on a GPU"
        self._run, self._deadline = run, deadline
        # Cheapest first. Any gain may let the earlier passes gain again.
        passes: list[Callable[[], bool]] = [
            lambda: self._lower_numbers(_powers_of_two),
            lambda: self._simplify(with_fewer_features),
            lambda: self._lower_numbers(_steps_down),
            lambda: self._simplify(with_plainer_data),
            lambda: self._lower_numbers(_scan),
        ]
        with tempfile.TemporaryDirectory() as scratch:
            self._scratch = Path(scratch)
            try:
                while any(one() for one in passes):
                    pass
            except Stopped:
                return "the time ran out"
            except KeyboardInterrupt:
                return "interrupted"
            except _GiveUp as reason:
                return str(reason)
        return f"{len(self._unjudged)} smaller case(s) could not be run: {self._unjudged[0]}" if self._unjudged else ""

    def _simplify(self, candidates: Callable[[Draft], Iterable[Draft]]) -> bool:
        gained = False
        while any(map(self._try, candidates(self._draft))):
            gained = True
        return gained

    def _lower_numbers(self, values_for: Callable[[Number], Iterable[int]]) -> bool:
        gained = False
        for index in range(len(self._numbers())):
            while any(map(self._try, self._lowered(index, values_for))):
                gained = True
        return gained

    def _numbers(self) -> list[Number]:
        return list(self._draft.steps.numbers(self._draft.vector))

    def _lowered(self, index: int, values_for: Callable[[Number], Iterable[int]]) -> Iterator[Draft]:
        number = self._numbers()[index]
        for value in values_for(number):
            if number.least <= value < number.value:
                draft = self._draft.edited()
                number.lower(draft.vector, value)
                yield draft

    def _try(self, draft: Draft) -> bool:
        """Takes the draft as the best one if it shows the finding."""
        if time.monotonic() >= self._deadline:
            raise Stopped
        try:
            case = draft.case(self._scratch)
        except BadInput:
            return False
        if case.digest in self._tried:
            return False
        self._tried.add(case.digest)
        failure = None
        if self._start.finding.kind is FindingKind.CRASH and self.best.check.algorithm != self._start.symptom.family:
            # Each crash costs two new processes, so one configuration goes before its whole engine.
            failure = self._failure_in(
                replace(case, header=replace(case.header, algorithms=(self.best.check.algorithm,)))
            )
        if failure := failure or self._failure_in(case):
            self._keep(draft, failure)
        return failure is not None

    def _failure_in(self, case: Case) -> Failure | None:
        if max(map(splits_in, case.header.algorithms), default=1) > max(case.terms, 1):
            return None  # such a call has hung a GPU, and naming it would lift the backend's guard
        self.tries += 1
        result = self._known.mark(self._run(case), self._environment)
        if result.outcome in (Status.ERROR, Status.NOT_RUN):
            self._unjudged.append(result.reason)
        found = failures_in(case, result)
        if self._on_gpu and any(one.finding.kind is FindingKind.TIMEOUT for one in found):
            raise _GiveUp(f"a smaller case hung the GPU: {case.header.document}")
        # A new defect must not turn into a known one of the same engine.
        alike = (one for one in found if self._start.finding.waiver or not one.finding.waiver)
        return next((one for one in alike if one.symptom == self._start.symptom), None)

    def _keep(self, draft: Draft, failure: Failure) -> None:
        draft.save(self.path, description=str(failure), source=f"{self._start.case.id}; {self._stack}")
        (case,) = load_cases([self.path])
        vector = dict(case.header.document)
        self._draft, self.best = Draft.of(vector, case), replace(failure, case=case)
        entries = (draft.steps.entry(vector, tensor.name) for tensor in case.inputs)
        files = {given["file"] for given in entries if isinstance(given, dict) and "file" in given}
        for name in self._value_files - files:
            (self.path.parent / name).unlink(missing_ok=True)
        self._value_files = files


def _powers_of_two(number: Number) -> list[int]:
    """Upwards, so that the cheap cases come first."""
    return sorted({number.least, 3, *(1 << power for power in range(number.value.bit_length()))})


def _steps_down(number: Number) -> list[int]:
    """By powers of two, which keep the value's alignment and its remainder in a tile."""
    return [number.value - (1 << power) for power in reversed(range(number.value.bit_length()))]


def _scan(number: Number) -> Iterator[int]:
    """Every smaller size with the same remainder, for defects that show only here and there."""
    if number.is_size:
        for step in (64, 8, 1) if number.value <= 64 else (64, 8):
            yield from range(number.value % step, number.value, step)[:_LONGEST_SCAN]
