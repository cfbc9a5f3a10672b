"""The rules of a sign-off. docs/sign-off.md states them."""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from conformance.reporting.diff.changes import HEADINGS, ChangeKind, Diff
from conformance.reporting.diff.compare import compare_reports, mismatches
from conformance.reporting.signoff.movement import Movement, movement
from conformance.reporting.verification import Verification
from conformance.reporting.vocabulary import entry_of, name_of, reach_of, vectors_of
from conformance.results.defects import Severity
from conformance.results.harm import Occurrence, harms_of
from conformance.results.record import CaseResult, Verdict
from conformance.results.report import Report
from conformance.wording import counted, some_of

_CAUSES_NAMED, _FURTHER_CAUSES_NAMED = 6, 12


class Decision(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    NOT_ENOUGH_EVIDENCE = "not enough evidence"

    @property
    def verdict(self) -> Verdict:
        return {Decision.ACCEPT: Verdict.PASS, Decision.REJECT: Verdict.FAIL}.get(self, Verdict.INCOMPLETE)


@dataclass
class SignOff:
    old: Report
    verification: Verification
    #: Further kinds of change that reject.
    fail_on: Set[ChangeKind] = frozenset()

    @property
    def new(self) -> Report:
        return self.verification.report

    @property
    def decision(self) -> Decision:
        """A fault that was seen stands, whatever else is missing."""
        return Decision.REJECT if self.rejections else Decision.NOT_ENOUGH_EVIDENCE if self.gaps else Decision.ACCEPT

    @cached_property
    def diff(self) -> Diff:
        return compare_reports(self.old, self.new)

    @cached_property
    def moved(self) -> Movement:
        return Movement() if self.incomparable else movement(self.old, self.new)

    @cached_property
    def incomparable(self) -> list[str]:
        """Why no difference between the runs can be put down to the candidate's software."""
        was, now = ((report.environment.get("gpu") or {}).get("name") for report in (self.old, self.new))
        models = [f"the baseline is of another GPU model, {was}; run both on {now}"] * bool(was and now and was != now)
        return mismatches(self.old, self.new) + models

    @cached_property
    def workload(self) -> list[CaseResult]:
        named = set(self.verification.workload)
        return [result for result in self.new.results if result.id in named]

    @cached_property
    def rejections(self) -> list[str]:
        harms = harms_of(filter(_rejects, self.moved.new_for_default))
        reasons = [
            f"the candidate gives {reach_of(harm)} where the baseline did not: {name_of(harm)}, in {vectors_of(harm)}"
            for harm in harms[:_CAUSES_NAMED]
        ]
        if rest := harms[_CAUSES_NAMED:]:
            names = some_of([name_of(harm) for harm in rest], _FURTHER_CAUSES_NAMED)
            reasons.append(f"default callers newly get the findings of {counted(len(rest), 'more cause')}: {names}")
        if failed := self.verification.failed:
            before = {result.id for result in self.old.results if result.status.is_failure}.intersection(failed)
            too = f" ({len(before):,} in the baseline too)" * bool(before)
            reasons.append(f"no waiver covers the failure of {counted(len(failed), 'case')}{too}: {some_of(failed, 1)}")
        for api, cases in self.moved.lost.items():
            reasons.append(f"cases that no longer run{f' in {api}' * bool(api)}: {some_of(cases, 2)}")
        return reasons + ([] if self.incomparable else list(self._rejecting_changes()))

    def _rejecting_changes(self) -> Iterator[str]:
        changes = [change for change in self.diff.changes if change.kind in self.fail_on]
        for kind in Counter(change.kind for change in changes):
            places = list(dict.fromkeys(change.case or change.engine for change in changes if change.kind is kind))
            yield f"{HEADINGS[kind].lower()} (--fail-on {kind}): {some_of(places, 2)}"

    @cached_property
    def gaps(self) -> list[str]:
        verification = self.verification
        gaps = [f"the candidate: {gap}" for gap in (*verification.objections, *verification.gaps)]
        gaps += [f"the baseline: {gap}" for gap in (*self.old.gaps(), *self.old.unchecked_choices())]
        gaps += [*self.incomparable, *_other_corpus(self.old, self.new)]
        rejected = {id(one.finding) for one in filter(_rejects, self.moved.new_for_default)}
        undecided = (one for one in self.moved.regressed if id(one.finding) not in rejected)
        if harms := harms_of(filter(self._may_hide_a_regression, undecided)):
            waivers = ", ".join(f"{harm.waiver} ({counted(len(harm.cases), 'case')})" for harm in harms)
            gaps.append(
                "checks that the baseline got right are now waived by an entry with no signature, "
                f"which cannot tell a new fault from its own defect: {waivers}"
            )
        return gaps

    def _may_hide_a_regression(self, one: Occurrence) -> bool:
        waiver = one.finding.waiver
        signed = one.finding.kind in entry_of(self.new, waiver).get("signature", ())
        return bool(waiver) and not signed and self.new.gate.counts(one.check)


def _rejects(one: Occurrence) -> bool:
    """For a finding that is new to default callers. Coarser rounding rejects only if no waiver covers it."""
    return one.severity is not Severity.PRECISION


def _other_corpus(old: Report, new: Report) -> list[str]:
    was, now = ({result.id: result.digest for result in report.results} for report in (old, new))
    lists = {
        "only in the baseline": [case for case in was if case not in now],
        "only in the candidate": [case for case in now if case not in was],
        "changed": [case for case in now if was.get(case, now[case]) != now[case]],
    }
    parts = [f"{counted(len(cases), 'case')} {how}, such as {cases[0]}" for how, cases in lists.items() if cases]
    advice = "Run both with the same release, tier and --also-vectors"
    return [f"the runs are of different corpora: {'; '.join(parts)}. {advice}"] * bool(parts and was and now)
