"""The decision, on reports that are built from the record classes. They say nothing about a GPU."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from conformance.corpus.loading import load_cases
from conformance.results.record import Choice, Status
from tests.reporting.records import MARKUP, case, check, command, report, store, waiver

GEMM = {"op": "gemm", "dtype": "float32", "m": 2, "n": 2, "k": 2, "support": "optional"}
ENTRIES = [waiver("signed", signature={"wrong_value": ["*"], "crash": ["*"]}), waiver("bare"), waiver("other")]
ENTRIES += [waiver("twin", same_as="bare"), waiver("refuses", signature={"execution_failed": ["*"]})]
ENTRIES += [waiver(name, origin="mine.json", intermittent=False, has_scope=True) for name in ("mine", "mine-2")]


def default(*kinds, name="lt/1", **fields):
    return check(name, "normal", *kinds, default=True, **fields)


def chosen(*kinds, name="lt/2", **fields):
    return check(name, "normal", *kinds, **fields)


def surveyed(*kinds, name="lt/1", **fields):
    return default(*kinds, name=name, choice=Choice({"m": 512}, {}), **fields)


def flickering(*kinds, **fields):
    return default(*kinds, repeatability="intermittent", **fields)


@pytest.fixture
def sign(vector_file, monkeypatch, tmp_path):
    """Signs off two runs of a corpus of two cases, given the checks of the second case in each."""
    path = vector_file(GEMM | {"id": "g/steady"}, GEMM | {"id": "g/x"})
    monkeypatch.setattr("conformance.corpus.loading.VECTORS", path)
    digests = {one.id: one.digest for one in load_cases([path])}

    def run_of(checks, *more, outcome=None, reason="", first=None, **changes):
        steady = case("g/steady", first or default(), digest=digests["g/steady"])
        results = [steady, case("g/x", *checks, digest=digests["g/x"], outcome=outcome, reason=reason), *more]
        return report(*results, **{"expectations": ENTRIES, "tier": "nightly"} | changes)

    def signoff(old, new, *flags):
        runs = (run_of(one) if isinstance(one, list) else one for one in (old, new))
        folders = [store(tmp_path / name, made) for name, made in zip(("old", "new"), runs, strict=True)]
        done = command("signoff", *folders, "-o", tmp_path / "page", *flags)
        if done.status != 2:
            done.html, done.markdown = ((tmp_path / f"page/signoff.{kind}").read_text() for kind in ("html", "md"))
        return done

    signoff.run_of = run_of
    return signoff


WRONG, CRASH, ROUNDED = "wrong_value", "crash", "undeclared_precision"
REFUSED = default("execution_failed", waiver="refuses", evidence="")
SCENARIOS = {
    "nothing changed": ([default()], [default()], 0, "nothing changed in the stack"),
    "a new failure": ([default(), chosen()], [default(), chosen(WRONG)], 1, "no waiver covers"),
    "a failure in both": ([chosen(WRONG)], [chosen(WRONG)], 1, "1 in the baseline too"),
    "a failure that is fixed": ([default(WRONG)], [default()], 0, "fixed: wrong_value in lt/1"),
    "fixed by another default": ([default(WRONG, waiver="bare")], [default(name="lt/3")], 0, "fixed: bare"),
    "a listed defect in both": ([default(WRONG, waiver="bare")], [default(WRONG, waiver="bare")], 0, "values in 1"),
    "a listed defect that is new": ([default()], [default(WRONG, waiver="signed")], 1, "baseline did not: signed"),
    "a listed crash that is new": ([default()], [default(CRASH, waiver="signed")], 1, "a crash for default"),
    "another listed defect": ([default(WRONG, waiver="other")], [default(WRONG, waiver="signed")], 1, "signed"),
    "a renumbered engine": ([chosen(WRONG, waiver="bare")], [chosen(WRONG, name="lt/9", waiver="bare")], 0, "ACCEPT"),
    "one cause, two entries": ([default(WRONG, waiver="bare")], [default(WRONG, waiver="twin")], 0, "ACCEPT"),
    "wrong where it was rounded": ([default(ROUNDED, waiver="signed")], [default(WRONG, waiver="signed")], 1, "signed"),
    "a wrong algorithm becomes the default": (
        [default(), chosen(WRONG, waiver="bare")],
        [chosen(name="lt/1"), default(WRONG, name="lt/2", waiver="bare")],
        1,
        "baseline did not: bare",
    ),
    "one wrong default for another": (
        [default(WRONG, waiver="bare")],
        [default(WRONG, name="lt/1/tile=8", waiver="bare")],
        0,
        "ACCEPT",
    ),
    "a rounding algorithm becomes the default": (
        [default(), chosen(ROUNDED, waiver="bare")],
        [chosen(name="lt/1"), default(ROUNDED, name="lt/2", waiver="bare")],
        0,
        "worse: bare: less precision for default callers",
    ),
    "newly waived by signature": ([chosen()], [chosen(WRONG, waiver="signed")], 0, "worse: signed"),
    "newly waived with no signature": ([chosen()], [chosen(WRONG, waiver="bare")], 3, "no signature"),
    "no signature for that kind": ([chosen()], [chosen(ROUNDED, waiver="signed")], 3, "no signature"),
    "a milder finding before": ([chosen(ROUNDED, waiver="bare")], [chosen(WRONG, waiver="bare")], 3, "no signature"),
    "an old failure is now waived": ([default(WRONG)], [default(WRONG, waiver="bare")], 0, "ACCEPT"),
    "a new algorithm is waived": ([default()], [default(), chosen(WRONG, waiver="bare")], 0, "worse: bare"),
    "a lost case": ([default()], [], 1, "no longer run"),
    "a lost API": ([default(), default(name="ex/1")], [default(name="ex/1")], 1, "no longer run in lt: g/x"),
    "a wrong offer is withdrawn": ([default(WRONG, waiver="bare")], [], 0, "ACCEPT"),
    "a listed refusal that is new": ([default()], [REFUSED], 1, "a refusal for default"),
    "a refusal in place of a crash": ([default(CRASH, waiver="signed", evidence="")], [REFUSED], 0, "ACCEPT"),
    "a refusal in place of no offer": ([], [REFUSED], 0, "ACCEPT"),
    "a proposal for each version": ([default(WRONG, waiver="mine")], [default(WRONG, waiver="mine-2")], 0, "ACCEPT"),
    "a listed defect is now proposed": ([default(WRONG, waiver="bare")], [default(WRONG, waiver="mine")], 0, "ACCEPT"),
    "steady where it flickered": ([flickering(WRONG)], [default(WRONG, waiver="signed")], 1, "did not: signed"),
    "an engine with a new knob": (
        [default(), chosen(name="lt/2/tile=8")],
        [default(), chosen(WRONG, name="lt/2/tile=8/stages=2", waiver="bare")],
        3,
        "no signature",
    ),
    "a survey with another wrong choice": (
        [surveyed(WRONG)],
        [surveyed(WRONG, name="lt/2", waiver="signed")],
        1,
        "sign",
    ),
    "a survey in which a defect spreads": (
        [surveyed(WRONG, waiver="signed"), surveyed(name="lt/2")],
        [surveyed(WRONG, waiver="signed"), surveyed(WRONG, name="lt/2", waiver="signed")],
        1,
        "did not: signed",
    ),
    "a survey that finds a defect by another choice": (
        [surveyed(WRONG, name="lt/1/tile=8", waiver="bare")],
        [surveyed(WRONG, name="lt/1/tile=16", waiver="bare")],
        0,
        "ACCEPT",
    ),
    "other bits": ([default()], [default(name="lt/3", digest="bb")], 0, "default callers in 1 of 2 cases"),
}


@pytest.mark.parametrize(("old", "new", "status", "said"), SCENARIOS.values(), ids=SCENARIOS)
def test_the_decision(sign, old, new, status, said):
    done = sign(old, new)
    word = {0: "ACCEPT", 1: "REJECT", 3: "NOT ENOUGH EVIDENCE"}[status]
    assert (done.status, said in done.out) == (status, True), done.out
    assert done.out.splitlines()[-1].startswith(word)
    assert done.markdown.startswith(f"## Sign-off: {word}") and f'<span id="verdict">{word}<' in done.html


@pytest.mark.parametrize(
    ("kind", "entry", "status"), [(WRONG, "signed", 0), (WRONG, "bare", 3), ("nondeterministic", "bare", 0)]
)
def test_an_intermittent_defect_may_hit_another_case(sign, kind, entry, status):
    hit = flickering(kind, waiver=entry)
    assert sign(sign.run_of([default()], first=hit), [hit]).status == status
    assert sign([default()], [hit]).status == (1 if kind == WRONG else 3)


def test_bits_that_vary_may_move_from_a_default_algorithm_to_another(sign):
    hit = chosen("nondeterministic", waiver="bare", repeatability="intermittent")
    assert sign([flickering("nondeterministic", waiver="bare"), chosen()], [default(), hit]).status == 0


def test_a_listed_defect_of_a_chosen_algorithm_may_spoil_another_output(sign):
    def spoiling(*outputs, waiver="bare"):
        made = chosen(*[WRONG] * len(outputs), waiver=waiver)
        for finding, output in zip(made.findings, outputs, strict=True):
            finding.output = output
        return [default(), made]

    assert sign(spoiling("output"), spoiling("output", "stats")).status == 0
    assert sign(spoiling("output", waiver="other"), spoiling("stats")).status == 3


def test_every_cause_of_a_rejection_is_named(sign):
    names = [f"cause-{number}" for number in range(9)]
    wrong = [default(WRONG, name=f"api{name}/1", waiver=name) for name in names]
    runs = (sign.run_of(one, expectations=list(map(waiver, names))) for one in ([default()], [default(), *wrong]))
    lines = sign(*runs).out.splitlines()
    for label in ("worse", "rejected"):
        assert all(any(name in line for line in lines if line.startswith(label)) for name in names)


def test_a_case_is_not_lost_with_the_engine_that_its_vector_names(sign, vector_file, tmp_path):
    pinned = vector_file(GEMM | {"id": "pinned", "algorithms": ["cpu/withdrawn"]}, name="pinned.json")
    command("run", "--backend", "cpu", "--vectors", pinned, "--workers", 1, "--report-dir", tmp_path / "pinned")
    (result,) = json.loads((tmp_path / "pinned/report.json").read_text())["results"]
    runs = [default()], sign.run_of([], reason=result["reason"])
    assert (sign(*runs).status, sign(*runs, "--fail-on", "lost_case").status) == (0, 1)
    assert (sign([chosen()], []).status, sign([chosen()], [], "--gate", "default").status) == (1, 0)


def test_a_default_that_no_longer_ran_is_named(sign):
    assert "The default algorithm in 1 case where" in sign([default(), chosen()], [chosen()]).markdown


def test_a_withdrawn_algorithm_is_not_fixed(sign):
    assert "fixed" not in sign([default(), chosen(WRONG)], [default()]).out


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"outcome": Status.NOT_RUN}, "did not run"),
        ({"problems": ["interrupted"]}, "interrupted"),
        ({"backend": "cpu", "environment": {"gpu": None}}, "no GPU was tested"),
        ({"environment": {"gpu": {"name": "Another GPU"}}}, "another GPU model"),
        ({"algorithms": ["default"]}, "different algorithms"),
    ],
)
def test_either_run_can_lack_evidence(sign, side, change, said):
    done = sign(*[sign.run_of([default()], **change), [default()]][:: -1 if side else 1])
    assert done.status == 3 and said in done.out


def test_different_corpora_and_a_damaged_baseline(sign, tmp_path):
    larger, changed = sign.run_of([default()], case("g/more", default())), sign.run_of([default()])
    changed.results[1].digest = "other"
    for old, new in ((larger, [default()]), ([default()], larger), (changed, [default()])):
        done = sign(old, new)
        assert done.status == 3 and "different corpora" in done.out
    assert sign([default()], [default()]).status == 0
    journal = tmp_path / "old/journal.jsonl"
    journal.write_text(journal.read_text().replace('"aa"', '"ab"'))
    assert command("signoff", tmp_path / "old", tmp_path / "new", "-o", tmp_path / "page").status == 3


def test_options(sign):
    bits = [default()], [default(digest="bb")]
    assert sign(*bits, "--fail-on", "changed_bits").status == 1
    assert sign(*bits, "--require-version", "cudnn=9.20").status == 3
    for new in (chosen(WRONG), chosen(WRONG, waiver="bare")):
        gated = sign([default(), chosen()], [default(), new], "--gate", "default")
        assert gated.status == 0 and "worse: " in gated.out and "Only default algorithms decide" in gated.html
    assert sign([default()], [default(WRONG)], "--gate", "default").status == 1


def test_an_earlier_decision_does_not_outlive_bad_input(sign, tmp_path):
    assert sign([default()], [default()]).status == 0
    refused = command("signoff", tmp_path / "old", tmp_path / "absent", "-o", tmp_path / "page")
    assert refused.status == 2 and not list((tmp_path / "page").iterdir())


def test_the_workload_has_its_own_line_and_must_have_run(sign, vector_file):
    path = vector_file(GEMM | {"id": "mine/layer", "tier": "full"}, name="mine.json")
    (layer,) = load_cases([path])

    def run(*checks):
        return sign.run_of([default()], case(layer.id, *checks, digest=layer.digest))

    harmed = run(default(WRONG, waiver="bare"))
    done = sign(harmed, harmed, "--also-vectors", path)
    assert done.status == 0
    for text in (done.out, done.html, done.markdown):
        assert "1 case, 1 known; default callers are affected in 1: mine/layer" in text
    assert "--also-vectors are absent" in sign([default()], [default()], "--also-vectors", path).out
    assert sign(run(), run(), "--also-vectors", path).status == 3


def test_the_pages_say_what_was_recognised_and_how_to_avoid_it(sign):
    entry = waiver("w", standing="recognised", way_round="Pad k.", library="cublas", fixed=["13.4"])
    harmed = [default(WRONG, waiver="w")]
    newer = sign.run_of(harmed, expectations=[entry], environment={"driver": "590.2"})
    done = sign(sign.run_of(harmed, expectations=[entry]), newer)
    for text in (done.html, done.markdown):
        for part in ("Recognised on this stack", "Way round: Pad k.", "Fixed in cublas 13.4", "590.2", "not tested"):
            assert part in text


def test_users_text_stays_text(sign):
    entries, stack = [waiver("w", reason=MARKUP, way_round=MARKUP)], {"variables": {"CUDNN_X": MARKUP}}
    new = sign.run_of([default(WRONG, waiver="w", message=MARKUP)], expectations=entries, environment=stack)
    done = sign([default()], new)
    assert all(line.isprintable() for line in done.out.splitlines())
    for page in (done.html, MarkdownIt().enable("table").render(done.markdown)):
        assert "&lt;img src=x" in page and not re.search("<img|<a |<script|</script", page)


def test_reviewed_waivers_are_applied_to_a_finished_report(sign, tmp_path):
    failing, mine = [default(), chosen(WRONG)], tmp_path / "mine.json"
    assert sign(failing, failing).status == 1
    new, reviewed = tmp_path / "new", tmp_path / "reviewed"
    original = (new / "report.json").read_bytes()
    assert command("propose", new, "-o", mine).status == 0
    assert "not been reviewed" in sign(failing, failing, "--expectations", mine).out
    document = json.loads(mine.read_text())
    document["expectations"][0]["reason"] = "We never choose this engine."
    mine.write_text(json.dumps(document))

    waived = command("waive", new, "--expectations", mine, "-o", reviewed)
    assert waived.status == 0 and "We never choose this engine." in waived.out
    assert "applied after the run" in (reviewed / "summary.md").read_text()
    assert command("verify", reviewed).status == 0
    assert command("signoff", tmp_path / "old", reviewed, "-o", tmp_path / "page").status == 0
    assert command("waive", new, "--expectations", mine, "-o", new).status == 2
    assert (new / "report.json").read_bytes() == original

    (new / "journal.jsonl").write_text((new / "journal.jsonl").read_text().replace('"aa"', '"ab"'))
    assert command("waive", new, "--expectations", mine, "-o", reviewed).status == 2
    assert command("verify", reviewed).status != 0
