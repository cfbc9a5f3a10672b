"""The data that a case runs on, each set with the oracle's answer."""

import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xxhash

from conformance.checking.expected import hold_to_expected
from conformance.numerics.arithmetic import Arithmetic
from conformance.numerics.compare import Comparison, Judge
from conformance.numerics.dtypes import Array
from conformance.numerics.recipes import DEFAULT_SEED
from conformance.numerics.reference import Reference
from conformance.numerics.sensitivity import Fault, Terms, noticed
from conformance.ops.case import Case, Operands
from conformance.ops.periodic import Periods, made_periodic
from conformance.ops.sharing import settle, shares_memory

GIVEN_VALUES = "values"

# Neighbouring cases have one definition, so an earlier one rarely comes back to the same worker.
_CACHE_BYTES, _EARLIER_DEFINITIONS_BYTES = 192 << 20, 16 << 20
_REDRAWS = 8
_TINY = 64  # only so few elements are all zeros by bad luck


@dataclass
class DataSet:
    name: str
    operands: Operands
    #: By output name, in the order of the case's outputs.
    judges: dict[str, Judge]
    #: For each output of which no result on this data would show much, the reason.
    vacuous: dict[str, str]
    terms: Terms = Terms.INCOMPLETE
    _noticed: dict[Arithmetic, set[Fault]] = field(default_factory=dict)
    _comparisons: dict[tuple[str, str, Arithmetic], Comparison] = field(default_factory=dict)

    def compare(self, output: str, result: Array, digest: str, arithmetic: Arithmetic) -> Comparison:
        """Many algorithms give the same bytes, and those are judged once."""
        key = output, digest, arithmetic
        if key not in self._comparisons:
            self._comparisons[key] = self.judges[output].compare(result, arithmetic)
        return self._comparisons[key]

    def notices(self, arithmetic: Arithmetic) -> set[Fault]:
        """The faults that a check on this data would show in every output."""
        if arithmetic not in self._noticed:
            each = (
                noticed(judge, arithmetic, self.terms) for judge in self.judges.values() if judge.reference.value.size
            )
            self._noticed[arithmetic] = set() if self.vacuous else set(Fault).intersection(*each)
        return self._noticed[arithmetic]

    @property
    def size(self) -> int:
        """Roughly, in bytes, with the envelopes that judging will add."""
        held = sum(values.nbytes for values in self.operands.values())
        return held + 4096 + sum(8 * judge.reference.value.nbytes for judge in self.judges.values())


def digest_of(results: Sequence[Array]) -> str:
    digest = xxhash.xxh3_64()
    for values in results:
        digest.update(_axis_order(values.strides))
        digest.update(values.ravel(order="K").view(np.uint8).data)
    return digest.hexdigest()


@lru_cache(maxsize=64)
def _axis_order(strides: tuple[int, ...]) -> bytes:
    return str(np.argsort(strides, kind="stable")).encode() if len(strides) > 1 else b""


def seed_of(case: Case, override: int | None) -> int:
    return next(seed for seed in (override, case.header.seed, DEFAULT_SEED) if seed is not None)


def data_names(case: Case) -> list[str]:
    if all(tensor.values is not None or not tensor.size for tensor in case.read_inputs):
        return [GIVEN_VALUES]
    return case.recipes()


def further_names(case: Case) -> list[list[str]]:
    """The recipes, each in its parts, that may be added for some of the algorithms."""
    is_fixed = case.header.tolerance or "expected" in case.header.document or GIVEN_VALUES in data_names(case)
    return [] if is_fixed or not any(tensor.size for tensor in case.outputs) else case.further_recipes()


def make_operands(case: Case, name: str, seed: int | str) -> dict[str, Array]:
    if name == GIVEN_VALUES:
        operands = {t.name: np.zeros(t.shape, t.dtype.numpy) for t in case.read_inputs if not t.size}
    else:
        operands = case.generate(name, seed)
    operands.update({tensor.name: tensor.values for tensor in case.inputs if tensor.values is not None})
    operands = settle(case, operands) if shares_memory(case) else operands
    return operands | case.derived_operands(operands)


def build(case: Case, name: str, seed: int, periods: Periods | None = None) -> DataSet:
    """With `periods`, the case is the periodic form of a larger one. Raises OracleDisagrees."""
    generated = name != GIVEN_VALUES
    for attempt in range(_REDRAWS):
        operands = make_operands(case, name, f"{seed}.{attempt}" if attempt else seed)
        if periods:
            operands = {one: made_periodic(values, periods.get(one, ())) for one, values in operands.items()}
        references = case.reference(operands)
        vacuous = {} if "expected" in case.header.document else _vacuous_outputs(references, generated)
        unlucky = [output for output in vacuous if generated and references[output].value.size <= _TINY]
        if len(vacuous) < len(references) and not case.features:
            # The first release's data must not change, and it let the other outputs vouch for the check.
            vacuous = {output: reason for output, reason in vacuous.items() if output not in unlucky}
            break
        if not unlucky:
            break
    if generated and (reason := case.vacuity(name)):
        vacuous = dict.fromkeys(references, reason)
    hold_to_expected(case, references)
    random_data = generated and not periods and case.has_random_data(name) and not shares_memory(case)
    judges = {
        tensor.name: Judge(references[tensor.name], tensor.dtype, case.dtype, random_data, case.header.tolerance)
        for tensor in case.outputs
    }
    for output, judge in judges.items():
        if not any(tensor.size for tensor in case.outputs):
            vacuous[output] = "the result has no elements"
        elif generated and judge.reference.value.size and judge.saturates():
            vacuous[output] = "nearly every result saturates"
    return DataSet(name, operands, judges, vacuous, case.terms_in(name) if generated else Terms.INCOMPLETE)


def _vacuous_outputs(references: Mapping[str, Reference], generated: bool) -> dict[str, str]:
    return {output: reason for output, reference in references.items() if (reason := reference.vacuity(generated))}


class DataCache:
    """Cases that differ only in storage share their data and the oracle's work."""

    def __init__(self) -> None:
        self._sets: OrderedDict[str, DataSet] = OrderedDict()
        self._definition = ""

    def get(self, case: Case, name: str, seed: int) -> DataSet:
        header = case.header
        own_data = (
            shares_memory(case) or any(t.values is not None for t in case.inputs) or "expected" in header.document
        )
        types = (case.op, case.dtype, case.output_dtype, case.compute, header.tolerance)
        definition = json.dumps([types, case.definition(), seed, case.digest if own_data else ""], default=str)
        key = f"{name} {definition}"
        if key not in self._sets:
            self._trim(_CACHE_BYTES if definition == self._definition else _EARLIER_DEFINITIONS_BYTES)
            self._sets[key] = build(case, name, seed)
        self._sets.move_to_end(key)
        self._definition = definition
        return self._sets[key]

    def _trim(self, most_bytes: int) -> None:
        while len(self._sets) > 32 or sum(data.size for data in self._sets.values()) > most_bytes:
            self._sets.popitem(last=False)
