"""Which findings are new in the candidate, which are gone, and whose bits changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from conformance.reporting.diff.compare import about, has_repeatable_bits, is_finished, is_fixed, named_as_in
from conformance.results.audit import Audit
from conformance.results.defects import Severity
from conformance.results.expectations import SHIPPED
from conformance.results.harm import Occurrence, occurrences_in
from conformance.results.record import NONE_MATCHES, CaseResult, Check, Finding, FindingKind, Gate, Status
from conformance.results.report import Report


@dataclass
class Bits:
    """Counts of cases. Only algorithms that promise to repeat their bits are compared, on the same data."""

    compared: int = 0
    changed: int = 0
    #: The same for whichever algorithm is the default in each run.
    default_compared: int = 0
    default_changed: int = 0
    other_default: int = 0


@dataclass
class Movement:
    #: The candidate's findings that its default callers did not get from the baseline in that case.
    new_for_default: list[Occurrence] = field(default_factory=list)
    #: Those of checks that the baseline ran with a better outcome.
    regressed: list[Occurrence] = field(default_factory=list)
    #: Both of the above, and findings of causes that the baseline did not have.
    worse: list[Occurrence] = field(default_factory=list)
    #: The baseline's findings that are gone, for their own algorithm or for default callers.
    fixed: list[Occurrence] = field(default_factory=list)
    #: The cases that the baseline got right and that have no algorithm now, by API. The empty name is for all APIs.
    lost: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: The cases in which an API still runs, but no longer with an algorithm that is known to be its default.
    without_default: list[str] = field(default_factory=list)
    bits: Bits = field(default_factory=Bits)


def movement(old: Report, new: Report) -> Movement:
    """Over the cases that both runs finished, and that asked the same of both."""
    moved, earlier = Movement(), {result.id: result for result in old.results}
    old_findings = occurrences_in(old.results)
    old_waivers = {one.finding.waiver for one in old_findings} - {""}
    unsteady = {_defect(one) for one in old_findings if one.finding.waiver and one.check.is_intermittent}
    unsteady_waivers = {waiver for waiver, *_ in unsteady}
    entries = {one["id"]: one for one in (*old.expectations, *new.expectations)}
    same_recipes = old.run.get("recipe_version") == new.run.get("recipe_version")
    for after in new.results:
        before = earlier.get(after.id)
        if before is None or before.digest != after.digest or not is_finished(before):
            continue
        before = named_as_in(before, after)
        was, now = occurrences_in([before]), occurrences_in([after])
        counterparts = _counterparts(before, after) if now else {}
        for one in now:
            same = counterparts[one.check.step]
            regressed = bool(same) and all(_was_better(check, one) for check in same)
            for_default = one.is_default and _is_new_for_default_callers(one, before, was, regressed, entries)
            # Such a defect hits other checks in each run, so a pass in the baseline was chance. Only a wrong result
            # could be a second fault under the same waiver.
            if _defect(one) in unsteady:
                regressed, for_default = regressed or for_default, False
            if one.finding.kind is FindingKind.NONDETERMINISTIC and one.finding.waiver in unsteady_waivers:
                regressed = False
            moved.new_for_default += [one] * for_default
            moved.regressed += [one] * regressed
            familiar = one.finding.waiver in old_waivers or any(_same_in_engine(one, other) for other in was)
            moved.worse += [one] * (for_default or regressed or not familiar)
        if is_finished(after):
            moved.fixed += _fixed(was, after, now)
            for api in _lost_apis(before, after, new.gate):
                moved.lost[api].append(after.id)
            moved.without_default += [after.id] * _lacks_a_default(before, after)
            if same_recipes and before.seed == after.seed:
                _count_bits(moved.bits, before, after)
    return moved


def _defect(one: Occurrence) -> tuple[str, Severity, bool]:
    return one.finding.waiver, one.severity, one.is_default


def _counterparts(before: CaseResult, after: CaseResult) -> dict[tuple[str, ...], list[Check]]:
    """For each check with findings, the baseline's own. If the whole engine has other settings now, all of its own."""
    steps, present = {check.step: check for check in before.checks}, {check.step for check in after.checks}
    by_engine: dict[tuple[str, str], list[Check]] = defaultdict(list)
    for check in before.checks:
        by_engine[check.engine, check.data].append(check)
    renamed = {key: checks for key, checks in by_engine.items() if present.isdisjoint(one.step for one in checks)}
    return {
        check.step: [steps[check.step]] if check.step in steps else renamed.get((check.engine, check.data), [])
        for check, _ in after.findings
    }


def _gave_a_result(check: Check) -> bool:
    """One that a caller can use, even if it is less precise than declared."""
    return bool(check.evidence) and all(Severity.of(one.kind) is Severity.PRECISION for one in check.findings)


def _lost_apis(before: CaseResult, after: CaseResult, gate: Gate) -> list[str]:
    """To withdraw an offer that only ever went wrong is no loss."""
    present = {check.api for check in after.checks}
    gone = [one for one in before.checks if one.api not in present and one.is_evidence and _gave_a_result(one)]
    if after.status is Status.UNSUPPORTED:
        # The library still takes a case whose vector names an engine that was withdrawn or renumbered.
        return [""] * (any(map(gate.counts, gone)) and NONE_MATCHES not in after.reason)
    return sorted({check.api for check in gone if check.default}) if any(present) else []


