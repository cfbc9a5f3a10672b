"""Restates a reduction or a transpose over the fewest axes: neighbours that stay together are one."""

import itertools
import math
from collections.abc import Sequence

from conformance.numerics.stream import Shape


def merged_reduction(shape: Shape, axes: Sequence[int]) -> tuple[Shape, tuple[bool, ...]]:
    """The extents, and whether each is reduced. Reduced and kept axes alternate."""
    present = [axis for axis, extent in enumerate(shape) if extent != 1]
    runs = [(key, math.prod(shape[a] for a in run)) for key, run in itertools.groupby(present, lambda a: a in axes)]
    return tuple(extent for _, extent in runs), tuple(is_reduced for is_reduced, _ in runs)


def merged_permutation(shape: Shape, permutation: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """The input's extents, and their permutation."""
    present = [axis for axis, extent in enumerate(shape) if extent != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in permutation if axis in present):
        if runs and present.index(axis) == present.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    in_input = sorted(runs)
    return tuple(math.prod(shape[axis] for axis in run) for run in in_input), tuple(map(in_input.index, runs))
