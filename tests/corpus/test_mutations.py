"""Whatever a vector holds, it is refused with a message, or runs, or is too large to run."""

import contextlib
import json

import pytest
from jsonschema import Draft202012Validator

from conformance.corpus.acceptance import acceptor
from conformance.corpus.loading import cases_of, load_cases
from conformance.corpus.schemas import canonical, load_schema, operations
from conformance.corpus.validation import plain_vector_schema
from conformance.errors import BadInput
from conformance.ops.case import vector_id
from conformance.resources import VECTORS
from tests.corpus.mutations import mutated
from tests.corpus.test_reading import CONV, GEMM, HUGE, SAMPLE
from tests.ops.random_vectors import CONV_TYPES, GEMM_TYPES, KINDS, conv_vector, gemm_vector
from tests.support import conformance


@pytest.mark.filterwarnings("error")
def test_mutated_vectors_are_refused_or_read_without_a_traceback():
    read = 0
    for seed in range(900):
        originals = (conv_vector(seed, KINDS[seed % 4], CONV_TYPES), gemm_vector(seed, GEMM_TYPES), *SAMPLE["vectors"])
        with contextlib.suppress(BadInput):
            read += all(
                case.digest and case.parameters() for case in cases_of([mutated(originals[seed // 4 % 4], seed)])
            )
    assert 100 < read < 800


def test_what_is_accepted_without_jsonschema_passes_it_and_is_canonical():
    shipped = {vector_id(case.id): case.header.document for case in load_cases([VECTORS])}
    originals = [{**document, "id": name} for name, document in shipped.items()]
    accepts = {op: acceptor(plain_vector_schema(op)) for op in operations()}
    assert all(accepts[vector["op"]](vector) for vector in originals)
    accepted = 0
    for seed in range(4000):
        original = originals[seed % len(originals)]
        vector, schema = mutated(original, seed), load_schema(f"ops/{original['op']}")
        if accepts[original["op"]](vector):
            accepted += 1
            assert Draft202012Validator(schema).is_valid(vector), vector
            assert repr(canonical(vector, schema)) == repr(vector)
    assert 400 < accepted < 3600


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "integer", "multipleOf": 2}, 3),
        ({"type": "array", "uniqueItems": True}, [1, 1]),
        ({"enum": ["a", "bb"], "minLength": 2}, "a"),
        ({"if": {"type": "string"}, "then": {"minLength": 1}, "maxLength": 1}, "ab"),
        ({"if": {"minimum": 1}, "then": {"maximum": 2}}, 3),
    ],
)
def test_keywords_that_a_later_schema_may_use_are_left_to_jsonschema(schema, value):
    assert not Draft202012Validator(schema).is_valid(value)
    assert not acceptor(schema)(value)


def test_absurd_sizes_are_not_run_and_absurd_windows_cost_nothing(vector_file, tmp_path):
    too_large = [
        {**GEMM, "m": HUGE, "n": HUGE},
        {**GEMM, "k": HUGE},
        {**CONV, "input": {"shape": [1, 2, HUGE]}},
        {**CONV, "window": {"base_dilation": [HUGE], "stride": [HUGE]}},
    ]
    small = [
        {**CONV, "window": {"padding": [[HUGE, HUGE]], "stride": [HUGE]}},
        {**CONV, "kind": "backward_filter", "window": {"dilation": [HUGE]}},
    ]
    path = vector_file(*({**vector, "id": str(at)} for at, vector in enumerate(too_large + small)))
    run = conformance("run", "--backend", "cpu", "--vectors", path, "--report-dir", tmp_path / "out")
    results = sorted(json.loads((tmp_path / "out/report.json").read_text())["results"], key=lambda one: one["id"])
    assert [result["status"] for result in results] == ["not_run"] * len(too_large) + ["pass"] * len(small)
    assert all("GiB" in result["reason"] for result in results[: len(too_large)])
    assert run.returncode == 3
