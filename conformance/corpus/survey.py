"""A vector's `survey`: the sizes at which a library's heuristic is asked, and the small cases that check its choices.

A set of changes maps paths of fields, as in a sweep, to their values. docs/surveys.md describes the format.
"""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from conformance.corpus.schemas import brief, canonical, load_schema
from conformance.corpus.sweep import assign, schema_at
from conformance.ops import parse_case
from conformance.ops.case import Case
from conformance.ops.fields import Document

Changes: TypeAlias = dict[str, Any]

_MOST_ELEMENTS = 1 << 32
# Rare choices lie near other rare ones, so most sizes are drawn near one that showed a new kernel.
_SHARE_NEARBY, _LARGEST_STEP = 0.7, 1.6


def changed(document: Document, changes: Mapping[str, Any]) -> Case:
    """The case with other values in some fields, and no survey. Raises InvalidCase."""
    edited = {name: value for name, value in document.items() if name != "survey"}
    for path in sorted(changes):
        assign(edited, path, changes[path])
    return parse_case(edited)


@dataclass(frozen=True)
class Sample:
    #: The values from lists, such as a filter's size. A choice keeps these unless a fallback changes them.
    features: Changes
    #: The values from ranges.
    sizes: Changes

    @property
    def changes(self) -> Changes:
        return self.features | self.sizes

    def under(self, variant: Changes) -> "Sample":
        """A variant's sizes are those of its small case, so they are left out."""
        others = {path: value for path, value in variant.items() if path not in self.sizes}
        return Sample(self.features | others, self.sizes)


class Survey:
    def __init__(self, document: Document) -> None:
        """`document["survey"]` has passed its schema."""
        given, self._schema = document["survey"], load_schema(f"ops/{document['op']}")
        self.count: int = given["count"]
        self.most_elements: int = given.get("most_elements", _MOST_ELEMENTS)
        axes = {tuple(map(str.strip, key.split(","))): values for key, values in sorted(given["sizes"].items())}
        self._ranges = {paths: values for paths, values in axes.items() if isinstance(values, dict)}
        self._lists = [
            [self._canonical(_row(paths, row)) for row in values]
            for paths, values in axes.items()
            if isinstance(values, list)
        ]
        #: The case's own sizes come first.
        self.small: list[Changes] = [{}, *map(self._canonical, given.get("fallbacks", ()))]
        self.variants: list[Changes] = [{}, *map(self._canonical, given.get("variants", ()))]
        self.waves: Changes = self._canonical(given.get("waves", {}))
        # Only `random()` is promised to give the same numbers in every version of Python.
        self._random = random.Random(0).random

    def _canonical(self, changes: Changes) -> Changes:
        return {path: canonical(value, schema_at(self._schema, path)) for path, value in changes.items()}

    def draw(self, fruitful: list[Sample]) -> Sample:
        """`fruitful` are the earlier samples that showed a new kernel, oldest first. No seed plays a part."""
        if fruitful and self._random() < _SHARE_NEARBY:
            return self.near(fruitful[int(len(fruitful) * math.sqrt(self._random()))], _LARGEST_STEP)
        wanted = [one["from"] * (one["to"] / one["from"]) ** self._random() for one in self._ranges.values()]
        return self._rounded({path: value for rows in self._lists for path, value in self._pick(rows).items()}, wanted)

    def near(self, sample: Sample, factor: float) -> Sample:
        """With each size larger or smaller by up to that factor."""
        wanted = [sample.sizes[paths[0]] * factor ** (2 * self._random() - 1) for paths in self._ranges]
        return self._rounded(sample.features, wanted)

    def _rounded(self, features: Changes, wanted: list[float]) -> Sample:
        sizes: Changes = {}
        for (paths, given), size in zip(self._ranges.items(), wanted, strict=True):
            multiple = self._pick(given.get("multiples", [1]))
            within = min(max(size, given["from"]), given["to"])
            sizes |= dict.fromkeys(paths, max(1, round(within / multiple)) * multiple)
        return Sample(features, sizes)

    def halved(self, sample: Sample) -> Iterator[Sample]:
        """With each size halved in turn, the largest first. A size keeps its alignment, up to 64."""
        for paths in sorted(self._ranges, key=lambda paths: -sample.sizes[paths[0]]):
            size = sample.sizes[paths[0]]
            alignment = math.gcd(size, 64)
            half = (size // alignment // 2 | (alignment < 64)) * alignment
            if self._ranges[paths]["from"] <= half < size:
                yield Sample(sample.features, sample.sizes | dict.fromkeys(paths, half))

    def _pick(self, options: list[Any]) -> Any:
        return options[int(len(options) * self._random())]

    def stated_changes(self) -> Iterator[Changes]:
        """Each that the vector spells out, and the two ends of its ranges."""
        yield from (*self.small, *self.variants, self.waves, *(row for rows in self._lists for row in rows))
        for end in ("from", "to"):
            yield {path: given[end] for paths, given in self._ranges.items() for path in paths}


def _row(paths: tuple[str, ...], row: Any) -> Changes:
    if len(paths) > 1 and not (isinstance(row, list) and len(row) == len(paths)):
        raise ValueError(f"{brief(row)} is not a list of {len(paths)} values, one for each path")
    return dict(zip(paths, row if len(paths) > 1 else [row], strict=True))
