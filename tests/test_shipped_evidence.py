"""The stored GPU report, the shipped expectations and the page of defects agree."""

import json

import pytest

from conformance.corpus.loading import select_cases
from conformance.corpus.schemas import load_schema
from conformance.corpus.selection import Selection
from conformance.corpus.validation import violations
from conformance.ops.case import Tier
from conformance.reporting.defect_tables import with_tables
from conformance.resources import SHIPPED_EXPECTATIONS
from conformance.results.defects import Standing
from conformance.results.expectations import SHIPPED, in_force, load_expectations, waive
from conformance.results.folder import read_report
from conformance.results.recognition import as_recognised, recognise
from conformance.results.record import CaseResult, Check, Finding, FindingKind
from conformance.scheduling.options import RunOptions
from conformance.scheduling.trials import Trials
from tests.support import REPOSITORY

NIGHTLY = REPOSITORY / "reports" / "h200-nightly"
ENTRIES = load_expectations([(SHIPPED_EXPECTATIONS, SHIPPED)])


def taken(cases, globs):
    return [one for one in cases if globs and Selection(select=globs).takes(one.id)]


def test_each_entry_is_complete_and_its_vectors_are_in_its_scope():
    globs = {glob for entry in ENTRIES for glob in (*entry.vectors, *entry.controls)}
    cases = select_cases(Selection(tier=Tier.NIGHTLY, select=tuple(globs)))
    for entry in ENTRIES:
        assert entry.category and entry.severity and entry.confirmed and entry.has_scope
        assert entry.intermittent is not None
        assert entry.same_as in {"", *(one.id for one in ENTRIES if not one.same_as)}
        showing = [one for one in taken(cases, entry.vectors) if one not in taken(cases, entry.controls)]
        outlines = [CaseResult(one.id, parameters=one.parameters()) for one in showing]
        assert any(map(entry.covers_case, outlines)), entry.id


@pytest.mark.parametrize(("got", "waiver"), [("nan", "cudnn-attention-low-scores"), ("-7.5", "")])
def test_low_scores_excuse_only_what_is_not_finite(got, waiver):
    [case] = select_cases(Selection(tier=Tier.NIGHTLY, select=("attention/defects/low-scores[key.shape.2=64,*",)))
    message = f"query_gradient[0, 0, 0, 0]: got {got}, expected 2, bound 0.07"
    finding = Finding(FindingKind.WRONG_VALUE, message, output="query_gradient")
    check = Check("cudnn_graph", "cudnn_graph/attention_backward/6/k24=26", "lowered", findings=[finding])
    waive(CaseResult(case.id, parameters=case.parameters(), checks=[check]), ENTRIES)
    assert finding.waiver == waiver


def test_the_page_has_todays_tables_with_every_entry():
    page = (REPOSITORY / "docs" / "defects.md").read_text()
    assert page == with_tables(page, ENTRIES), "run python -m conformance.reporting.defect_tables docs/defects.md"
    assert [entry.id for entry in ENTRIES if f"| `{entry.id}`<br>" not in page] == []


def test_the_stored_report_opens_whole_and_another_stack_like_its_own_would_be_recognised():
    """One test, so that one worker reads the large report."""
    nightly, document = read_report(NIGHTLY), json.loads((NIGHTLY / "report.json").read_text())
    assert violations(document, load_schema("report")) == []
    assert nightly.gpu_tested
    assert nightly.verdict == document["verdict"] == "pass"
    assert nightly.summary()["checks"] == document["summary"]["checks"]

    assert Trials(RunOptions("cuda"), ENTRIES, nightly.environment).cases == []  # each is confirmed or fixed there

    entries, results = in_force(ENTRIES, nightly.backend, nightly.environment), nightly.results
    recognised = []
    for entry in entries:
        controls = taken(results, entry.controls)
        vectors = [one for one in taken(results, entry.vectors) if one not in controls]
        if vectors:  # an entry may be newer than the report
            found = recognise(entry, "cuda", vectors, controls, [other for other in entries if other is not entry])
            assert found["standing"] is Standing.RECOGNISED, (entry.id, found)
            recognised += as_recognised([entry], {entry.id: found})
    for result in results:
        waive(result, recognised)
    left = {
        (result.vector, check.engine, one.kind)
        for result in results
        for check, one in result.findings
        if not one.waiver
    }
    assert left == set()
