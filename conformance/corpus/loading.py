"""Turns vector files into cases, finding every problem before anything runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.corpus.reading import read_json_leniently
from conformance.corpus.schemas import Schema, brief, canonical, load_schema, operations, suggestion, violations
from conformance.corpus.selection import Selection
from conformance.corpus.sweep import Sweep
from conformance.errors import BadInput
from conformance.ops import parse_case
from conformance.ops.case import Case, Tier
from conformance.ops.fields import Document, InvalidCase
from conformance.resources import VECTORS

FORMAT_VERSION = 1
MAX_CASES = 1_000_000


@dataclass(frozen=True)
class _Vector:
    place: str
    folder: Path | None
    document: Document
    sweep: Sweep


def select_cases(selection: Selection) -> list[Case]:
    """The selected cases in corpus order, before sharding. Raises BadInput, also if there are none."""
    tier = selection.effective_tier

    def wanted(document: Document) -> bool:
        return tier.includes(Tier(document.get("tier", "smoke"))) and selection.takes(document["id"])

    if selection.vectors:
        cases = [case for case in load_cases(selection.vectors) if wanted(case.header.document)]
    else:
        # The tests validate the shipped corpus, so only what will run is built.
        loader = _Loader(lambda vector: selection.may_take_from(vector["id"]), wanted)
        cases = loader.cases(loader.read([VECTORS]))
    if not cases:
        narrowed = f" matches --select {' '.join(selection.select)}" if selection.select else ""
        raise BadInput(f"nothing to run: no case of tier {tier}{narrowed}")
    return cases


def shard_of(cases: Sequence[Case], selection: Selection) -> list[Case]:
    """Dealt in order of id, so that machines agree whatever order they read the files in."""
    if selection.shard is None:
        return list(cases)
    taken = set(sorted(case.id for case in cases)[selection.shard.index - 1 :: selection.shard.count])
    if not taken:
        raise BadInput(f"nothing to run: shard {selection.shard} of {len(cases)} case(s) is empty")
    return [case for case in cases if case.id in taken]


def load_cases(paths: Iterable[Path]) -> list[Case]:
    """Every case in these files and folders. Raises BadInput."""
    loader = _Loader()
    return loader.cases(loader.read(paths))


def cases_of(vectors: Iterable[Document], folder: Path | None = None) -> list[Case]:
    """The same, for vectors that are already in memory."""
    loader = _Loader()
    return loader.cases(list(loader.vectors(list(vectors), "", folder)))


@dataclass
class _Loader:
    wants_vector: Callable[[Document], bool] = lambda vector: True
    wants_case: Callable[[Document], bool] = lambda document: True
    problems: list[str] = field(default_factory=list)
    _places: dict[str, str] = field(default_factory=dict)
    _checked: dict[tuple[str, str, str], list[tuple[str, str]]] = field(default_factory=dict)

    def read(self, paths: Iterable[Path]) -> list[_Vector]:
        vectors: list[_Vector] = []
        for path in self._files(paths):
            try:
                document, duplicates = read_json_leniently(path)
                self.problems += duplicates
                vectors += self.vectors(self._vector_list(document, path), f"{path}: ", path.parent)
            except BadInput as error:
                self.problems += error.problems
        return vectors

    def _files(self, paths: Iterable[Path]) -> Iterable[Path]:
        files: dict[Path, Path] = {}
        for path in paths:
            found = [path]
            if path.is_dir():
                found = sorted(
                    file
                    for file in path.rglob("*.[jJ][sS][oO][nN]")
                    if not file.is_dir() and not any(part.startswith(".") for part in file.relative_to(path).parts)
                )
                if not found:
                    self.problems.append(f"{path}: holds no .json file")
            files.update({file.resolve(): file for file in found})
        return files.values()

    def _vector_list(self, document: Any, path: Path) -> list[Any]:
        if not isinstance(document, dict):
            raise BadInput(f'{path}: expected {{"version": 1, "vectors": [...]}}, not {brief(document)}')
        refuse_newer_version(document, FORMAT_VERSION, path)
        schema = load_schema("vector-file")
        shallow = {**schema, "properties": {**schema["properties"], "vectors": {"type": "array"}}}
        self.problems += [f"{path}: {name}: {cause}" for name, cause in violations(document, shallow)]
        vectors = document.get("vectors")
        return vectors if isinstance(vectors, list) else []

    def vectors(self, listed: list[Any], prefix: str, folder: Path | None) -> Iterator[_Vector]:
        for number, vector in enumerate(listed, 1):
            if not isinstance(vector, dict):
                self.problems.append(f"{prefix}vector {number}: {brief(vector)} is not an object")
                continue
            named = isinstance(vector.get("id"), str)
            place = prefix + (vector["id"] if named else f"vector {number}")
            if named and vector["id"] in self._places:
                self.problems.append(f"{place}: id: duplicate vector id, first used in {self._places[vector['id']]}")
            elif named:
                self._places[vector["id"]] = f"{prefix}vector {number}"
            if named and not self.wants_vector(vector):
                continue
            try:
                document, schema = self._canonical(vector)
                yield _Vector(place, folder, document, Sweep(document, schema))
            except InvalidCase as error:
                self.problems += [f"{place}: {name}: {cause}" for name, cause in error.problems]

    def _canonical(self, vector: dict[str, Any]) -> tuple[Document, Schema]:
        op = canonical(vector.get("op"), {"enum": operations()})
        if op not in operations():
            cause = "is required" if op is None else f"{brief(op)} is not one of {', '.join(operations())}"
            raise InvalidCase([("op", cause)])
        schema = load_schema(f"ops/{op}")
        document = canonical({**vector, "op": op}, schema)
        if "id" not in document or any(self._field_problems(document, name) for name in ("id", "sweep")):
            raise InvalidCase(self._schema_problems(document, complete="sweep" not in document))
        return document, schema

    def _field_problems(self, document: Document, name: str) -> list[tuple[str, str]]:
        """The schemas relate no field to another, so each distinct value is checked once."""
        if name not in document:
            return []
        key = (document["op"], name, repr(document[name]))
        if key not in self._checked:
            properties = load_schema(f"ops/{document['op']}")["properties"]
            if name in properties:
                self._checked[key] = violations(document[name], properties[name], name)
            else:
                self._checked[key] = [(name, f"unknown field; {suggestion(name, properties)}")]
        return self._checked[key]

    def _schema_problems(self, document: Document, complete: bool, skip: str = "") -> list[tuple[str, str]]:
        schema = load_schema(f"ops/{document['op']}")
        required = schema["required"] + (schema["else"]["required"] if complete else [])
        problems = [(name, "is required") for name in required if name not in document]
        return problems + [found for name in document if name != skip for found in self._field_problems(document, name)]

    def cases(self, vectors: list[_Vector]) -> list[Case]:
        count = sum(vector.sweep.count for vector in vectors)
        if count > MAX_CASES:
            place = max(vectors, key=lambda vector: vector.sweep.count).place
            self.problems.append(f"{place}: sweep: the corpus has {count:,} cases; the limit is {MAX_CASES:,}")
        cases = [] if count > MAX_CASES else [case for vector in vectors for case in self._expand(vector)]
        if self.problems:
            raise BadInput(self.problems)
        return cases

    def _expand(self, vector: _Vector) -> Iterator[Case]:
        seen: set[str] = set()
        first_seen_in: dict[tuple[str, str], str] = {}
        try:
            for case_id, document in vector.sweep:
                try:
                    if case_id in seen:
                        raise InvalidCase([("sweep", "duplicate case id: a value is listed twice")])
                    seen.add(case_id)
                    if not self.wants_case(document):
                        continue
                    if problems := self._schema_problems(document, complete=True, skip="id"):
                        raise InvalidCase(problems)
                    yield parse_case(document, vector.folder)
                except InvalidCase as error:
                    for problem in error.problems:
                        first_seen_in.setdefault(problem, case_id.removeprefix(vector.document["id"]))
        except InvalidCase as error:
            first_seen_in.update(dict.fromkeys(error.problems, ""))
        self.problems += [f"{vector.place}{label}: {name}: {cause}" for (name, cause), label in first_seen_in.items()]


def refuse_newer_version(document: Document, supported: int, path: Path) -> None:
    version = document.get("version")
    if isinstance(version, int | float) and version > supported:
        raise BadInput(f"{path}: version: {version} is newer than this release reads ({supported}); upgrade it")
