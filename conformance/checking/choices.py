"""Surveys a heuristic: finds every kernel that it chooses, and a small case on which each can be checked."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from conformance.backends.protocol import Heuristics, Ranked, Unsupported
from conformance.corpus.survey import Changes, Sample, Survey, changed
from conformance.ops.case import Case
from conformance.ops.fields import InvalidCase
from conformance.results.record import Check, Choice

#: None where only running the algorithm could tell.
Kernels: TypeAlias = tuple[str, ...] | None

_SAMPLES_PER_STEP = 256  # keeps each step far below the time limit
_SHARE_ASKED_AGAIN = 1 / 32  # of the first samples, for a variant whose choices are unlike the vector's own
_SIZES_ASKED_AGAIN = 4  # of those at which one algorithm was chosen
_SIZES_NEARBY, _NEARBY_STEP = 48, 1.15  # if a variant does not choose the algorithm at any of those
_SLOW_COST = 1 << 22  # as `_cost` counts; about a quarter of a second


@dataclass(frozen=True)
class _Found:
    ranked: Ranked
    sample: Sample
    kernels: Kernels
    cost: int


@dataclass
class Surveyor:
    backend: Heuristics
    case: Case
    api: str
    #: Frees what the backend has made for a case.
    finish: Callable[[Case], None]
    #: Says which algorithm a crash would be put down to. False if it has crashed before.
    begin: Callable[[str], bool]

    def __post_init__(self) -> None:
        self._survey, self._asked = Survey(self.case.header.document), itertools.count()
        #: For each algorithm and row of the lists, the first few sizes at which it was chosen.
        self._chosen_at: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)

    def choices(self) -> list[Check]:
        """A check with no data set for each algorithm and case that is to run."""
        found, first = self._ask()
        planned: dict[tuple[str, ...], Check] = {}
        covered: set[object] = set()
        tiles: set[str] = set()
        for variant in self._survey.variants:
            for one in self._ask_again(variant, found, first) if variant else found:
                name, kernels = one.ranked.name, one.kernels
                places: list[Changes] = []
                if new := set(_identities(one.ranked, one.sample, kernels)) - covered:
                    places += self._places(one, variant, new, kernels is not None)
                    covered |= new
                if self._survey.waves and not variant and kernels is not None and one.ranked.tile not in tiles:
                    for changes in (self._survey.waves, one.sample.features | self._survey.waves):
                        if self._launched(one, changes) >= set(_identities(one.ranked, one.sample, kernels)):
                            tiles.add(one.ranked.tile)
                            places.append(changes)
                            break
                for changes in places:
                    check = Check(self.api, name, default=True, choice=Choice(one.sample.changes, changes))
                    planned[check.step] = check
        return list(planned.values())

    def _ask(self) -> tuple[list[_Found], list[Sample]]:
        """For each set of kernels, the cheapest size that is known to launch it. Also the first samples."""
        cheapest: dict[object, _Found] = {}
        samples: list[Sample] = []
        fruitful: list[Sample] = []
        times: Counter[tuple[str, str]] = Counter()
        for _ in range(self._survey.count):
            samples.append(sample := self._survey.draw(fruitful))
            if self._note(sample, times, cheapest):
                fruitful.append(sample)
        return _cheapest_first(cheapest), samples[: int(len(samples) * _SHARE_ASKED_AGAIN)]

    def _ask_again(self, variant: Changes, found: list[_Found], first: list[Sample]) -> list[_Found]:
        """A variant's choices change at much the same sizes as the vector's own, so it needs no search."""
        cheapest: dict[object, _Found] = {}
        times: Counter[tuple[str, str]] = Counter()
        for one in found:
            fresh: Counter[tuple[str, str]] = Counter()  # so that the choice is looked at, however familiar
            self._note(one.sample.under(variant), fresh, cheapest)
            times.update(fresh)
        # A size at the edge of an algorithm's range may be just outside it for the variant.
        for one in found:
            key = one.ranked.name, repr(one.sample.under(variant).features)
            for sample in self._other_sizes(one):
                if times[key]:
                    break
                self._note(sample.under(variant), times, cheapest)
        for sample in first:
            self._note(sample.under(variant), times, cheapest)
        return _cheapest_first(cheapest)

    def _other_sizes(self, one: _Found) -> Iterator[Sample]:
        """Those at which the algorithm was chosen, and then some near them."""
        chosen_at = tuple(self._chosen_at[one.ranked.name, repr(one.sample.features)])
        yield from (sample for sample in chosen_at if sample != one.sample)
        for sample in itertools.islice(itertools.cycle(chosen_at), _SIZES_NEARBY):
            yield self._survey.near(sample, _NEARBY_STEP)

    def _note(self, sample: Sample, times: Counter[tuple[str, str]], cheapest: dict[object, _Found]) -> bool:
        """Whether the first choice at this size launches a new set of kernels."""
        if next(self._asked) % _SAMPLES_PER_STEP == 0:
            self.begin("")
        with suppress(InvalidCase):
            if found := self._first_choice(changed(self.case.header.document, sample.changes), sample, times):
                key = tuple(_identities(found.ranked, sample, found.kernels))
                earlier = cheapest.setdefault(key, found)
                cheapest[key] = min(earlier, found, key=lambda one: one.cost)
                return earlier is found
        return False

    def _first_choice(self, case: Case, sample: Sample, times: Counter[tuple[str, str]]) -> _Found | None:
        """None if there is none, or if it is a familiar one."""
        sizes = [tensor.size for tensor in case.tensors]
        if not all(sizes) or max(sizes) > self._survey.most_elements:
            return None
        try:
            for ranked in self.backend.ranking(case, self.api):
                key = ranked.name, repr(sample.features)
                times[key] += 1
                if len(self._chosen_at[key]) < _SIZES_ASKED_AGAIN:
                    self._chosen_at[key].append(sample)
                # One algorithm may launch other kernels at other sizes, so it is looked at again, ever more rarely.
                if times[key] not in ((1, 32) if ranked.compiled else (1 << times[key].bit_length() - 1,)):
                    return None
                try:
                    return _Found(ranked, sample, self._rehearse(case, ranked.name), _cost(case))
                except Unsupported:
                    del times[key]
        except Unsupported:
            pass
        finally:
            self.finish(case)
        return None

    def _rehearse(self, case: Case, name: str) -> Kernels:
        if not self.begin(name):
            raise Unsupported("it has crashed")
        try:
            return self.backend.kernels_of(case, self.backend.pinned(case, self.api, name))
        except (Unsupported, MemoryError):
            raise
        except Exception:
            return None  # it fails again at its own size, where that is recorded
        finally:
            self.begin("")

    def _kernels(self, name: str, changes: Changes) -> Kernels:
        case = changed(self.case.header.document, changes)
        try:
            return self._rehearse(case, name)
        finally:
            self.finish(case)

    def _launched(self, one: _Found, changes: Changes) -> set[object]:
        """What the algorithm would cover on this case."""
        try:
            kernels = self._kernels(one.ranked.name, changes)
        except (Unsupported, InvalidCase):
            return set()
        return set() if kernels is None else set(_identities(one.ranked, one.sample, kernels))

    def _places(self, one: _Found, variant: Changes, new: set[object], rehearsed: bool) -> Iterator[Changes]:
        """Cases that between them launch the `new` kernels: small ones first, and the choice's own for the rest."""
        sample = one.sample
        if rehearsed:
            for small in self._survey.small:
                changes = sample.features | variant | small
                if rest := new - self._launched(one, changes):
                    if rest != new:
                        yield changes
                    new = rest
                else:
                    yield changes
                    return
            if not one.ranked.compiled:
                sample = self._cheaper(one, variant, new)
        yield variant | sample.changes

    def _cheaper(self, one: _Found, variant: Changes, new: set[object]) -> Sample:
        """Halves the sizes of a slow case for as long as it launches the same kernels."""
        sample, cost = one.sample, one.cost
        while cost > _SLOW_COST:
            halves = self._survey.halved(sample)
            half = next((half for half in halves if self._launched(one, variant | half.changes) >= new), None)
            if half is None:
                break
            sample, cost = half, _cost(changed(self.case.header.document, variant | half.changes))
        return sample


def _cheapest_first(cheapest: dict[object, _Found]) -> list[_Found]:
    return sorted(cheapest.values(), key=lambda one: one.cost)


def _cost(case: Case) -> int:
    return sum(tensor.size for tensor in case.tensors) + case.flops // 256


def _identities(ranked: Ranked, sample: Sample, kernels: Kernels) -> list[object]:
    """What a check of this choice covers. Without the kernels' names, each algorithm counts as a kernel."""
    names = kernels or (ranked.name,)
    return [(name, repr(sample.features)) for name in names] if ranked.compiled else list(names)
