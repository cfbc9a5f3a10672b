"""Turns vector files into cases, finding every problem before anything runs."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from conformance.collector import collector_paused
from conformance.corpus.covering import CoveringSweep
from conformance.corpus.reading import read_json_leniently, refuse_newer_version
from conformance.corpus.schemas import Problem, brief, canonical, load_schema, operations, schema_of, suggestion
from conformance.corpus.selection import Selection
from conformance.corpus.sweep import MAX_CASES, Sweep
from conformance.corpus.validation import FieldChecker, check_survey, plain_vector_acceptor, required_fields, violations
from conformance.errors import BadInput
from conformance.ops import parse_case
from conformance.ops.case import Case, Tier
from conformance.ops.fields import Document, InvalidCase
from conformance.resources import VECTORS

FORMAT_VERSION = 1
MOST_BUILT_TO_LIST = 10_000

_MOST_CAUSES = 10  # shown for one field of one vector
_START_OF_A_REPORT = re.compile(rb'\{\s*"version": \d+,\s*"verdict":')


class _Vector(NamedTuple):
    place: str
    folder: Path | None
    document: Document
    #: None if there is none, and the document has passed its schema.
    sweep: Sweep | CoveringSweep | None = None

    @property
    def cases(self) -> int:
        return self.sweep.count if self.sweep else 1


class _Entry(NamedTuple):
    id: str
    document: Document
    #: None beyond the loader's `most_built`.
    case: Case | None


def select_cases(selection: Selection) -> list[Case]:
    """The selected cases in corpus order, before sharding. Raises BadInput, also if there are none."""
    return _built(_select(selection, MAX_CASES))


@collector_paused()
def list_ids(selection: Selection) -> tuple[list[str], bool]:
    """The ids in the selected shard, and whether the shape rules were applied to all. Raises BadInput.

    Building a case takes several times as long as naming it, so only the first `MOST_BUILT_TO_LIST` are built.
    """
    entries = _select(selection, MOST_BUILT_TO_LIST)
    return _in_shard([entry.id for entry in entries], selection), all(entry.case for entry in entries)


def _built(entries: Iterable[_Entry]) -> list[Case]:
    return [entry.case for entry in entries if entry.case]


def _select(selection: Selection, most_built: int) -> list[_Entry]:
    tier = selection.effective_tier
    cases = _matching(selection, tier, most_built)
    # Each glob must match: a mistyped one would otherwise leave its cases out of a green run.
    problems = []
    for glob in selection.select:
        alone = replace(selection, select=(glob,))
        if not any(alone.takes(case.id) for case in cases):
            tiers = {entry.document["tier"] for entry in _matching(alone, Tier.FULL, most_built=0)}
            hint = next((f"; --tier {higher} has some" for higher in Tier if higher in tiers), "")
            problems.append(f"nothing to run: no case of tier {tier} matches --select {glob}{hint}")
    if problems or not cases:
        raise BadInput(problems or f"nothing to run: no case of tier {tier}")
    return cases


def _matching(selection: Selection, tier: Tier, most_built: int) -> list[_Entry]:
    tiers = {one.value for one in Tier if tier.includes(one)}

    def wanted(document: Document) -> bool:
        return document.get("tier", "smoke") in tiers and selection.takes(document["id"])

    def may_be_wanted(vector: Document) -> bool:
        in_tier = vector.get("tier", "smoke") in tiers or "tier" in str(list(vector.get("sweep", ())))
        return in_tier and selection.may_take_from(vector["id"])

    if selection.vectors:
        loader = _Loader(most_built=most_built)
        entries = [entry for entry in loader.entries(loader.read(selection.vectors)) if wanted(entry.document)]
    else:  # the tests validate the shipped corpus, so only what will run is built
        loader = _Loader(may_be_wanted, wanted, most_built)
        entries = loader.entries(loader.read([VECTORS]))
    return entries + [entry for entry in _workload(selection, loader) if selection.takes(entry.id)]


def _workload(selection: Selection, corpus: "_Loader") -> list[_Entry]:
    """Its ids must differ from all of the corpus's, in any tier."""
    loader = _Loader(most_built=corpus.most_built, places=corpus.places)
    entries = loader.entries(loader.read(selection.also_vectors))
    if selection.also_vectors and not entries:
        raise BadInput(f"--also-vectors {selection.also_vectors[0]}: there are no vectors")
    return entries


