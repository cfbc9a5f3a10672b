"""The whole numbers in a vector that shrinking can turn down, and the axes that it can take away."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from conformance.hunting.draft import Vector

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Dial:
    value: int
    least: int
    #: Writes another value into a copy of the vector.
    turn: Callable[[Vector, int], None]
    #: An extent of the problem. A defect may show at scattered values of these.
    is_size: bool = False


def _get(node: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, str) and step not in node:
            return None
        node = node[step]
    return node


def _lower(paths: tuple[Path, ...], vector: Vector, value: int) -> None:
    for path in paths:
        parent = _get(vector, path[:-1])
        parent[path[-1]] = max(-value, min(value, parent[path[-1]]))


def _dial(vector: Vector, *paths: Path, least: int = 1, is_size: bool = False) -> Iterator[Dial]:
    """Caps the magnitude of all these fields at once, as some engines take only square problems."""
    present = tuple(path for path in paths if _get(vector, path) is not None)
    if present:
        yield Dial(max(abs(_get(vector, path)) for path in present), least, partial(_lower, present), is_size)


def _entries(vector: Vector, path: Path, start: int = 0, least: int = 1, is_size: bool = False) -> Iterator[Dial]:
    """A list's entries together, then each alone."""
    paths = [(*path, index) for index in range(start, len(_get(vector, path) or ()))]
    if len(paths) > 1:
        yield from _dial(vector, *paths, least=least)
    for one in paths:
        yield from _dial(vector, one, least=least, is_size=is_size)


def dials_of(vector: Vector) -> list[Dial]:
    """Their number and order depend on the vector's fields, and not on their values."""
    dials: list[Dial] = []
    if vector["op"] == "conv":
        dials += _conv_sizes(vector)
    elif vector["op"] == "gemm":
        for name in ("batch", "m", "n", "k"):
            dials += _dial(vector, (name,), is_size=True)
    else:
        dials += _entries(vector, ("input", "shape"), is_size=True)
        dials += _entries(vector, ("update", "shape"), is_size=True)
        dials += _entries(vector, ("start",), least=0)
    for name in ("size", "stride", "dilation", "base_dilation"):
        dials += _entries(vector, ("window", name))
    pairs = [("window", "padding", axis) for axis in range(len(_get(vector, ("window", "padding")) or ()))]
    dials += _dial(vector, *((*pair, side) for pair in pairs for side in (0, 1)), least=0)
    for pair in pairs:
        dials += _entries(vector, pair, least=0)
    for name in (name for name, given in vector.items() if isinstance(given, dict)):
        for field in ("ld", "batch_stride", "offset"):
            dials += _dial(vector, (name, field))
        dials += _entries(vector, (name, "strides"))
    return [*dials, *_dial(vector, ("workspace",), least=0)]


def _conv_sizes(vector: Vector) -> Iterator[Dial]:
    groups, (features, channels) = vector.get("groups", 1), vector["filter"]["shape"][:2]
    counts = {"groups": groups, "features": features // groups, "channels": channels}

    def turn(name: str, edited: Vector, value: int) -> None:
        new = counts | {name: value}
        edited["input"]["shape"][1] = new["groups"] * new["channels"]
        edited["filter"]["shape"][:2] = new["groups"] * new["features"], new["channels"]
        if "groups" in edited:
            edited["groups"] = new["groups"]

    yield from _dial(vector, ("input", "shape", 0), is_size=True)
    yield from (Dial(value, 1, partial(turn, name), is_size=True) for name, value in counts.items())
    yield from _entries(vector, ("input", "shape"), start=2, is_size=True)
    yield from _entries(vector, ("filter", "shape"), start=2)
    for axis, taps in enumerate(vector["filter"]["shape"][2:]):
        yield Dial(taps, 1, partial(_fewer_taps_for_the_same_output, axis))


def _fewer_taps_for_the_same_output(axis: int, vector: Vector, taps: int) -> None:
    dilation = _get(vector, ("window", "dilation", axis)) or 1
    vector["input"]["shape"][2 + axis] -= (vector["filter"]["shape"][2 + axis] - taps) * dilation
    vector["filter"]["shape"][2 + axis] = taps


def removable_axes(vector: Vector) -> range:
    if vector["op"] == "gemm":
        return range(0)
    return range(2 if vector["op"] == "conv" else 0, len(vector["input"]["shape"]))


def remove_axis(vector: Vector, axis: int) -> None:
    first, rank = removable_axes(vector).start, len(vector["input"]["shape"])
    for name, given in vector.items():
        if name == "window":
            for entries in given.values():
                del entries[axis - first]
        elif name == "start":
            del given[axis]
        elif name in ("axes", "permutation"):
            given[:] = [other - (other > axis) for other in given if other != axis]
        elif isinstance(given, dict):
            for field in given.keys() & {"shape", "strides"}:
                del given[field][axis]
            if "layout" in given:
                letters = "DHW"[first - rank :]
                kept = letters.replace(letters[axis - first], "")
                given["layout"] = given["layout"].translate(str.maketrans(kept, letters[1:], letters[axis - first]))
