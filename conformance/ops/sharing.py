"""Operands that share memory, through an alias or a zero stride, must also share their values."""

from collections.abc import Mapping

import numpy as np

from conformance.numerics.dtypes import Array
from conformance.ops.case import Case
from conformance.ops.fields import Fields
from conformance.ops.tensor import Tensor


def buffer_owner(case: Case, tensor: Tensor) -> str:
    """The name at the end of a chain of aliases."""
    aliases = {other.name: other.alias for other in case.tensors}
    name = tensor.name
    for _ in aliases:
        name = aliases[name] or name
    return name


def shares_memory(case: Case) -> bool:
    owners = [buffer_owner(case, tensor) for tensor in case.inputs]
    return len(set(owners)) < len(owners) or any(tensor.may_overlap for tensor in case.inputs)


def settle(case: Case, operands: Mapping[str, Array]) -> dict[str, Array]:
    """The operands as they read back once all are stored. Given values win over generated ones."""
    settled = dict(operands)
    groups: dict[str, list[Tensor]] = {}
    for tensor in sorted(case.inputs, key=lambda tensor: (tensor.values is not None, tensor.alias is None)):
        if tensor.name in operands and tensor.size:
            groups.setdefault(buffer_owner(case, tensor), []).append(tensor)
    for group in groups.values():
        if len(group) == 1 and not group[0].may_overlap:
            continue
        memory = np.empty(max(tensor.offset + tensor.span for tensor in group), group[0].dtype.numpy)
        views = [(tensor, strided_view(memory[tensor.offset :], tensor)) for tensor in group]
        for tensor, view in views:
            view[...] = as_stored(tensor, operands[tensor.name])
        for tensor, view in views:
            settled[tensor.name] = as_stored(tensor, view).copy()
    return settled


def strided_view(elements: Array, tensor: Tensor) -> Array:
    strides = [stride * elements.itemsize for stride in tensor.strides]
    if tensor.size == 0:
        return np.empty(tensor.shape, elements.dtype)
    return np.ndarray(tensor.shape, elements.dtype, elements.view(np.uint8), strides=strides)


def as_stored(tensor: Tensor, values: Array) -> Array:
    """Converts between logical and stored values, either way."""
    return np.conj(values) if tensor.conjugated else values


def check_sharing(case: Case, fields: Fields) -> None:
    by_name = {tensor.name: tensor for tensor in case.tensors}
    for tensor in case.outputs:
        fields.require(not tensor.may_overlap, tensor.name, "the result's elements overlap in memory")
    for tensor in case.tensors:
        if tensor.alias is None:
            continue
        path, others = f"{tensor.name}.alias", sorted(set(by_name) - {tensor.name})
        if fields.require(tensor.alias in others, path, f"{tensor.alias!r} is not one of {', '.join(others)}"):
            owner = by_name[tensor.alias]
            fields.require(owner.dtype is tensor.dtype, path, f"{owner.name} is {owner.dtype}, not {tensor.dtype}")
    fields.stop_if_invalid()
    for tensor in case.tensors:
        fields.require(by_name[buffer_owner(case, tensor)].alias is None, f"{tensor.name}.alias", "goes in a circle")
    fields.stop_if_invalid()
    for result in case.outputs:
        for tensor in case.inputs:
            if buffer_owner(case, tensor) == buffer_owner(case, result):
                fields.require(
                    tensor.name in case.overwritable
                    and (tensor.strides, tensor.offset) == (result.strides, result.offset),
                    f"{(tensor if tensor.alias else result).name}.alias",
                    f"the result cannot overwrite {tensor.name}",
                )
    given = {tensor.name: tensor.values for tensor in case.inputs if tensor.values is not None}
    if given and not fields.problems and shares_memory(case):
        for name, values in settle(case, given).items():
            same = values.tobytes() == given[name].tobytes()
            fields.require(same, f"{name}.values", "elements that share memory are given different values")
