"""The errata file. Only a GPU can show that PyTorch obeys it."""

import json

import pytest

from tests.reporting.records import case, check, command, report, store, waiver
from tests.support import REPOSITORY

GOOD = check("cudnn_graph/forward/1/plain", default=True)


def conv(algorithm, kind="wrong_value", *others, parameters=(), **fields):
    faulty = check(algorithm, "normal", kind, **fields)
    return case("conv/x", faulty, *others, parameters={"op": "conv", **dict(parameters)})


@pytest.fixture
def mitigate(tmp_path):
    def run(made, *flags):
        done = command("mitigate", store(tmp_path / "r", made), "-o", tmp_path / "errata.json", *flags)
        rules = json.loads((tmp_path / "errata.json").read_text())["rules"]
        assert done.status == 0 and all(rule.keys() == {"rule_id", "operation", "engine"} for rule in rules)
        done.rules = [f"{rule['operation']}_eng{rule['engine']:d}" for rule in rules]
        return done

    return run


ASYMMETRIC = {"asymmetric_padding": True}
SCENARIOS = {
    "wrong": (conv("cudnn_graph/forward/47/k2=1"), "ConvFwd_eng47", True),
    "crash": (conv("cudnn_graph/backward_filter/67/plain", "crash"), "ConvBwdFilter_eng67", True),
    "unwritten": (conv("cudnn_graph/backward_input/5/plain", "unwritten_output"), "ConvBwdData_eng5", True),
    "rounding": (conv("cudnn_graph/forward/4/plain", "undeclared_precision"), None, False),
    "asymmetric": (conv("cudnn_graph/forward/2/plain", parameters=ASYMMETRIC), "ConvFwd_eng2", False),
    "padded on the host": (
        conv("cudnn_graph/forward/2/plain/padded", parameters=ASYMMETRIC, lowering=("pad_insertion",)),
        "ConvFwd_eng2",
        True,
    ),
    "int8": (conv("cudnn_graph/forward/2/plain", parameters={"dtype": "int8"}), "ConvFwd_eng2", False),
    "fused": (
        conv("cudnn_graph/forward_activation/32/plain/unread_side", parameters={"activation": "relu"}),
        "ConvFwd_ADD_ADD_RELU_FWD_eng32",
        True,
    ),
    "tanh": (
        conv("cudnn_graph/forward_activation/0/plain", parameters={"activation": "tanh", "side_input_scale": 1}),
        "ConvFwd_ADD_ADD_TANH_FWD_eng0",
        False,
    ),
    "generic fusion": (conv("cudnn_graph/forward_fusion/8/plain", parameters={"activation": "relu"}), None, False),
    "legacy": (conv("cudnn_legacy/forward/fft/fma"), None, False),
}


@pytest.mark.parametrize(("result", "rule", "for_pytorch"), SCENARIOS.values(), ids=SCENARIOS)
def test_which_engines_are_blocked(mitigate, result, rule, for_pytorch):
    assert mitigate(report(result)).rules == [rule] * for_pytorch
    assert mitigate(report(result), "--all-calls").rules == [rule] * bool(rule)


def test_an_entry_can_say_that_pytorch_never_makes_the_call(mitigate):
    made = report(conv("cudnn_graph/forward/2/plain", waiver="w"), expectations=[waiver("w", pytorch_calls=False)])
    assert "left out: w" in mitigate(made).out and not mitigate(made).rules


def test_a_case_that_would_have_no_engine_is_named(mitigate):
    assert "warning" not in mitigate(report(conv("cudnn_graph/forward/47/k2=1", "wrong_value", GOOD))).out
    same_engine = check("cudnn_graph/forward/47/k2=2", default=True)
    stranded = mitigate(report(conv("cudnn_graph/forward/47/k2=1", "wrong_value", same_engine)))
    assert "1 case would be left with no engine" in stranded.out and "conv/x" in stranded.out


def test_what_no_file_can_avoid_comes_with_its_remedy(mitigate):
    entry = waiver("w", way_round="Pad k to a multiple of 64", library="cublas", fixed=["13.4"])
    done = mitigate(report(case("g", check("cublaslt/66", "exact", "wrong_value", waiver="w")), expectations=[entry]))
    assert not done.rules
    assert "Way round: Pad k to a multiple of 64. Fixed in cublas 13.4 (this is 13.1.1)." in done.out


def test_a_real_report_and_a_file_that_is_not_ours(tmp_path):
    path = tmp_path / "errata.json"
    path.write_text('{"version": 1, "rules": []}')
    assert command("mitigate", store(tmp_path / "r", report(case("a", GOOD))), "-o", path).status == 2
    assert path.read_text() == '{"version": 1, "rules": []}'
    path.unlink()
    assert command("mitigate", REPOSITORY / "reports/h200-nightly", "-o", path).status == 0
    blocked = {(rule["operation"], rule["engine"]) for rule in json.loads(path.read_text())["rules"]}
    assert ("ConvFwd", 47) in blocked and ("ConvBwdFilter", 20) not in blocked
