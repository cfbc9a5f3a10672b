"""Names the known ways of going wrong that account for a whole wrong output.

An expectation can demand one of these names, so that another fault in the same engine is not taken for its defect.
A name fits only if nothing is left over: with that fault put into the reference, or taken out of the result, every
element must be within its usual bound.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from conformance.backends.lowering.layouts import channels_first, channels_last
from conformance.backends.protocol import Algorithm
from conformance.checking.datasets import DataSet
from conformance.corpus.selection import splits_in
from conformance.numerics.compare import Judge
from conformance.numerics.dtypes import FLOAT16, Array, finite_size, widen
from conformance.ops.activation import Activation
from conformance.ops.case import Case, Operands
from conformance.ops.conv.case import ConvCase
from conformance.ops.gemm.case import GemmCase

#: The terms that cuBLAS's Hopper kernels load in one step.
_STAGE = 64


class Signatures:
    """For one data set. Many algorithms give the same wrong bytes, and those are examined once."""

    def __init__(self, case: Case, data: DataSet, is_periodic: bool) -> None:
        self._case, self._data, self._is_periodic = case, data, is_periodic
        self._found: dict[object, tuple[str, ...]] = {}
        self._judges: dict[tuple[str, int, int], Judge] = {}

    def of(self, output: str, results: Sequence[Array], digest: str, algorithm: Algorithm) -> tuple[str, ...]:
        """`results` is the output, or for periodic data the least and the greatest values of its repeats."""
        splits = splits_in(algorithm.name)
        key = output, digest, algorithm.arithmetic, splits
        if key not in self._found:
            fitting = (
                name
                for name, judge, candidates in self._hypotheses(output, results, splits)
                if candidates and not any(judge.compare(one, algorithm.arithmetic).mismatch for one in candidates)
            )
            self._found[key] = tuple(dict.fromkeys(fitting))
        return self._found[key]

    def _hypotheses(
        self, output: str, results: Sequence[Array], splits: int
    ) -> Iterator[tuple[str, Judge, Sequence[Array]]]:
        judge = self._data.judges[output]
        if judge.reference.bits is not None:
            return
        right, wide = judge.output.cast(judge.reference.value), [widen(one) for one in results]
        places = {
            "nan": [np.isnan(one) for one in wide],
            "not_finite": [~np.isfinite(one) for one in wide],
            "negative_infinity_as_zero": [(one == 0) & (widen(right) == -np.inf) for one in wide],
        }
        activation = self._case.definition().get("activation")
        if activation == Activation.RELU:
            places["relu_of_nan"] = [one == 0 for one in wide]
        if activation == Activation.TANH:  # in float64 it is 1 from about 19 up
            places["large_tanh"] = [judge.reference.value == 1] * len(wide)
        if self._case.compute.accumulator == FLOAT16:
            value = judge.reference.value
            limit = 0.01 * finite_size(value).max(initial=0)
            places["within_one_percent"] = [(value - limit <= one) & (one <= value + limit) for one in wide]
        if output == "amax":
            places["amax_too_large"] = [one > widen(right) for one in wide]
        for name, masks in places.items():
            if any(mask.any() for mask in masks):
                yield name, judge, [np.where(mask, right, one) for mask, one in zip(masks, results, strict=True)]
        if isinstance(self._case, ConvCase) and self._case.has_scalars:
            yield "scalars_ignored", self._unscaled, results
        if output == "output" and not self._is_periodic and self._misread:
            yield "read_as_channels_last", self._channels_last, results
        if isinstance(self._case, GemmCase):
            if output == "amax" and self._case.bias:
                yield "amax_of_the_bias", self._bias_alone, results
            k = self._case.k
            remainders = {k % _STAGE, k % splits if k // splits % _STAGE == 0 else 0}
            for dropped in sorted(remainders - {0, k}):
                yield "last_terms_dropped", self._miscounted(output, k - dropped, 1), results
            if splits > k:
                yield "summed_in_every_split", self._miscounted(output, k, splits), results

    def _miscounted(self, output: str, terms: int, times: int) -> Judge:
        """For a GEMM that adds only its first terms, and each of those so many times."""
        if (output, terms, times) not in self._judges:
            a = self._data.operands["a"]
            a = a.copy() if times == 1 else widen(a) * times
            a[..., terms:] = 0
            self._judges[output, terms, times] = self._judge_with(output, {"a": a})
        return self._judges[output, terms, times]

    @cached_property
    def _bias_alone(self) -> Judge:
        """For the amax of a column of a GEMM that has no terms and no C."""
        operands = self._data.operands
        return self._judge_with("amax", {name: np.zeros_like(operands[name]) for name in "bc" if name in operands})

    @cached_property
    def _misread(self) -> list[str]:
        """The channels-first factors of a convolution whose result is channels-last."""
        case = self._case
        if not isinstance(case, ConvCase) or case.result.strides[1] != 1:
            return []
        first, last = (order(len(case.result.shape)) for order in (channels_first, channels_last))
        return [one.name for one in case.factors if one.is_packed_in(first) and not one.is_packed_in(last)]

    @cached_property
    def _channels_last(self) -> Judge:
        """For a convolution that takes those factors for channels-last ones."""
        misread = {}
        for name in self._misread:
            values = self._data.operands[name]
            count, channels, *extents = values.shape
            misread[name] = np.moveaxis(values.reshape(count, *extents, channels), -1, 1)
        return self._judge_with("output", misread)

    @cached_property
    def _unscaled(self) -> Judge:
        """For a convolution that takes alpha as 1 and beta as 0."""
        case = self._oracle_case()
        assert isinstance(case, ConvCase)
        [(output, reference)] = replace(case, alpha=1.0, beta=0.0).reference(self._data.operands).items()
        return replace(self._data.judges[output], reference=reference)

    def _judge_with(self, output: str, changed: Operands) -> Judge:
        """With these in place of the data set's own operands."""
        reference = self._oracle_case().reference({**self._data.operands, **changed})[output]
        return replace(self._data.judges[output], reference=reference)

    def _oracle_case(self) -> Case:
        """The one that the data set's operands belong to."""
        case, _ = (self._is_periodic and self._case.periodic_form()) or (self._case, None)
        return case
