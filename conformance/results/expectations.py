"""Known defects as data: which findings are expected, on which stack, and why."""

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from conformance.corpus.reading import read_json, refuse_newer_version
from conformance.corpus.renamed import former_name
from conformance.corpus.schemas import canonical, load_schema
from conformance.corpus.selection import any_glob, matches
from conformance.corpus.validation import violations
from conformance.errors import BadInput
from conformance.results.defects import Category, Severity, Shown, Standing, has_fix
from conformance.results.record import CaseResult, Check, Choice, Finding, FindingKind
from conformance.results.stack import version_in_range, version_numbers, versions_of

FORMAT_VERSION = 1

#: The origin of the suite's own entries.
SHIPPED = "shipped"
#: How `propose` begins a reason that nobody has written yet.
UNREVIEWED = "Not reviewed yet."

_GLOB_FIELDS = ("backend", "gpu", "api", "algorithms", "except_algorithms", "cases", "except_cases", "data", "outputs")


@dataclass(frozen=True)
class Expectation:
    id: str
    reason: str
    findings: tuple[FindingKind, ...]
    #: SHIPPED, or the path of the user's file.
    origin: str
    link: str = ""
    expires: datetime.date | None = None
    backend: tuple[str, ...] = ("*",)
    gpu: tuple[str, ...] = ("*",)
    api: tuple[str, ...] = ("*",)
    algorithms: tuple[str, ...] = ("*",)
    except_algorithms: tuple[str, ...] = ()
    cases: tuple[str, ...] = ("*",)
    except_cases: tuple[str, ...] = ()
    data: tuple[str, ...] = ("*",)
    outputs: tuple[str, ...] = ("*",)
    versions: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    #: If there are any, a check must also be within one of these. Only their scopes count.
    any_of: tuple["Expectation", ...] = ()
    #: Whether it covers findings that did not come back on every rerun. One that does not say, as in the first
    #: release, does.
    intermittent: bool | None = None
    #: For a kind of finding, globs of which one must match its message or one of its `signatures`.
    signature: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    category: Category | None = None
    severity: Severity | None = None
    #: The entry that describes the same cause, which is then counted once.
    same_as: str = ""
    way_round: str = ""
    #: Whether it has been seen in an algorithm that a caller gets without choosing.
    reaches_default: bool = False
    #: Whether PyTorch ever makes the call that it needs.
    pytorch_calls: bool = True
    #: An entry that names its library applies only where it is confirmed or recognised.
    library: str = ""
    #: For globs on the GPU's name or architecture, the library's versions.
    confirmed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The first version with the fix, in each release line that got it.
    fixed: tuple[str, ...] = ()
    #: Globs on the cases that show the defect, and on their neighbours that are right.
    vectors: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    #: Globs on algorithms among which its engines may have other numbers, on a stack where it is not confirmed.
    renumbered: tuple[str, ...] = ()
    #: Set once it has been recognised on a stack. It then covers nothing else.
    shown: Shown | None = None

    @property
    def is_shipped(self) -> bool:
        return self.origin == SHIPPED

    @property
    def has_scope(self) -> bool:
        """Whether it says which checks it is about, and not only on which stack."""
        if self.any_of and all(part.has_scope for part in self.any_of):
            return True
        lists = (self.api, self.algorithms, self.cases, self.data)
        return bool(self.parameters) or any(all(glob.strip("*?/") or not glob for glob in globs) for globs in lists)

    def has_expired(self, today: datetime.date) -> bool:
        return self.expires is not None and today > self.expires

    def covers_stack(self, backend: str, environment: Mapping[str, Any]) -> bool:
        applies = self.standing_on(environment) in (None, Standing.CONFIRMED, Standing.RECOGNISED)
        return applies and self.may_cover_stack(backend, environment)

    def may_cover_stack(self, backend: str, environment: Mapping[str, Any]) -> bool:
        """Leaves aside whether the defect is there."""
        present = versions_of(environment)
        return (
            self.covers_machine(backend, environment)
            and (not self.library or bool(version_numbers(present.get(self.library, ""))))
            and all(version_in_range(present.get(name, ""), wanted) for name, wanted in self.versions.items())
        )

    def covers_machine(self, backend: str, environment: Mapping[str, Any]) -> bool:
        return matches(backend, self.backend) and _is_gpu(environment, self.gpu)

    def standing_on(self, environment: Mapping[str, Any]) -> Standing | None:
        """None for an entry that names no library."""
        if not self.library:
            return None
        version = versions_of(environment).get(self.library, "")
        if has_fix(version, self.fixed):
            return Standing.HAS_FIX
        confirmed = (one for gpu, versions in self.confirmed.items() if _is_gpu(environment, [gpu]) for one in versions)
        if any(version_in_range(version, one) for one in confirmed):
            return Standing.CONFIRMED
        return Standing.RECOGNISED if self.shown else Standing.NOT_TRIED

    @cached_property
    def _case_names(self) -> tuple[frozenset[str], list[str]]:
        """Plain ids apart from globs: a proposed entry may list hundreds of ids."""
        return frozenset(self.cases), [case for case in self.cases if "*" in case or "?" in case]

    def may_cover_op(self, op: object) -> bool:
        return "op" not in self.parameters or _holds(op, self.parameters["op"])

    def covers_case(self, result: CaseResult, choice: Choice | None = None) -> bool:
        """A check in a survey has parameters of its own."""
        ids, globs = self._case_names
        if result.vector in self.except_cases or matches(result.id, self.except_cases):
            return False
        parameters = result.parameters | choice.parameters if choice else result.parameters
        return (result.id in ids or result.vector in ids or matches(result.id, globs)) and all(
            name in parameters and _holds(parameters[name], condition) for name, condition in self.parameters.items()
        )

    @cached_property
    def _algorithm_pattern(self) -> re.Pattern[str]:
        return any_glob(self.algorithms)

    def covers_check(self, check: Check) -> bool:
        # An entry in the first release's style was written against that release's names.
        names = {check.algorithm, former_name(check.algorithm)} if self.intermittent is None else {check.algorithm}
        return (
            any(map(self._algorithm_pattern.fullmatch, names))
            and matches(check.api, self.api)
            and not any(matches(name, self.except_algorithms) for name in names)
            and matches(check.data, self.data)
            and (self.shown is None or check.engine in self.shown)
        )

    def covers_output(self, name: str) -> bool:
        return matches(name, self.outputs)

    def is_evidence(self, check: Check) -> bool:
        """Whether the check could have shown a wrong value in an output that this entry is about."""
        if self.outputs == ("*",):
            return check.is_evidence
        return any(output.evidence != "vacuous" and self.covers_output(output.name) for output in check.outputs)

    def covers_finding(self, check: Check, finding: Finding) -> bool:
        return (
            finding.kind in self.findings
            and self.covers_output(finding.output)
            and (self.intermittent is not False or not check.is_intermittent)
            and (self.shown is None or finding.kind in self.shown.get(check.engine, ()))
            and self._fits_signature(finding)
        )

    def _fits_signature(self, finding: Finding) -> bool:
        globs = self.signature.get(finding.kind)
        if globs is None or any(matches(text, globs) for text in (finding.message, *(finding.signatures or ()))):
            return True
        # An earlier release did not look for signatures, and the result is gone. What it waived stays waived.
        return finding.signatures is None and "got" in finding.detail and finding.waiver == self.id

    def covers(self, result: CaseResult, check: Check, finding: Finding) -> bool:
        return (
            self.covers_check(check)
            and self.covers_finding(check, finding)
            and self.covers_case(result, check.choice)
            and any(part.covers_output(finding.output) for part in self.parts_for(result, check))
        )

    def parts_for(self, result: CaseResult, check: Check) -> list["Expectation"]:
        """The scopes of `any_of` that hold the check. An entry without them is its own only part."""
        parts = [one for one in self.any_of if one.covers_case(result, check.choice) and one.covers_check(check)]
        return parts if self.any_of else [self]


