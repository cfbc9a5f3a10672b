"""Turns the schema-checked fields of a vector into tensors and scalars, collecting what is wrong."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from conformance.numerics.dtypes import Array, DType
from conformance.numerics.stream import Shape
from conformance.ops.tensor import Tensor, packed_strides

Document: TypeAlias = Mapping[str, Any]


class InvalidCase(Exception):
    def __init__(self, problems: Sequence[tuple[str, str]]) -> None:
        super().__init__("; ".join(f"{path}: {cause}" for path, cause in problems))
        self.problems = list(problems)


class Placement(StrEnum):
    HOST = "host"
    DEVICE = "device"


@dataclass(frozen=True)
class Scalar:
    #: Already rounded to the library's scale type.
    value: complex
    placement: Placement = Placement.HOST


@dataclass
class Fields:
    document: Document
    #: Where `file` paths start; None for a vector that came from no file.
    folder: Path | None = None
    problems: list[tuple[str, str]] = field(default_factory=list)

    def require(self, condition: object, path: str, cause: str) -> bool:
        if not condition:
            self.problems.append((path, cause))
        return bool(condition)

    def stop_if_invalid(self) -> None:
        if self.problems:
            raise InvalidCase(self.problems)

    def shape(self, name: str) -> Shape:
        shape = self.document.get(name, {}).get("shape")
        if not self.require(shape is not None, f"{name}.shape", "is required"):
            self.stop_if_invalid()
        return tuple(shape)

    def tensor(self, name: str, shape: Shape, dtype: DType, letters: str = "", like: Tensor | None = None) -> Tensor:
        """`letters` name the logical axes for `layout`. With no storage given, `like` lends its own."""
        given = self.document.get(name, {})
        stated = tuple(given.get("shape", shape))
        self.require(stated == shape, f"{name}.shape", f"is {list(stated)}, but the other fields give {list(shape)}")
        strides = like.strides if like else packed_strides(shape)
        if "strides" in given:
            self.require("layout" not in given, f"{name}.strides", "give layout or strides, not both")
            if self.require(len(given["strides"]) == len(shape), f"{name}.strides", f"needs {len(shape)} entries"):
                strides = tuple(given["strides"])
        elif "layout" in given:
            cause = f"{given['layout']!r} is not an order of the letters {letters}"
            if self.require(sorted(given["layout"]) == sorted(letters), f"{name}.layout", cause):
                strides = packed_strides(shape, [letters.index(letter) for letter in given["layout"]])
        values = self.values(name, shape, dtype)
        return Tensor(name, shape, dtype, strides, given.get("offset", 0), given.get("alias"), values=values)

    def values(self, name: str, shape: Shape, dtype: DType) -> Array | None:
        given = self.document.get(name, {})
        if "file" in given:
            self.require("values" not in given, f"{name}.file", "give values or file, not both")
            return self._load(given["file"], shape, dtype, f"{name}.file")
        return self.array(given["values"], shape, dtype, f"{name}.values") if "values" in given else None

    def array(self, flat: Sequence[Any], shape: Shape, dtype: DType, path: str) -> Array | None:
        count = math.prod(shape)
        if not self.require(len(flat) == count, path, f"has {len(flat)} values, but shape {list(shape)} holds {count}"):
            return None
        pairs = any(isinstance(entry, list) for entry in flat)
        if not self.require(dtype.is_complex or not pairs, path, f"[re, im] pairs need a complex type, not {dtype}"):
            return None
        numbers = [_number(entry) for entry in flat]
        return self._cast(np.array(numbers, complex if pairs else float).reshape(shape), dtype, path)

    def scalar(self, name: str, default: float, scale_type: DType) -> Scalar:
        given = self.document.get(name, default)
        given = given if isinstance(given, Mapping) else {"value": given}
        rounded = self.array([given.get("value", default)], (), scale_type, name)
        value = default if rounded is None else rounded.item()
        return Scalar(value, Placement(given.get("placement", "host")))

    def _cast(self, values: Array, dtype: DType, path: str) -> Array | None:
        if dtype.is_integer:
            low, high = (0, 1) if dtype is DType.BOOL else (-dtype.precision.max - 1, dtype.precision.max)
            fits = (values >= low) & (values <= high) & (values == np.rint(values))
            if not self.require(fits.all(), path, f"{dtype} needs whole numbers from {low:.0f} to {high:.0f}"):
                return None
        return dtype.cast(values)

    def _load(self, name: str, shape: Shape, dtype: DType, path: str) -> Array | None:
        folder = (self.folder or Path()).resolve()
        try:
            source = (folder / name).resolve()
            if not self.require(source.is_relative_to(folder), path, f"{name!r} is outside the vector file's folder"):
                return None
            values = np.lib.format.open_memmap(source, mode="r")
        except (OSError, ValueError, EOFError) as error:
            self.problems.append((path, f"cannot read {name!r} as a .npy file: {error}"))
            return None
        kinds = "biufc" if dtype.is_complex else "biuf"
        self.require(values.dtype.kind in kinds, path, f"{name!r} holds {values.dtype}, which is no {dtype}")
        fits = values.shape in (shape, (math.prod(shape),))
        self.require(fits, path, f"{name!r} has shape {list(values.shape)}, not {list(shape)}")
        if not fits or values.dtype.kind not in kinds:
            return None
        return self._cast(np.array(values, complex if dtype.is_complex else float).reshape(shape), dtype, path)


def _number(entry: Any) -> complex:
    if isinstance(entry, list):
        return complex(_number(entry[0]).real, _number(entry[1]).real)
    try:
        return float(entry)
    except OverflowError:  # a JSON integer beyond float64
        return math.inf if entry > 0 else -math.inf