def workload_vectors(selection: Selection) -> list[str]:
    """The ids of the vectors that `--also-vectors` adds. Raises BadInput."""
    loader = _Loader()
    vectors = loader.read(selection.also_vectors)
    if loader.problems:
        raise BadInput(loader.problems)
    return [vector.document["id"] for vector in vectors]


def shard_of(cases: Sequence[Case], selection: Selection) -> list[Case]:
    taken = set(_in_shard([case.id for case in cases], selection))
    return [case for case in cases if case.id in taken]


def _in_shard(ids: list[str], selection: Selection) -> list[str]:
    """Dealt in order of id, so that machines agree whatever order they read the files in."""
    if selection.shard is None:
        return ids
    taken = set(sorted(ids)[selection.shard.index - 1 :: selection.shard.count])
    if not taken:
        raise BadInput(f"nothing to run: shard {selection.shard} of {len(ids)} case(s) is empty")
    return [case_id for case_id in ids if case_id in taken]


def load_cases(paths: Iterable[Path]) -> list[Case]:
    """Every case in these files and folders. Raises BadInput."""
    loader = _Loader()
    return _built(loader.entries(loader.read(paths)))


def cases_of(vectors: Iterable[Document], folder: Path | None = None) -> list[Case]:
    """The same, for vectors that are already in memory."""
    loader = _Loader()
    copies = canonical(list(vectors), {})  # the cases keep their documents, and the caller may change its own
    return _built(loader.entries(list(loader.vectors(copies, "", folder))))


def vector_files(paths: Iterable[Path], problems: list[str]) -> list[Path]:
    """The files named, and the .json files under the folders named, each once."""
    files: dict[str, Path] = {}
    for path in paths:
        found = sorted(_json_files_under(path, problems)) if os.path.isdir(path) else [path]  # noqa: PTH112 (never raises)
        if not found:
            problems.append(f"{path}: holds no .json file")
        files.update({os.path.realpath(file): file for file in found})
    return list(files.values())


def _json_files_under(top: Path, problems: list[str]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        problems.append(f"{error.filename}: cannot be read: {error.strerror}")

    visited = set()
    for folder, folders, names in os.walk(top, onerror=unreadable, followlinks=True):
        if os.path.realpath(folder) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(folder, name) for name in names if name.lower().endswith(".json") and name[0] != ".")
        yield from (file for file in files if not _is_a_report(file))


def _is_a_report(path: Path) -> bool:
    """A run writes its report first, and by default under the working directory, which may hold the vectors."""
    with suppress(OSError):
        if path.name == "report.json" and path.is_file():
            with path.open("rb") as stream:
                return bool(_START_OF_A_REPORT.match(stream.read(100)))
    return False