def _is_gpu(environment: Mapping[str, Any], globs: Sequence[str]) -> bool:
    gpu = environment.get("gpu") or {}
    return any(matches(str(gpu.get(key, "")), globs) for key in ("name", "architecture"))


def _holds(value: Any, condition: Any) -> bool:
    if not isinstance(condition, dict):
        return bool(value == condition)
    if "in" in condition and value not in condition["in"]:
        return False
    if not isinstance(value, int | float):
        return condition.keys() == {"in"}
    inside = condition.get("min", value) <= value <= condition.get("max", value)
    return bool(inside and ("not_multiple_of" not in condition or value % condition["not_multiple_of"]))


def in_force(expectations: Iterable[Expectation], backend: str, environment: Mapping[str, Any]) -> list[Expectation]:
    """Those that may waive a finding on this stack today."""
    today = datetime.date.today()
    return [
        entry for entry in expectations if entry.covers_stack(backend, environment) and not entry.has_expired(today)
    ]


def waive(result: CaseResult, expectations: Sequence[Expectation]) -> None:
    """Marks each finding that one of these covers, and no other."""
    for check, finding in result.findings:
        finding.waiver = next((entry.id for entry in expectations if entry.covers(result, check, finding)), "")


def load_expectations(files: Iterable[tuple[Path, str]]) -> list[Expectation]:
    """From paths, each with the origin to show for it. Raises BadInput."""
    entries: dict[str, Expectation] = {}
    problems = []
    for path, origin in files:
        schema = load_schema("expectations")
        document = canonical(read_json(path), schema)
        if isinstance(document, dict):
            refuse_newer_version(document, FORMAT_VERSION, path)
        if found := violations(document, schema):
            problems += [f"{path}: {name}: {cause}" for name, cause in found]
            continue
        for given in document["expectations"]:
            if given["id"] in entries:
                problems.append(f"{path}: {given['id']}: id: already used in {entries[given['id']].origin}")
            try:
                entries[given["id"]] = _parse(given, origin)
            except ValueError as error:
                problems.append(f"{path}: {given['id']}: expires: {error}")
    if problems:
        raise BadInput(problems)
    return list(entries.values())


def _parse(given: dict[str, Any], origin: str) -> Expectation:
    parsed = dict(given)
    for name in (*_GLOB_FIELDS, "findings", "fixed", "vectors", "controls", "renumbered"):
        if name in given:
            parsed[name] = _as_tuple(given[name])
    parsed["signature"] = {kind: _as_tuple(globs) for kind, globs in given.get("signature", {}).items()}
    parsed |= {
        name: kind(given[name]) for name, kind in (("category", Category), ("severity", Severity)) if name in given
    }
    if "library" in given or "signature" in given:
        parsed.setdefault("intermittent", False)
    parsed["findings"] = tuple(map(FindingKind, parsed["findings"]))
    inherited = {name: given[name] for name in ("id", "reason", "findings")} | {
        "intermittent": parsed.get("intermittent")
    }
    parsed["any_of"] = tuple(_parse(inherited | scope, origin) for scope in given.get("any_of", ()))
    if "expires" in given:
        parsed["expires"] = datetime.date.fromisoformat(given["expires"])
    return Expectation(origin=origin, **parsed)


def _as_tuple(given: str | list[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
