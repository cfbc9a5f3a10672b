"""Convolution over 1 to 3 spatial axes.

x is [N, C, I...], w is [F, C/G, k...] and y is [N, F, O...], whichever of them is the result.
Over every live tap (see `window`), with j the c-th channel of f's group:

    forward             y[n,f,o]  += x[n,j,i] * w[f,c,t]
    backward_input      dx[n,j,i] += dy[n,f,o] * w[f,c,t]
    backward_filter     dw[f,c,t] += dy[n,f,o] * x[n,j,i]
    forward_activation  y = activation(result_scale * forward + side_input_scale * z + bias[f])

Each of the first three gives alpha * sum + beta * previous, where `previous` is what the result held before.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, ClassVar, Self, assert_never

import numpy as np

from conformance.numerics.arithmetic import Transform
from conformance.numerics.dtypes import Array, DType
from conformance.numerics.products import Contraction, sum_of_products
from conformance.numerics.recipes import DataPlan, Role, Slot
from conformance.numerics.reference import Reference
from conformance.ops.activation import Activation, activate
from conformance.ops.case import Case, Header, Operands, Parameters
from conformance.ops.conv import non_finite, oracle
from conformance.ops.fields import Fields, Placement
from conformance.ops.gemm.case import LaunchMode
from conformance.ops.periodic import PeriodicAxis, Periods, multiplicities, one_period
from conformance.ops.planned import PlannedCase
from conformance.ops.tensor import Tensor
from conformance.ops.window import WindowAxis

_WINOGRAD: dict[tuple[int, ...], tuple[Transform]] = {(3, 3): (Transform.WINOGRAD_6,), (5, 5): (Transform.WINOGRAD_13,)}
_FUSED_FIELDS = ("bias", "side_input", "result_scale", "side_input_scale", "activation")
# `sparse` leaves each channel this many positions on average, so that every tap finds a live one.
_POSITIONS_FOR_EACH_TAP = 64
# A filter gradient's sum is coarser the more often its terms repeat, so no image repeats more than this.
_MOST_REPEATS = 32
# The positions of an image repeat as well only if one period of images has more elements than this.
_LARGEST_PERIOD = 1 << 25


class ConvKind(StrEnum):
    FORWARD = "forward"
    BACKWARD_INPUT = "backward_input"
    BACKWARD_FILTER = "backward_filter"
    FORWARD_ACTIVATION = "forward_activation"


@dataclass(frozen=True, eq=False)
class ConvCase(PlannedCase):
    op: ClassVar[str] = "conv"
    overwritable: ClassVar[tuple[str, ...]] = ("side_input", "previous")

    kind: ConvKind
    input: Tensor
    filter: Tensor
    output: Tensor
    window: tuple[WindowAxis, ...]
    groups: int = 1
    #: Every fused case has one; it is zeros where the vector names none.
    bias: Tensor | None = None
    side_input: Tensor | None = None
    result_scale: float = 1.0
    side_input_scale: float = 0.0
    activation: Activation = Activation.IDENTITY
    alpha: float = 1.0
    beta: float = 0.0
    #: The result's buffer as an input. With beta = 0 there is none, and the buffer holds poison.
    previous: Tensor | None = None
    launch: LaunchMode = LaunchMode.STREAM
    #: In the periodic form of a filter gradient: how each axis of dy repeats in the sum that it stands for.
    repeats: tuple[PeriodicAxis, ...] = ()

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        document, header = fields.document, Header.parse(fields)
        kind, groups = ConvKind(document.get("kind", "forward")), document.get("groups", 1)
        x_shape, w_shape = fields.shape("input"), fields.shape("filter")
        _check_shapes(fields, x_shape, w_shape, groups)
        window = _parse_window(fields, len(x_shape) - 2)
        y_shape = (x_shape[0], w_shape[0], *map(WindowAxis.output_extent, window, x_shape[2:], w_shape[2:]))

        result = {ConvKind.BACKWARD_INPUT: "input", ConvKind.BACKWARD_FILTER: "filter"}.get(kind, "output")
        fields.require(result == "output" or not header.dtype.is_integer, "kind", "int8 runs forward only")
        for source in ("values", "file"):
            cause = f"{result} is the result of {kind}; give it as expected"
            cause += ", or give the beta that scales these values" * (kind is not ConvKind.FORWARD_ACTIVATION)
            fields.require(source not in document.get(result, {}) or "beta" in document, f"{result}.{source}", cause)
        spatial = "DHW"[-len(window) :]
        x, w, y = (
            fields.tensor(name, shape, header.output_dtype if name == result else header.dtype, letters + spatial)
            for name, shape, letters in (("input", x_shape, "NC"), ("filter", w_shape, "OI"), ("output", y_shape, "NC"))
        )
        case = cls(header, kind, x, w, y, window, groups, launch=LaunchMode(document.get("launch", "stream")))
        if kind is ConvKind.FORWARD_ACTIVATION:
            for name, instead in (("alpha", "result_scale"), ("beta", "side_input_scale")):
                fields.require(name not in document, name, f"belongs to the unfused kinds; {kind} has {instead}")
            return case._with_fusion(fields, "NC" + spatial)
        for name in _FUSED_FIELDS:
            fields.require(name not in document, name, f"belongs to kind forward_activation, not {kind}")
        return case._with_scalars(fields) if "alpha" in document or "beta" in document else case

    def _host_scalar(self, fields: Fields, name: str, default: float) -> float:
        scalar = fields.multiplier(name, default, DType.FLOAT64 if self.dtype is DType.FLOAT64 else DType.FLOAT32)
        fields.require(scalar.placement is Placement.HOST, f"{name}.placement", "cuDNN takes host scalars only")
        return scalar.value.real

    def _with_scalars(self, fields: Fields) -> Self:
        alpha, beta, result = self._host_scalar(fields, "alpha", 1), self._host_scalar(fields, "beta", 0), self.result
        previous = replace(result, name="previous", alias=result.name) if beta else None
        changes: dict[str, Any] = {result.name: replace(result, values=None)}
        return replace(self, alpha=alpha, beta=beta, previous=previous, **changes)

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> Self:
        """With other shapes or storage for some of them, by name. `previous` follows the result."""
        changes: dict[str, Any] = dict(tensors)
        if self.previous:
            result = tensors.get(self.result.name, self.result)
            changes["previous"] = replace(result, name="previous", alias=result.name)
        return replace(self, **changes)

    def _with_fusion(self, fields: Fields, letters: str) -> Self:
        document, y = fields.document, self.output
        result_scale = self._host_scalar(fields, "result_scale", 1)
        side_input_scale = self._host_scalar(fields, "side_input_scale", 0)
        bias = fields.tensor("bias", y.shape[1:2], DType.FLOAT32 if self.dtype.is_integer else y.dtype)
        if "bias" not in document:
            fields.limit_implied(bias.size, "bias")
            bias = replace(bias, values=np.zeros(bias.shape, bias.dtype.numpy))
        side_input = None
        if "side_input" in document:
            side_input = fields.tensor("side_input", y.shape, y.dtype, letters, like=y)
        else:
            fields.require(side_input_scale == 0, "side_input_scale", "needs a side_input")
        return replace(
            self,
            bias=bias,
            side_input=side_input,
            result_scale=result_scale,
            side_input_scale=side_input_scale,
            activation=Activation(document.get("activation", "identity")),
        )

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        match self.kind:
            case ConvKind.FORWARD | ConvKind.FORWARD_ACTIVATION:
                return self.input, self.filter
            case ConvKind.BACKWARD_INPUT:
                return self.output, self.filter
            case ConvKind.BACKWARD_FILTER:
                return self.input, self.output
            case _:
                assert_never(self.kind)

    @property
    def result(self) -> Tensor:
        return next(tensor for tensor in (self.input, self.filter, self.output) if tensor not in self.factors)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.factors + tuple(tensor for tensor in (self.bias, self.side_input, self.previous) if tensor)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.result,)

    @property
    def has_scalars(self) -> bool:
        """Whether an unfused result is more than the sums."""
        return self.alpha != 1 or self.beta != 0

    @property
    def features(self) -> frozenset[str]:
        used = {"conv.scalars": self.has_scalars, "conv.silu": self.activation is Activation.SILU}
        return super().features | {name for name, is_used in used.items() if is_used}

    @property
    def terms(self) -> int:
        if not all(tensor.size for tensor in self.factors):
            return 0
        if self.kind is ConvKind.BACKWARD_FILTER:
            removed = [axis.removed for axis in self.repeats] or [0] * len(self.output.shape)
            return math.prod(map(sum, zip(self.output.shape, removed, strict=True))) // self.output.shape[1]
        if self.kind is ConvKind.BACKWARD_INPUT:
            return self.filter.shape[0] // self.groups * math.prod(self.filter.shape[2:])
        return math.prod(self.filter.shape[1:])

    @property
    def flops(self) -> int:
        return 2 * self.output.size * math.prod(self.filter.shape[1:])

    @property
    def lowering_bytes(self) -> int:
        """Base dilation or one-sided padding can make the lowered input far larger than the case's own."""
        size = max(self.input.shape[0], 1) * max(self.input.shape[1], 1)
        for axis, extent in zip(self.window, self.input.shape[2:], strict=True):
            size *= max(axis.padded_extent(extent) - 2 * max(0, min(axis.low, axis.high)), 1)
        return max(0, size - self.input.size) * self.dtype.itemsize

    @property
    def has_asymmetric_padding(self) -> bool:
        return any(axis.low != axis.high for axis in self.window)

    def data_plan(self) -> DataPlan:
        first, second = self.factors
        summed = self._summed_axes
        lanes = self.filter.shape[1] if self.kind is ConvKind.BACKWARD_INPUT else self.filter.shape[0] // self.groups
        slots = [
            Slot(first.name, first.shape, first.dtype, Role.FIRST),
            Slot(second.name, second.shape, second.dtype, Role.SECOND, summed, lanes),
        ]
        addends = (self.bias, self.side_input if self.side_input_scale else None, self.previous if self.beta else None)
        slots += [Slot(tensor.name, tensor.shape, tensor.dtype, Role.ADDEND) for tensor in addends if tensor]
        if self.kind is ConvKind.BACKWARD_FILTER:
            sparse_first = replace(slots[0], summed_axes=summed, lanes=self.filter.shape[1])
        else:
            positions = self.output.size // max(self.output.shape[1], 1)
            sparse_first = replace(slots[0], lanes=positions // _POSITIONS_FOR_EACH_TAP)
        types, gain = (self.compute.accumulator, self.output_dtype), abs(self.result_scale * self.alpha)
        return DataPlan(tuple(slots), self.terms, *types, gain, self.activation.is_approximated, sparse_first)

    @property
    def _summed_axes(self) -> tuple[int, ...]:
        """Of the second factor."""
        return (1 if self.result is self.output else 0, *range(2, len(self.filter.shape)))

    def _by_position(self, first: Array, second: Array, weights: Array) -> Array:
        if self.kind is ConvKind.BACKWARD_FILTER:
            totals = oracle.forward(first, weights, self.window, self.groups)
        else:
            x, dy = (first, weights) if self.result is self.output else (weights, first)
            totals = oracle.backward_filter(x, dy, self.filter.shape, self.window, self.groups)
        return np.asarray((totals * second).sum(1 - self._summed_axes[0]))

    def _contraction(self) -> Contraction:
        match self.kind:
            case ConvKind.FORWARD | ConvKind.FORWARD_ACTIVATION:
                contract = partial(oracle.forward)
            case ConvKind.BACKWARD_INPUT:
                contract = partial(oracle.backward_input, input_shape=self.input.shape)
            case ConvKind.BACKWARD_FILTER:
                contract = partial(oracle.backward_filter, filter_shape=self.filter.shape)
            case _:
                assert_never(self.kind)
        counts = multiplicities(self.output.shape, self.repeats) if self.repeats else None
        return lambda first, second: np.ascontiguousarray(
            contract(first, second if counts is None else second * counts, window=self.window, groups=self.groups)
        )

    def reference(self, operands: Operands) -> dict[str, Reference]:
        first, second = (operands[tensor.name] for tensor in self.factors)
        reference = sum_of_products(self._contraction(), first, second, self.terms, self._by_position)
        reference = replace(reference, transforms=(Transform.FFT, *_WINOGRAD.get(self.filter.shape[2:], ())))
        with np.errstate(invalid="ignore"):
            special = ~np.isfinite(first), ~np.isfinite(second)
        if reference.value.size and any(mask.any() for mask in special):
            near, in_plane = self._reached_by(*special)
            zeros_meet = self._may_insert_zeros and near
            reference = replace(reference, zeros_meet_non_finite=zeros_meet, tiles_meet_non_finite=in_plane)
        if self.kind is not ConvKind.FORWARD_ACTIVATION:
            reference = reference.times(self.alpha)
            return {self.result.name: reference.plus(operands["previous"], self.beta) if self.beta else reference}
        reference = reference.times(self.result_scale)
        if self.side_input_scale:
            reference = reference.plus(operands["side_input"], self.side_input_scale)
        reference = reference.plus(operands["bias"].reshape(-1, *[1] * len(self.window)))
        return {"output": activate(reference, self.activation)}

    def _reached_by(self, first: Array, second: Array) -> tuple[Array, Array]:
        """From masks of the factors: the results that a direct algorithm can spoil, and the whole planes of those."""
        if self.kind is ConvKind.BACKWARD_FILTER:
            planes = non_finite.filter_planes(first, self.filter.shape[0], self.groups)
            planes = planes | non_finite.along(second, 1).swapaxes(0, 1)
            return planes, planes
        forward = self.result is self.output
        channels = (
            non_finite.along(second, 0).swapaxes(0, 1) if forward else non_finite.input_channels(second, self.groups)
        )
        near = non_finite.through_windows(first, self.window, self.filter.shape[2:], self.result.shape, forward)
        return near | channels, non_finite.along(first, 0) | channels

    @property
    def _may_insert_zeros(self) -> bool:
        """Groups may run as one block-diagonal filter, and a gradient as a padded convolution."""
        plain = all(replace(axis, reversed=False) == WindowAxis() for axis in self.window)
        pointwise = math.prod(self.filter.shape[2:]) == 1
        return not plain or self.groups > 1 or (self.result is not self.output and not pointwise)

    def periodic_form(self) -> tuple[Case, Periods] | None:
        plain = all(
            axis.low == axis.high >= 0 and axis.base_dilation == 1 and not axis.reversed for axis in self.window
        )
        if not plain or not all(tensor.size for tensor in self.tensors):
            return None
        batch, is_summed = self.input.shape[0], self.kind is ConvKind.BACKWARD_FILTER
        images = PeriodicAxis.of(batch, max(3, -(-batch // _MOST_REPEATS) | 1) if is_summed else 3)
        per_image = (self.input.size + self.output.size) // max(batch, 1)
        keeps_positions = is_summed and (batch - images.removed) * per_image <= _LARGEST_PERIOD
        inputs, outputs = [images, PeriodicAxis()], [images, PeriodicAxis()]
        for axis, taps, extent in zip(self.window, self.filter.shape[2:], self.output.shape[2:], strict=True):
            along = PeriodicAxis() if keeps_positions else PeriodicAxis.of(extent, 7, axis.reach(taps) + axis.low)
            outputs.append(replace(along, windowed=True))
            step = axis.stride
            inputs.append(PeriodicAxis(along.removed * step, along.period * step, along.head * step, windowed=True))
        periods = {"input": tuple(inputs), "output": tuple(outputs), "side_input": tuple(outputs)}
        if not is_summed:
            periods["previous"] = periods[self.result.name]
        small = self.with_tensors({t.name: one_period(t, periods) for t in self.tensors if t.name in periods})
        if is_summed:
            small = replace(small, previous=self.previous)  # it is whole, and keeps any values
        return replace(small, repeats=tuple(outputs) if is_summed else ()), periods

    def definition(self) -> Parameters:
        axes = [asdict(axis) for axis in self.window]
        definition: Parameters = {
            "kind": self.kind,
            "input.shape": self.input.shape,
            "filter.shape": self.filter.shape,
            "groups": self.groups,
            "window.padding": [(axis.low, axis.high) for axis in self.window],
            "window.reversal": [axis.reversed for axis in self.window],
            **{f"window.{name}": [axis[name] for axis in axes] for name in ("stride", "dilation", "base_dilation")},
        }
        if self.kind is ConvKind.FORWARD_ACTIVATION:
            definition.update(activation=self.activation, result_scale=self.result_scale)
            definition.update(side_input_scale=self.side_input_scale)
        elif self.has_scalars:
            definition.update(alpha=self.alpha, beta=self.beta)
        return definition

    def traits(self) -> Parameters:
        spatial = "DHW"[-len(self.window) :]
        layouts = {
            f"{tensor.name}.layout": "".join((letters + spatial)[axis] for axis in tensor.axis_order)
            for tensor, letters in ((self.input, "NC"), (self.filter, "OI"), (self.output, "NC"))
        }
        return {
            **layouts,
            "spatial_axes": len(self.window),
            "channels_first_factors": sum(tensor.axis_order[-1] != 1 for tensor in self.factors),
            "output_pixels": math.prod(self.output.shape[2:]),
            "fewest_pixels": min(math.prod(tensor.shape[2:]) for tensor in (self.input, self.output)),
            "batch": self.input.shape[0],
            "channels": self.input.shape[1],
            "group_channels": self.filter.shape[1],
            "features": self.filter.shape[0],
            "terms": self.terms,
            "asymmetric_padding": self.has_asymmetric_padding,
            "largest_padding": max(max(axis.low, axis.high) for axis in self.window),
            # A window ends before the input begins, with padding to spare, and the next starts inside it.
            "padding_skips_filter": any(
                axis.low % axis.stride > taps for axis, taps in zip(self.window, self.filter.shape[2:], strict=True)
            ),
            "strided": any(axis.stride > 1 for axis in self.window),
            "dilated": any(axis.dilation > 1 for axis in self.window),
            "reversed": any(axis.reversed for axis in self.window),
            "scales_side_input": self.side_input_scale not in (0, 1),
            "has_scalars": self.has_scalars,
            "launch": self.launch,
            "largest_bytes": max(tensor.span * tensor.dtype.itemsize for tensor in self.tensors),
            "packed": all(tensor.span == tensor.size for tensor in self.tensors),
        }


def _check_shapes(fields: Fields, x: tuple[int, ...], w: tuple[int, ...], groups: int) -> None:
    fields.require(3 <= len(x) <= 5, "input.shape", "needs N, C and 1 to 3 spatial extents")
    fields.require(len(w) == len(x), "filter.shape", f"has {len(w)} axes, but the input has {len(x)}")
    if not 3 <= len(x) == len(w) <= 5:
        fields.stop_if_invalid()
    for name, shape in (("input", x), ("filter", w)):
        fields.require(all(shape[2:]), f"{name}.shape", "spatial extents must be at least 1")
    fields.require(w[0] % groups == 0, "groups", f"{groups} does not divide the filter's {w[0]} output channels")
    cause = f"reads {w[1]} channels in each of {groups} group(s), but the input has {x[1]}"
    fields.require(w[1] * groups == x[1], "filter.shape", cause)


def _parse_window(fields: Fields, rank: int) -> tuple[WindowAxis, ...]:
    defaults = {"stride": 1, "padding": (0, 0), "dilation": 1, "base_dilation": 1, "reversal": False}
    given = fields.document.get("window", {})
    columns = [given.get(name, [default] * rank) for name, default in defaults.items()]
    for name, column in zip(defaults, columns, strict=True):
        fields.require(len(column) == rank, f"window.{name}", f"needs {rank} entries, one for each spatial axis")
    if any(len(column) != rank for column in columns):
        fields.stop_if_invalid()
    return tuple(
        WindowAxis(stride, low, high, dilation, base_dilation, reversal)
        for stride, (low, high), dilation, base_dilation, reversal in zip(*columns, strict=True)
    )
