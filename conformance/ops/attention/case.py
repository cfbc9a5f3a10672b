"""Scaled dot-product attention, for each sequence and head:

    output = softmax(scale * Q K^T + bias, over the visible keys and the sink) V
    stats = log(the sum of that softmax's exponentials)

Head h reads key and value head h // (H / Hkv). A sink is a logit that has no value. A row that sees no key has an
output of 0. The backward kind gives the gradients of sum(output * output_gradient).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from conformance.numerics.dtypes import Array, Compute, DType
from conformance.numerics.reference import Reference
from conformance.ops.attention import data, oracle, references
from conformance.ops.attention.mask import Alignment, Mask
from conformance.ops.attention.scales import Scales
from conformance.ops.attention.storage import Packed, Paged, index_tensor
from conformance.ops.attention.tensors import GRADIENTS, TensorReader, layout_of
from conformance.ops.case import Case, Header, Operands, Parameters
from conformance.ops.fields import Fields
from conformance.ops.periodic import PeriodicAxis, Periods, one_period
from conformance.ops.tensor import Tensor

_PERIOD = 3


class AttentionKind(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"


@dataclass(frozen=True, eq=False)
class AttentionCase(Case):
    """Every tensor has its logical shape. What a library is given is its `in_memory`."""

    op: ClassVar[str] = "attention"

    kind: AttentionKind
    query: Tensor
    key: Tensor
    value: Tensor
    #: These two are results of the forward kind, and inputs of the backward one.
    output: Tensor
    stats: Tensor | None
    bias: Tensor | None
    sinks: Tensor | None
    output_gradient: Tensor | None
    #: The results of the backward kind: of the query, the key and the value, then of the bias and the sinks.
    gradients: tuple[Tensor, ...]
    #: The largest magnitude of the output, before its scale.
    amax: Tensor | None
    scale: float
    mask: Mask
    query_lengths: tuple[int, ...]
    key_lengths: tuple[int, ...]
    #: Whether the library is given the lengths.
    has_lengths: bool
    packed: bool
    page_size: int | None
    scales: Scales

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        document, header = fields.document, Header.parse(fields)
        kind = AttentionKind(document.get("kind", "forward"))
        backward = kind is AttentionKind.BACKWARD
        _check_types(fields, header)
        _check_kind(fields, backward)
        reader = TensorReader(fields, header)
        query, key, value = reader.operands()
        bias, sinks = reader.bias(), reader.sinks()
        output, stats = reader.forward_results(backward)
        mask = document.get("mask", {})
        scale = fields.number(document.get("scale", 1 / math.sqrt(query.shape[3])), reader.wide_type, "scale").real
        fields.require(math.isfinite(scale), "scale", f"must be finite in {reader.wide_type}")
        return cls(
            header, kind, query, key, value, output, stats, bias, sinks,
            output_gradient=reader.output_gradient(output) if backward else None,
            gradients=reader.gradients(bias, sinks) if backward else (),
            amax=Tensor("amax", (1,), DType.FLOAT32, (1,)) if document.get("amax") else None,
            scale=scale,
            mask=Mask(mask.get("left"), mask.get("right"), Alignment(mask.get("align", "top_left"))),
            query_lengths=reader.query_lengths,
            key_lengths=reader.key_lengths,
            has_lengths=reader.is_packed or bool({"query_lengths", "key_lengths", "page_size"} & document.keys()),
            packed=reader.is_packed,
            page_size=document.get("page_size"),
            scales=Scales.parse(fields, header),
        )  # fmt: skip

    @property
    def is_backward(self) -> bool:
        return self.kind is AttentionKind.BACKWARD

    @property
    def batch(self) -> int:
        return self.query.shape[0]

    @property
    def heads(self) -> int:
        return self.query.shape[1]

    @property
    def key_heads(self) -> int:
        return self.key.shape[1]

    @property
    def group(self) -> int:
        """How many heads read one head of the keys."""
        return self.heads // self.key_heads

    @property
    def queries(self) -> int:
        return self.query.shape[2]

    @property
    def keys(self) -> int:
        return self.key.shape[2]

    @property
    def head_size(self) -> int:
        return self.query.shape[3]

    @property
    def value_size(self) -> int:
        return self.value.shape[3]

    @property
    def read_inputs(self) -> tuple[Tensor, ...]:
        return _present(self.query, self.key, self.value, self.bias, self.sinks, self.output_gradient)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """After the operands: `query_lengths`, `key_lengths`, each `NAME_offsets` and `NAME_pages`, and the scales."""
        operands = self.read_inputs + (_present(self.output, self.stats) if self.is_backward else ())
        lengths = {"query_lengths": self.query_lengths, "key_lengths": self.key_lengths} if self.has_lengths else {}
        return (
            *operands,
            *(index_tensor(name, np.array(values)) for name, values in lengths.items()),
            *(tensor.offsets for tensor in operands + self.outputs if isinstance(tensor, Packed)),
            *(tensor.table for tensor in operands if isinstance(tensor, Paged)),
            *(self.scales.tensors(self.is_backward) if self.dtype.is_float8 else ()),
        )

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.gradients if self.is_backward else _present(self.output, self.stats, self.amax)

    @cached_property
    def named(self) -> Mapping[str, Tensor]:
        """Every input and output."""
        return {tensor.name: tensor for tensor in self.tensors}

    @property
    def terms(self) -> int:
        return max(self.key_lengths)

    @property
    def flops(self) -> int:
        """Of the scores inside the lengths. As is usual, a mask on one side counts as leaving half of a square."""
        mask, scores = self.mask, 0
        for queries, keys in zip(self.query_lengths, self.key_lengths, strict=True):
            if mask.left is not None and mask.right is not None:
                keys = min(keys, max(mask.left + mask.right + 1, 0))
            elif mask.right == 0:
                square = min(queries, keys)
                keys = keys if mask.align is Alignment.BOTTOM_RIGHT else square
                scores -= square * square // 2
            scores += queries * keys
        sizes = 3 * self.head_size + 2 * self.value_size if self.is_backward else self.head_size + self.value_size
        return 2 * self.heads * scores * sizes

    @property
    def oracle_bytes(self) -> int:
        return super().oracle_bytes + oracle.block_bytes(self)

    def recipes(self) -> list[str]:
        return super().recipes() if "data" in self.header.document else list(data.DEFAULT_RECIPES)

    def generate(self, recipe: str, seed: int | str) -> dict[str, Array]:
        return data.generate(self, recipe, seed)

    def derived_operands(self, operands: Operands) -> dict[str, Array]:
        return references.saved_for_backward(self, operands) if self.is_backward else {}

    def reference(self, operands: Operands) -> dict[str, Reference]:
        return references.of_backward(self, operands) if self.is_backward else references.of_forward(self, operands)

    def periodic_form(self) -> tuple[Case, Periods] | None:
        """Sequences and groups of heads repeat. Nothing may differ between them, or be summed over them."""
        if self.has_lengths or len(self.gradients) > len(GRADIENTS) or self.amax:
            return None
        batch, whole = PeriodicAxis.of(self.batch, _PERIOD), PeriodicAxis()
        heads, key_heads = PeriodicAxis.of(self.heads, _PERIOD * self.group), PeriodicAxis.of(self.key_heads, _PERIOD)
        periods: dict[str, tuple[PeriodicAxis, ...]] = {"stats": (batch, heads, whole), "sinks": (heads,)}
        for name in ("query", "output", "query_gradient", "output_gradient"):
            periods[name] = (batch, heads, whole, whole)
        for name in ("key", "value", "key_gradient", "value_gradient"):
            periods[name] = (batch, key_heads, whole, whole)
        if self.bias:
            own_batch, own_heads = (extent > 1 for extent in self.bias.shape[:2])
            periods["bias"] = (batch if own_batch else whole, heads if own_heads else whole, whole, whole)

        def small(tensor: Tensor | None) -> Tensor | None:
            return one_period(tensor, periods) if tensor else None

        query, key, value, output = (one_period(t, periods) for t in (self.query, self.key, self.value, self.output))
        form = replace(
            self, query=query, key=key, value=value, output=output,
            stats=small(self.stats), bias=small(self.bias), sinks=small(self.sinks),
            output_gradient=small(self.output_gradient),
            gradients=tuple(one_period(tensor, periods) for tensor in self.gradients),
            query_lengths=self.query_lengths[: query.shape[0]], key_lengths=self.key_lengths[: query.shape[0]],
        )  # fmt: skip
        return form, periods

    def definition(self) -> Parameters:
        return {
            "kind": self.kind, "batch": self.batch, "heads": self.heads, "key_heads": self.key_heads,
            "queries": self.queries, "keys": self.keys, "head_size": self.head_size, "value_size": self.value_size,
            "scale": self.scale,
            "mask.left": self.mask.left, "mask.right": self.mask.right, "mask.align": self.mask.align,
            "query_lengths": self.query_lengths if self.has_lengths else None,
            "key_lengths": self.key_lengths if self.has_lengths else None,
            "bias.shape": self.bias.shape if self.bias else None, "sinks": self.sinks is not None,
            "outputs": [tensor.name for tensor in self.outputs],
            "scales": list(vars(self.scales).values()) if self.dtype.is_float8 else None,
        }  # fmt: skip

    def traits(self) -> Parameters:
        stored = [tensor.in_memory for tensor in (self.query, self.key, self.value, self.output)]
        steps = (
            stride * tensor.dtype.itemsize
            for tensor in stored
            for extent, stride in zip(tensor.shape[:3], tensor.strides, strict=False)
            if extent > 1
        )
        return {
            "mask": self.mask.name,
            "bias": self.bias is not None,
            "grouped": self.group > 1,
            "has_lengths": self.has_lengths,
            "has_empty_sequence": 0 in self.query_lengths + self.key_lengths,
            "packed": self.packed,
            "page_size": self.page_size,
            "query_has_gaps": stored[0].span > stored[0].size,
            "keys_have_gaps": any(tensor.span > tensor.size for tensor in stored[1:3]),
            "sweeps_knobs": self.header.runtime_compiled and self.header.algorithms != ("default",),
            "batch_or_heads": max(self.batch, self.heads),
            "keys_mod_128": self.keys % 128,
            "stride_alignment": math.gcd(16, *steps),
            **{f"{tensor.name}.layout": layout_of(tensor) for tensor in stored},
        }


def _present(*tensors: Tensor | None) -> tuple[Tensor, ...]:
    return tuple(tensor for tensor in tensors if tensor)


def _check_types(fields: Fields, header: Header) -> None:
    dtype, output = header.dtype, header.output_dtype
    widens = dtype.is_float8 and output is not DType.FLOAT64
    fields.require(output is dtype or widens, "output_dtype", f"{dtype} attention cannot give {output}")
    usual = Compute.default_for(dtype)
    allowed = (usual, Compute.TFLOAT32) if dtype is DType.FLOAT32 else (usual,)
    fields.require(header.compute in allowed, "compute", f"{dtype} attention is computed in {' or '.join(allowed)}")
    fields.require(dtype.is_float8 or not fields.document.get("amax"), "amax", "exists for float8 only")


def _check_kind(fields: Fields, backward: bool) -> None:
    document = fields.document
    if backward:
        fields.require(document.get("stats") is not False, "stats", "cannot be false, as the backward kind reads them")
        fields.require(not document.get("amax"), "amax", "exists for the forward kind only")
        for name in document.get("gradients", ()):
            fields.require(name in document, "gradients", f"names {name}, which the vector does not have")
    else:
        for name in ("output_gradient", *GRADIENTS, "gradients", "score_gradient_scale"):
            fields.require(name not in document, name, "exists for the backward kind only")
