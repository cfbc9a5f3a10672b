"""Surveys, through the public commands, on a CPU backend whose heuristic is known."""

import json

import pytest

from conformance.corpus.loading import load_cases
from conformance.errors import BadInput
from conformance.results.folder import read_report
from tests.checking.chooser import name_of
from tests.support import conformance

SURVEY = {
    "count": 300,
    "sizes": {"m": {"from": 4, "to": 63}, "k": {"from": 8, "to": 32, "multiples": [8]}},
    "fallbacks": [{"k": 24}],
    "variants": [{"beta": 2}],
    "waves": {"m": 70, "k": 16},
}
VECTOR = {"id": "survey", "op": "gemm", "dtype": "float32", "m": 5, "n": 3, "k": 8, "data": "exact", "survey": SURVEY}


@pytest.fixture
def run(vector_file, tmp_path):
    def run(name, *flags, **variables):
        folder = tmp_path / name
        flags = ("--vectors", vector_file(VECTOR), "--report-dir", folder, *flags)
        ran = conformance("run", "--backend", "tests.checking.chooser:Chooser", *flags, **variables)
        (ran.result,), ran.folder = read_report(folder).results, folder
        return ran

    return run


def test_each_chosen_kernel_is_checked_on_the_smallest_case_that_launches_it(run):
    ran = run("plain")
    assert ran.returncode == 0, ran.stdout
    checks = ran.result.checks
    assert all(check.default and check.is_evidence for check in checks)
    places = sorted((check.kernels[0], "own" if check.choice.at_own_size else check.choice.where) for check in checks)
    assert places == sorted([
        *((f"gemm_{tile}", "k=16,m=70") for tile in (4, 8, 16, 32)),
        ("gemm_4", ""), ("gemm_8", "k=24"), ("gemm_16", "own"), ("gemm_32", ""),
        ("gemm_4_beta", "beta=2"), ("gemm_8_beta", "beta=2,k=24"), ("gemm_16_beta", "own"), ("gemm_32_beta", "beta=2"),
    ])  # fmt: skip
    assert all(32 <= check.choice.chosen_at["m"] < 64 for check in checks if check.algorithm == name_of(32))
    assert len(json.loads((ran.folder / "report.json").read_text())["kernels"]) == 8
    reseeded = run("reseeded", "--seed", 5).result.checks
    assert [check.choice for check in reseeded] == [check.choice for check in checks]


def test_a_choice_that_a_variant_makes_only_at_a_nearby_size_is_found(run):
    checks = run("rare", FAULT="rare with beta").result.checks
    assert [check.choice.chosen_at["m"] for check in checks if check.kernels == ("gemm_32_beta",)] == [38]


def test_a_defect_is_tried_at_its_own_size_and_written_up_there(run, tmp_path):
    wrong = run("wrong", FAULT="wrong gemm_32_beta")
    assert wrong.returncode == 1
    small, own = (check for check, _ in wrong.result.findings)
    assert (small.choice.ran_at, own.choice.ran_at) == ({"beta": 2}, {"beta": 2} | small.choice.chosen_at)
    assert "kernel: gemm_32_beta" in wrong.stdout
    assert conformance("repro", wrong.folder, "-o", tmp_path / "repro").returncode == 0
    (vector,) = json.loads((tmp_path / "repro" / "vector.json").read_text())["vectors"]
    assert (vector["m"], vector["beta"], "survey" in vector) == (own.choice.chosen_at["m"], 2, False)
    assert "// Kernel: gemm_32_beta" in (tmp_path / "repro" / "repro.cu").read_text()

    # A heuristic that turns to another algorithm has neither fixed this one nor lost it.
    changed = run("changed", FAULT="wrong gemm_32_beta", SHIFT="1")
    diff = conformance("diff", wrong.folder, changed.folder, "--format", "json")
    assert (diff.returncode, {change["kind"] for change in json.loads(diff.stdout)["changes"]}) == (
        0,
        {"changed_choice"},
    )


@pytest.mark.parametrize(
    ("scope", "status"),
    [({"parameters": {"beta": 2}}, 0), ({"parameters": {"beta": 0}}, 1), ({"except_cases": "sur*"}, 1)],
)
def test_an_expectation_sees_the_parameters_of_the_check(run, tmp_path, scope, status):
    entry = {"id": "mine", "reason": "Known.", "findings": "crash", **scope}
    (tmp_path / "waivers").write_text(json.dumps({"version": 1, "expectations": [entry]}))
    ran = run("waived", "--expectations", tmp_path / "waivers", FAULT="crash gemm_4_beta")
    assert ran.returncode == status, ran.stdout
    assert sum(check.is_evidence for check in ran.result.checks) == 11


@pytest.mark.parametrize("fault", ["unplanned 32", "crash-in-planning 32"])
def test_a_choice_that_fails_in_planning_reaches_default_callers(run, fault):
    ran = run("gated", "--gate", "default", FAULT=fault)
    assert ran.returncode == 1, ran.stdout
    assert {(check.algorithm, check.default) for check, _ in ran.result.findings} == {(name_of(32), True)}


def test_a_choice_that_goes_unchecked_is_a_gap(run):
    ran = run("short", FAULT="memory gemm_16_beta")
    gap = f"1 choice of a heuristic went unchecked: {name_of(16)} in survey"
    assert gap in ran.stdout
    assert f"incomplete: {gap}" in conformance("verify", ran.folder, "--tier", "smoke").stdout


@pytest.mark.parametrize(
    ("survey", "cause"),
    [
        ({"sizes": {"rows": {"from": 1, "to": 2}}}, "unknown field 'rows'"),
        ({"sizes": {"m,n": [[1, 2], 3]}}, "3 is not a list of 2 values"),
        ({"sizes": {"dtype": {"from": 1, "to": 2}}}, "dtype: 1 is not one of"),
        ({"variants": [{"epilogue": "silly"}]}, '"silly" is not one of'),
        ({"waves": {"a.ld": 2}}, "must be at least 5"),
        ({"count": 0}, "less than the limit"),
    ],
)
def test_a_wrong_survey_is_refused_before_anything_runs(vector_file, survey, cause):
    with pytest.raises(BadInput) as raised:
        load_cases([vector_file(VECTOR | {"survey": SURVEY | survey})])
    assert cause in str(raised.value)
