"""Checks every element of a huge case in bounded host memory, by streaming data that repeats."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from conformance.backends.protocol import Backend, Buffer, Call, Lowering
from conformance.numerics.compare import Comparison
from conformance.numerics.dtypes import Array, components, widen
from conformance.ops.case import Case
from conformance.ops.miniature import Fold, Folds
from conformance.ops.sharing import as_stored, shares_memory, strided_view
from conformance.ops.tensor import Tensor
from conformance.reporting.record import Finding, FindingKind
from conformance.running.arena import Workspace, same_bytes, stray_write
from conformance.running.bench import Bench, Trial, value_finding
from conformance.running.datasets import DataSet
from conformance.running.placement import block_size, first_byte, place
from conformance.running.poison import GUARD_BYTES, fill_with_poison

_LARGEST_WHOLE_CASE = 1 << 26  # elements
_CHUNK_BYTES = 4 << 20
_CACHED_CHUNKS = 48
STREAMING_BYTES = (_CACHED_CHUNKS + 64) * _CHUNK_BYTES


def miniature_of(case: Case) -> tuple[Case, Folds] | None:
    """For a case too large to hold whole, if its data may be made to repeat."""
    if sum(tensor.size for tensor in case.tensors) <= _LARGEST_WHOLE_CASE or shares_memory(case):
        return None
    miniature = case.miniature()
    if miniature is None or "expected" in case.header.document or not all(tensor.size for tensor in case.tensors):
        return None
    return None if any(t.values is not None and t.name in miniature[1] for t in case.inputs) else miniature


@dataclass(frozen=True)
class _Chunk:
    """A box of a tensor that is one stretch of memory, with the gaps in it and the guard after it."""

    start: int
    size: int
    ranges: tuple[tuple[int, int], ...]

    def of(self, tensor: Tensor) -> Tensor:
        return replace(tensor, shape=tuple(stop - start for start, stop in self.ranges))


def _chunks(tensor: Tensor, folds: tuple[Fold, ...]) -> Iterator[_Chunk]:
    itemsize, steps = tensor.dtype.itemsize, list(tensor.shape)
    for axis in tensor.axis_order:
        fitting = _CHUNK_BYTES // (max(tensor.strides[axis], 1) * itemsize)
        period = folds[axis].period
        steps[axis] = max(1, fitting // period * period or fitting)  # whole periods make chunks alike
        if fitting and tensor.shape[axis] > 1:
            break
    order = tensor.axis_order
    corners = itertools.product(*(range(0, tensor.shape[axis], steps[axis]) for axis in order))
    previous = None
    for corner in corners:
        starts = [corner[order.index(axis)] for axis in range(len(order))]
        ranges = tuple((at, min(at + step, end)) for at, step, end in zip(starts, steps, tensor.shape, strict=True))
        chunk = _Chunk(itemsize * sum(a * b for a, b in zip(starts, tensor.strides, strict=True)), 0, ranges)
        if previous:
            yield replace(previous, size=min(previous.size, chunk.start - previous.start))
        previous = replace(chunk, size=chunk.of(tensor).span * itemsize + GUARD_BYTES)
    assert previous is not None
    yield previous


class PeriodicBench(Bench):
    def __init__(
        self, backend: Backend, workspace: Workspace, case: Case, lowering: Lowering | None, data: DataSet, folds: Folds
    ) -> None:
        super().__init__(backend, workspace, case, lowering)
        self._data = data
        self._regions = place(self._lowering.case)
        self._block = backend.memory.allocate(block_size(self._regions))
        self.buffers = {
            tensor.name: Buffer(tensor, self._block, region.block_start + first_byte(tensor))
            for region in self._regions
            for tensor in region.tensors
        }
        self._folds = {name: folds.get(name, (Fold(),) * len(b.tensor.shape)) for name, b in self.buffers.items()}
        self._expected = {
            tensor.name: tensor.dtype.cast(judge.reference.value)
            for tensor, judge in zip(case.outputs, data.judges, strict=True)
        }
        self._seen = backend.memory.staging(2 * _CHUNK_BYTES)
        self._images: OrderedDict[object, Array] = OrderedDict()
        self._variant: int | None = None
        self._intact = False

    def _indices(self, tensor: Tensor, chunk: _Chunk) -> list[Array]:
        return [fold.index(*extent) for fold, extent in zip(self._folds[tensor.name], chunk.ranges, strict=True)]

    def _image(self, tensor: Tensor, chunk: _Chunk, small: Array | None) -> Array:
        """The chunk's bytes: the small values repeated, or only poison."""
        indices = [] if small is None else self._indices(tensor, chunk)
        key = (tensor.name, id(small), chunk.size, self._variant, *(xxhash.xxh3_64_digest(i.data) for i in indices))
        if key not in self._images:
            image = np.empty(chunk.size, np.uint8)
            fill_with_poison(image, tensor.dtype, self._variant or 0)
            if small is not None:
                values = as_stored(tensor, small)
                for axis in sorted(range(small.ndim), key=lambda axis: (len(indices[axis]) > small.shape[axis], -axis)):
                    values = values.take(indices[axis], axis)
                strided_view(image.view(tensor.dtype.numpy), chunk.of(tensor))[...] = values
            if len(self._images) >= _CACHED_CHUNKS:
                self._images.popitem(last=False)
            self._images[key] = image
        self._images.move_to_end(key)
        return self._images[key]

    def _stretches(self, tensor: Tensor, small: Array | None) -> Iterator[tuple[_Chunk, Array]]:
        guard = _Chunk(-GUARD_BYTES, GUARD_BYTES, ())
        yield guard, self._image(tensor, guard, None)
        for chunk in _chunks(tensor, self._folds[tensor.name]):
            yield chunk, self._image(tensor, chunk, small)

    def arm(self, variant: int) -> None:
        everything = not self._intact or variant != self._variant
        self._variant, self._intact = variant, False
        for region in self._regions:
            tensor = region.tensors[0]
            if everything or region.tensors[-1].name in self._expected:
                for chunk, image in self._stretches(tensor, self._data.operands.get(tensor.name)):
                    self._block.write(self.buffers[tensor.name].start + chunk.start, image)

    def inspect(self, call: Call) -> Trial:
        digest, comparisons, wrong = xxhash.xxh3_64(), {}, []
        damage: list[Finding] = []
        for region in self._regions:
            tensor = region.tensors[-1]
            extremes = _Extremes(self._expected[tensor.name]) if tensor.name in self._expected else None
            small = self._expected.get(tensor.name, self._data.operands.get(tensor.name))
            findings: dict[FindingKind, Finding] = {}
            for chunk, image in self._stretches(tensor, small):
                seen = self._seen[: chunk.size]
                self._block.read(self.buffers[tensor.name].start + chunk.start, seen)
                if extremes:
                    digest.update(seen.data)
                if not same_bytes(seen, image):
                    for finding in self._differences(call, tensor, chunk, seen, image, extremes):
                        findings.setdefault(finding.kind, finding)
            damage += findings.values()
            if extremes:
                comparisons[tensor.name] = comparison = self._judge(call, tensor, extremes)
                if comparison.mismatch:
                    wrong.append(finding := value_finding(tensor.name, comparison, unwritten=False))
                    finding.message += f" in the repeating tile; first seen in the box {extremes.first_wrong_box}"
        self._intact = not damage
        return Trial(call, digest.hexdigest(), list(comparisons.values()), wrong + damage)

    def _differences(
        self, call: Call, tensor: Tensor, chunk: _Chunk, seen: Array, image: Array, extremes: "_Extremes | None"
    ) -> Iterator[Finding]:
        if chunk.start >= 0:
            now, before = (strided_view(raw.view(tensor.dtype.numpy), chunk.of(tensor)) for raw in (seen, image))
            if extremes and extremes.first_wrong_box is None:
                extremes.absorb(as_stored(tensor, now), self._indices(tensor, chunk))
                if self._judge(call, tensor, extremes).mismatch:
                    extremes.first_wrong_box = [list(extent) for extent in chunk.ranges]
            elif not extremes and now.tobytes() != before.tobytes():
                message = f"{tensor.name} changed in the box {[list(extent) for extent in chunk.ranges]}"
                yield Finding(FindingKind.INPUT_MODIFIED, message, {"tensor": tensor.name})
            now[...] = before
        changed = np.flatnonzero(seen != image)
        if len(changed):
            size = tensor.span * tensor.dtype.itemsize
            yield stray_write(tensor.name, len(changed), chunk.start + int(changed[0]), size)

    def _judge(self, call: Call, tensor: Tensor, extremes: "_Extremes") -> Comparison:
        judge = self._data.judges[list(self._expected).index(tensor.name)]
        both = [judge.compare(values, call.algorithm.arithmetic) for values in extremes.as_results()]
        return max(both, key=lambda comparison: comparison.error)


class _Extremes:
    """The least and the greatest of all the results that each element of the small result stands for."""

    def __init__(self, expected: Array) -> None:
        self._type = expected.dtype
        self._low, self._high = (components(widen(expected)).copy() for _ in range(2))
        self.first_wrong_box: list[list[int]] | None = None

    def absorb(self, values: Array, indices: list[Array]) -> None:
        wide, where = components(widen(values)), np.ix_(*indices)
        with np.errstate(invalid="ignore"):  # a NaN stays in both
            np.minimum.at(self._low, where, wide)
            np.maximum.at(self._high, where, wide)

    def as_results(self) -> list[Array]:
        complex_valued = self._type.kind == "c"
        with np.errstate(invalid="ignore"):
            return [
                (v.view(np.complex128)[..., 0] if complex_valued else v).astype(self._type)
                for v in (self._low, self._high)
            ]
