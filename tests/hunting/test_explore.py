import json
from types import SimpleNamespace

import pytest

from conformance.corpus.loading import load_cases
from conformance.hunting.generation import generate
from conformance.hunting.steering import Steering
from conformance.ops import OPERATIONS
from conformance.results.record import CaseResult, Check


@pytest.fixture
def explore(cli, tmp_path):
    def run(backend, *flags):
        folder = tmp_path / "found"
        ran = cli("explore", "-o", folder, "--max-time", 600, "--workers", 1, *flags, backend=backend)
        ran.folder, ran.summary = folder, json.loads((folder / "explore.json").read_text())
        return ran

    return run


@pytest.mark.parametrize("op", OPERATIONS)
def test_cases_are_valid_repeatable_and_safe(op):
    cases = [generate(op, str(style), str(style)) for style in range(400 if op in ("conv", "gemm") else 20)]
    assert len({case.digest for case in cases}) == len(cases)
    assert generate(op, "3", "3").digest == cases[3].digest != generate(op, "3", "2").digest
    assert not any(case.dtype.is_float8 and case.beta.value for case in cases if op == "gemm")


def test_a_style_keeps_its_features_at_other_sizes():
    for style in map(str, range(30)):
        first, second = (generate("conv", style, sizes) for sizes in "12")
        assert (first.kind, first.dtype, first.activation) == (second.kind, second.dtype, second.activation)
        assert [tensor.offset for tensor in first.tensors] == [tensor.offset for tensor in second.tensors]


def test_steering_returns_to_the_style_that_reached_a_rare_engine():
    steering = Steering(0, ["conv"])
    draws = [steering.draw() for _ in range(50)]
    for draw in draws:
        family = "rare" if draw is draws[7] else "common"
        steering.learn(draw, CaseResult("", checks=[Check("", family=family, evidence="exact")], existing=["never"]))
    assert sum(steering.draw().style == draws[7].style for _ in range(100)) > 25
    assert steering.not_exercised == ["never"]


def test_a_sound_backend_passes(explore):
    ran = explore("cpu", "--cases", 16, "--workers", 2)
    assert (ran.status, ran.summary["cases"], ran.summary["groups"]) == (0, 16, [])
    assert ran.summary["checks"] >= 16
    assert "no GPU was tested" in ran.text.splitlines()[-1]


@pytest.mark.parametrize("op", [op for op in OPERATIONS if op != "conv"])
def test_findings_are_grouped_and_shrunk(explore, op):
    ran = explore("wide_axis", "--cases", 5, "--op", op)
    groups = [group for group in ran.summary["groups"] if group["kind"] == "wrong_value"]
    assert ran.status == 1
    assert len(groups) == (2 if op == "attention" else 1), "one for each output that was spoilt"
    assert sum(group["cases"] for group in groups) == len((ran.folder / "failures.jsonl").read_text().splitlines()) > 1
    for group in groups:
        assert (group["family"], group["shrinking"]) == ("faulty/7", "finished")
        (case,) = load_cases([ran.folder / group["vector"]])
        assert case.inputs[0].size == 5
        assert case.digest == group["smallest"]["digest"]


def test_known_findings_are_counted_and_left_out(explore, tmp_path):
    entry = {"id": "seven", "reason": "known", "findings": ["wrong_value"], "algorithms": ["faulty/7/*"]}
    (tmp_path / "known.json").write_text(json.dumps({"version": 1, "expectations": [entry]}))
    ran = explore("wide_axis", "--cases", 4, "--op", "transpose", "--expectations", tmp_path / "known.json")
    assert (ran.status, ran.summary["groups"]) == (0, [])
    assert ran.summary["known"]["seven"] > 0


@pytest.mark.parametrize("flags", [("--algorithm", "nothing"), ("--require-version", "numpy=0.1")])
def test_checking_nothing_is_incomplete(explore, flags):
    ran = explore("cpu", "--cases", 2, *flags)
    assert (ran.status, ran.summary["verdict"]) == (3, "incomplete")


def test_the_budget_ends_it(explore):
    assert explore("cpu", "--max-time", 1).summary["finished"]


@pytest.fixture
def stuck(tmp_path, monkeypatch):
    """The budget runs out when the case is stuck, however slow this machine is."""
    hangs = tmp_path / "hangs"
    monkeypatch.setenv("HANGS", str(hangs))
    clock = SimpleNamespace(monotonic=lambda: 1000.0 * (hangs.exists() and "hang" in hangs.read_text()))
    monkeypatch.setattr("conformance.hunting.exploring.time", clock)
    monkeypatch.setattr("conformance.hunting.exploring._SECONDS_BETWEEN_WRITES", 0.1)
    return hangs


def test_a_case_that_outlasts_the_run_keeps_its_findings(explore, stuck):
    ran = explore("wrong_then_slow", "--op", "gemm")
    assert (ran.status, ran.summary["problems"]) == (1, [])
    assert [group["family"] for group in ran.summary["groups"]] == ["faulty/7"]


def test_a_case_that_is_stuck_without_a_finding_is_no_pass(explore, stuck):
    stuck.touch()
    ran = explore("wrong_then_slow", "--op", "gemm")
    assert (ran.status, ran.summary["groups"]) == (3, [])
    assert [problem[:26] for problem in ran.summary["problems"]] == ["still running after 1000 s"]


def test_bad_input(cli, tmp_path):
    (tmp_path / "mine").write_text("")
    assert "is not empty" in cli("explore", "-o", tmp_path, backend="cpu").text
    assert cli("explore", "-o", tmp_path / "new", "--op", "fft", backend="cpu").status == 2
