"""Reads a report that others will rely on: well formed, and in agreement with its journal."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from conformance.corpus.schemas import load_schema
from conformance.corpus.validation import violations
from conformance.errors import BadInput
from conformance.results.folder import REPORT, fill_from_journal, folder_of, outlined_report, read_document
from conformance.results.record import Verdict
from conformance.results.report import Report
from conformance.wording import some_of


def read_valid_document(folder: Path) -> dict[str, Any]:
    """`report.json`, held to its schema but for `results`, on which that is slow. Raises BadInput."""
    document = read_document(folder)
    shortened, kernels = {**document, "results": []}, document.get("kernels")
    if isinstance(kernels, list):  # only what is not a name need go to the schema, which is slow on so many
        shortened["kernels"] = [name for name in kernels if not isinstance(name, str)]
    if found := violations(shortened, load_schema("report")):
        raise BadInput(f"{folder / REPORT}: {name}: {cause}" for name, cause in found)
    return document


def read_checked(path: Path, brief: bool = False) -> tuple[Report, list[str]]:
    """The report as its journal has it, and each sign that the folder was changed afterwards. Raises BadInput."""
    folder = folder_of(path)
    report, claims = read_claims(folder)
    return report, damage_in(folder, report, claims, fill_from_journal(folder, report, brief))


class Claims(NamedTuple):
    """What `report.json` says, and the journal must bear out."""

    verdict: str
    journal_digest: str
    cases: int
    #: The status and the digest of each case.
    results: list[tuple[Any, Any]]


def read_claims(folder: Path) -> tuple[Report, Claims]:
    """With the report as `outlined_report` gives it. Raises BadInput."""
    document = read_valid_document(folder)
    report = outlined_report(folder, document)
    results = [(one["status"], one["digest"]) for one in document["results"]]
    return report, Claims(document["verdict"], document["journal_digest"], document["summary"]["cases"], results)


def damage_in(folder: Path, report: Report, claims: Claims, digest: str) -> list[str]:
    """`digest` is that of the journal as it was read. Raises BadInput."""
    try:
        verdict, statuses = report.verdict, [result.status for result in report.results]
        twice = [case for case, count in Counter(result.id for result in report.results).items() if count > 1]
    except (TypeError, AttributeError) as error:
        raise BadInput(f"{folder}: the journal holds a malformed result: {error}") from None
    if report.problems and claims.verdict != Verdict.PASS:
        return []  # a run that was killed has a journal that is ahead of report.json
    damage = []
    if claims.journal_digest != digest:
        damage.append("the journal is missing, or is not the one that report.json was written with")
    if claims.verdict != verdict:
        damage.append(f"report.json says {claims.verdict}, but the journal gives {verdict}")
    if differing := [
        result.id
        for stored, result, status in zip(claims.results, report.results, statuses, strict=True)
        if stored != (status, result.digest)
    ]:
        damage.append(f"report.json and the journal disagree on {some_of(differing)}")
    if twice:
        damage.append(f"report.json lists a case twice: {some_of(twice)}")
    if claims.cases != len(report.results):
        damage.append(f"report.json counts {claims.cases} cases, but lists {len(report.results)}")
    return damage


def read_trusted(path: Path, brief: bool = False) -> Report:
    """As `read_checked`, with any damage among the report's problems, so that it cannot pass."""
    report, damage = read_checked(path, brief)
    report.problems += damage
    return report