def _lacks_a_default(before: CaseResult, after: CaseResult) -> bool:
    was, now = ({check.api for check in result.checks if check.default} for result in (before, after))
    return bool(was - now) and any(check.api in was - now for check in after.checks)


def _is_new_for_default_callers(
    now: Occurrence, before: CaseResult, was: Sequence[Occurrence], regressed: bool, entries: Mapping[str, Audit]
) -> bool:
    if now.check.choice and regressed:  # each choice in a survey has callers of its own
        return True
    if now.finding.kind in (FindingKind.EXECUTION_FAILED, FindingKind.NO_ALGORITHM):
        checks = [check for check in before.checks if now.check.api in ("", check.api)]
        if not any(map(_gave_a_result, [check for check in checks if check.default] or checks)):
            return False  # no worse than a crash, wrong values or no offer
    return not any(_same_for_default_callers(now, other, entries) for other in was)


def _same_output(one: Finding, other: Finding) -> bool:
    return bool(about(one.output, [other]))


def _same_for_default_callers(now: Occurrence, was: Occurrence, entries: Mapping[str, Audit]) -> bool:
    """The default algorithm may be another one, and a defect that crashed may now give wrong values."""
    if not was.is_default or was.check.api not in ("", now.check.api):
        return False
    if now.finding.waiver and was.finding.waiver:
        both = {one.finding.waiver: entries.get(one.finding.waiver, {}) for one in (now, was)}
        if len({entry.get("same_as") or name for name, entry in both.items()}) == 1:
            return was.severity.rank <= now.severity.rank or was.is_serious
        # Two of a user's entries may be one defect: `propose` writes a new one for each version.
        if all(entry.get("origin") == SHIPPED for entry in both.values()):
            return False
    # No waiver says that the two are one defect. The baseline's may be its card's, or that of another choice.
    became_steady = was.check.is_intermittent and not now.check.is_intermittent
    if became_steady or (now.check.choice and was.check.engine != now.check.engine):
        return False
    same_data = was.check.data in ("", now.check.data)
    return was.severity is now.severity and same_data and _same_output(now.finding, was.finding)


def _same_in_engine(now: Occurrence, was: Occurrence) -> bool:
    return was.check.engine == now.check.engine and was.severity.rank <= now.severity.rank


def _was_better(before: Check, now: Occurrence) -> bool:
    """It passed, or had only milder findings."""
    findings = about(now.finding.output, before.findings)
    if not now.is_default and now.finding.waiver:  # the outputs that a defect spoils may differ from run to run
        findings = [one for one in before.findings if one in findings or one.waiver == now.finding.waiver]
    if not findings:
        return _judged(before, now.finding.output)
    was = [Occurrence(now.result, before, finding) for finding in findings]
    return all(one.severity.rank > now.severity.rank and not one.is_serious for one in was)


def _judged(check: Check, output: str) -> bool:
    """A check is vacuous if one of its outputs is, and the others still count."""
    return check.is_evidence or any(one.evidence != "vacuous" and output in ("", one.name) for one in check.outputs)


def _fixed(was: Sequence[Occurrence], after: CaseResult, now: Sequence[Occurrence]) -> Iterator[Occurrence]:
    """An algorithm that was withdrawn is not fixed, but its default callers are if the new default is right."""
    later = {check.step: check for check in after.checks} if was else {}
    for one in was:
        output, same = one.finding.output, later.get(one.check.step)
        if one.is_default and one.check.algorithm and not one.check.choice:
            heirs = [c for c in after.checks if c.default and c.api == one.check.api and one.check.data in ("", c.data)]
            still = (other for other in now if other.is_default and other.check.api == one.check.api)
            if any(_judged(check, output) for check in heirs) and not any(_persists(one, other) for other in still):
                yield one
        elif same is None:
            yield from [one] * is_fixed(one.check, after)
        elif _judged(same, output) and not about(output, same.findings):
            yield one


def _persists(was: Occurrence, now: Occurrence) -> bool:
    as_bad = now.is_serious or now.severity.rank <= was.severity.rank
    return as_bad and _same_output(was.finding, now.finding)


def _count_bits(bits: Bits, before: CaseResult, after: CaseResult) -> None:
    old, new = ([c for c in result.checks if not c.findings and has_repeatable_bits(c)] for result in (before, after))
    digests = {check.step: check.digest for check in old}
    same = [digests[check.step] == check.digest for check in new if check.step in digests]
    bits.compared += bool(same)
    bits.changed += not all(same)
    if any(check.choice for check in after.checks):
        return  # a survey has many defaults
    digests = {(check.api, check.data): check.digest for check in old if check.default}
    same = [digests[c.api, c.data] == c.digest for c in new if c.default and (c.api, c.data) in digests]
    bits.default_compared += bool(same)
    bits.default_changed += not all(same)
    was, now = ({c.api: c.algorithm for c in result.checks if c.default} for result in (before, after))
    bits.other_default += any(was.get(api, name) != name for api, name in now.items())