@dataclass
class _Loader:
    wants_vector: Callable[[Document], bool] = lambda vector: True
    wants_case: Callable[[Document], bool] = lambda document: True
    most_built: int = MAX_CASES
    problems: list[str] = field(default_factory=list)
    #: Where each vector's id was first used.
    places: dict[str, str] = field(default_factory=dict)
    _checkers: dict[tuple[str, str], FieldChecker] = field(default_factory=dict)

    @collector_paused()
    def read(self, paths: Iterable[Path]) -> list[_Vector]:
        vectors: list[_Vector] = []
        for path in vector_files(paths, self.problems):
            try:
                document, duplicates = read_json_leniently(path)
                self.problems += duplicates
                vectors += self.vectors(self._vector_list(document, path), f"{path}: ", path.parent)
            except BadInput as error:
                self.problems += error.problems
        return vectors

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
            if named and vector["id"] in self.places:
                self.problems.append(f"{place}: id: duplicate vector id, first used in {self.places[vector['id']]}")
            elif named:
                self.places[vector["id"]] = f"{prefix}vector {number}"
            if named and not self.wants_vector(vector):
                continue
            if vector.get("op") in operations() and plain_vector_acceptor(vector["op"])(vector):
                yield _Vector(place, folder, vector)
                continue
            try:
                yield _Vector(place, folder, *self._with_sweep(vector))
            except InvalidCase as error:
                self.problems += [f"{place}: {name}: {cause}" for name, cause in error.problems]

    def _with_sweep(self, vector: dict[str, Any]) -> tuple[Document, Sweep | CoveringSweep]:
        op = canonical(vector.get("op"), {"enum": operations()})
        if op not in operations():
            cause = "is required" if op is None else f"{brief(op)} is not one of {', '.join(operations())}"
            raise InvalidCase([("op", cause)])
        schema = schema_of(op)
        document = canonical({**vector, "op": op}, schema)
        missing = _missing(document, complete="sweep" not in document)
        sweep_problems = self._field_problems(document, document.keys() & {"sweep"})
        try:
            form = CoveringSweep if not sweep_problems and "covering" in document.get("sweep", ()) else Sweep
            sweep = None if sweep_problems else form(document, schema)
        except InvalidCase as error:
            sweep, sweep_problems = None, error.problems
        if sweep is None or "id" in dict(missing) or self._field_problems(document, ["id"]):
            others = self._field_problems(document, [name for name in document if name != "sweep"])
            raise InvalidCase(missing + others + sweep_problems)
        return document, sweep

    def _field_problems(self, document: Document, names: Iterable[str]) -> list[Problem]:
        """The schemas relate no field to another, so each is checked by itself."""
        op, problems = document["op"], []
        for name in names:
            checker = self._checkers.get((op, name))
            if checker is None:
                properties = schema_of(op)["properties"]
                if name not in properties:
                    problems.append((name, f"unknown field; {suggestion(name, properties)}"))
                    continue
                checker = self._checkers[op, name] = FieldChecker(properties[name], name)
            problems += checker.problems(document[name])
        return problems

    @collector_paused()
    def entries(self, vectors: list[_Vector]) -> list[_Entry]:
        if sum(vector.cases for vector in vectors) > MAX_CASES:
            largest = max(vectors, key=lambda vector: vector.cases)
            cause = f"takes the corpus over the limit of {MAX_CASES:,} cases"
            raise BadInput([*self.problems, f"{largest.place}: sweep: {cause}"])
        entries: list[_Entry] = []
        for vector in vectors:
            if vector.sweep:
                entries += self._expand(vector, vector.sweep)
            elif self.wants_case(vector.document):
                try:
                    entries.append(self._entry(vector.document, vector.folder))
                except InvalidCase as error:
                    self.problems += _described(vector.place, dict.fromkeys(error.problems, ""))
        if self.problems:
            raise BadInput(self.problems)
        return entries

    def _entry(self, document: Document, folder: Path | None) -> _Entry:
        self.most_built -= 1
        case = parse_case(document, folder) if self.most_built >= 0 else None
        if case and "survey" in document:
            check_survey(case)
        return _Entry(document["id"], document, case)

    def _expand(self, vector: _Vector, sweep: Sweep | CoveringSweep) -> Iterator[_Entry]:
        base, swept = vector.document, sweep.fields
        common = _missing({**base, **dict.fromkeys(swept)}, complete=True)
        common += self._field_problems(base, [name for name in base if name not in ("id", "sweep", *swept)])
        needed = [name for name, _ in _missing(base, complete=True) if name in swept]
        first_seen_in = dict.fromkeys(common, "")
        seen: set[str] = set()
        try:
            for case_id, document in sweep:
                problems = []
                if case_id in seen:
                    problems = [("sweep", "duplicate case id: a value is listed twice")]
                elif self.wants_case(document):
                    problems = self._field_problems(document, [name for name in swept if name in document])
                    problems += [(name, "is required") for name in needed if name not in document]
                    try:
                        if not (problems or common):
                            yield self._entry(document, vector.folder)
                    except InvalidCase as error:
                        problems = error.problems
                seen.add(case_id)
                for problem in problems:
                    first_seen_in.setdefault(problem, case_id.removeprefix(base["id"]))
        except InvalidCase as error:
            first_seen_in.update(dict.fromkeys(error.problems, ""))
        if first_seen_in:
            self.problems += _described(vector.place, first_seen_in)


def _missing(document: Document, complete: bool) -> list[Problem]:
    return [(name, "is required") for name in required_fields(document["op"], complete) if name not in document]


def _described(place: str, labelled: dict[Problem, str]) -> Iterator[str]:
    """A sweep can be wrong in one field in a million ways."""
    counts: Counter[str] = Counter()
    for (name, cause), label in labelled.items():
        counts[name] += 1
        if counts[name] <= _MOST_CAUSES:
            yield f"{place}{label}: {name}: {cause}"
    for name, count in counts.items():
        if count > _MOST_CAUSES:
            yield f"{place}: {name}: and {count - _MOST_CAUSES:,} more problems in other cases"
