"""Valid random vectors.

A vector is drawn from two sets of dice. Its style (types, layouts, features, alignment) decides which
engines take it, and can be kept while its sizes are drawn again. No draw from the style's dice may
depend on a size.

Left out, since the GPU may be shared: huge tensors and leading dimensions, and float8 with a beta,
which has hung cuBLASLt.
"""

from collections.abc import Callable
from typing import Any

from conformance.corpus.loading import cases_of
from conformance.hunting.dice import Dice
from conformance.hunting.draft import Vector
from conformance.ops.case import Case
from conformance.ops.tensor import packed_strides
from conformance.ops.window import WindowAxis

_MOST_ELEMENTS = 600_000
_MOST_FLOPS = 150_000_000
_ATTEMPTS = 200
_FLOATS = {"float16": 4, "bfloat16": 3, "float32": 4, "float64": 1}


def generate(op: str, style: str, sizes: str) -> Case | None:
    """The same three arguments give the same case. None if the style has no small one."""
    dice = Dice(f"{op}/{sizes}")
    for _ in range(_ATTEMPTS):
        vector = {"id": f"explore/{op}/{style}/{sizes}", "op": op, **_GENERATORS[op](Dice(f"{op}/{style}"), dice)}
        (case,) = cases_of([vector | {"support": "optional", "seed": dice.randrange(1000)}])
        is_small = sum(tensor.span for tensor in case.tensors) <= _MOST_ELEMENTS and case.flops <= _MOST_FLOPS
        if is_small and all(tensor.size for tensor in case.outputs):
            return case
    return None


def _data(style: Dice) -> list[str]:
    return ["exact", *style.weighted({(): 5, ("normal",): 4, ("positive",): 1, ("probe",): 0.7, ("ones",): 0.3})]


def _add_offsets(style: Dice, vector: Vector, names: tuple[str, ...]) -> None:
    if style.chance(0.15):
        for name in names:
            if offset := style.choice((0, 0, 1, 2, 4, 8, 16)):
                vector.setdefault(name, {})["offset"] = offset


def _conv(style: Dice, dice: Dice) -> Vector:
    kind = style.weighted({"forward": 3, "backward_input": 3, "backward_filter": 3, "forward_activation": 1.5})
    dtype = style.weighted(_FLOATS | {"int8": 0.7 * kind.startswith("forward")})
    rank = style.weighted({1: 1, 2: 6, 3: 2})
    vector: Vector = {"kind": kind, "dtype": dtype, "data": _data(style), "runtime_compiled": style.chance(0.015)}
    if dtype in ("float32", "float16") and style.chance(0.35 if dtype == "float32" else 0.1):
        vector["compute"] = "tfloat32" if dtype == "float32" else "float16"
    if dtype == "int8" and style.chance(0.4):
        vector["output_dtype"] = "float32"

    multiple = style.weighted({1: 4, 4: 1, 8: 4, 32: 1}) * (4 if dtype == "int8" else 1)
    grouping = style.weighted({"none": 7, "groups": 1.5, "depthwise": 1.5, "multiplier": 0.5, "first layer": 1})
    groups, channels, features = 1, dice.size(160, multiple), dice.size(160, multiple)
    if grouping == "groups":
        groups, channels = dice.choice((2, 3, 4, 8, 32)), dice.size(32, multiple)
        features = channels if dice.chance(0.5) else dice.size(32, multiple)
    elif grouping == "first layer":
        channels = dice.randint(1, 4)
    elif grouping != "none":
        groups, channels, features = features, 1, 1 if grouping == "depthwise" else dice.randint(2, 4)
    if groups > 1:
        vector["groups"] = groups
    taps, vector["window"] = _window(style, dice, rank)
    extents = [dice.size((300, 48, 14)[rank - 1]) for _ in range(rank)]
    extents = [extents[0]] * rank if dice.chance(0.3) else extents
    shapes = {"input": [dice.size(dice.choice((4, 4, 40))), groups * channels, *extents]}
    shapes["filter"] = [groups * features, channels, *taps]
    shapes["output"] = [shapes["input"][0], groups * features, *_output_extents(vector["window"], extents, taps)]
    _lay_out(style, dice, vector, shapes)
    if kind == "forward_activation":
        vector["activation"] = style.weighted({"relu": 5, "identity": 3, "sigmoid": 0.5, "tanh": 0.5, "gelu": 0.5})
        vector |= {"bias": {}, "result_scale": style.choice((1, 1, 2, -0.5))}
        if style.chance(0.5):
            vector |= {"side_input": {}, "side_input_scale": style.choice((1, -2, 0.5))}
    _add_offsets(style, vector, ("input", "filter", "output", *(("bias",) if "bias" in vector else ())))
    return vector


def _window(style: Dice, dice: Dice, rank: int) -> tuple[list[int], dict[str, Any]]:
    square = style.weighted({1: 2, 3: 4, 5: 1, 7: 0.5, 2: 0.5, 0: 4})
    taps = [square or dice.size(dice.choice((4, 4, 12, 33 if rank < 3 else 5))) for _ in range(rank)]
    window: dict[str, Any] = {}
    for name, probability in (("stride", 0.4), ("dilation", 0.2), ("base_dilation", 0.02)):
        if style.chance(probability):
            window[name] = [2] * rank if style.chance(0.4) else [dice.choice((1, 2, 2, 3, 4, 5)) for _ in taps]
    reaches = [(count - 1) * step for count, step in zip(taps, window.get("dilation", [1] * rank), strict=True)]
    match style.weighted({"none": 2, "half": 3, "any": 3, "asymmetric": 2, "cropped": 0.2}):
        case "half":
            window["padding"] = [[reach // 2] * 2 for reach in reaches]
        case "any":
            window["padding"] = [[dice.randint(0, reach + 2)] * 2 for reach in reaches]
        case "asymmetric":
            window["padding"] = [[dice.randint(0, reach + 1) for _ in range(2)] for reach in reaches]
        case "cropped":
            window["padding"] = [[dice.randint(-2, 2) for _ in range(2)] for _ in reaches]
    if style.chance(0.12):
        window["reversal"] = [True] * rank
    return taps, window


def _output_extents(window: dict[str, Any], extents: list[int], taps: list[int]) -> list[int]:
    ones = [1] * len(taps)
    stride, dilation, base = (window.get(name, ones) for name in ("stride", "dilation", "base_dilation"))
    padding = window.get("padding", [[0, 0]] * len(taps))
    return [
        WindowAxis(stride[axis], low, high, dilation[axis], base[axis]).output_extent(extents[axis], taps[axis])
        for axis, (low, high) in enumerate(padding)
    ]


def _lay_out(style: Dice, dice: Dice, vector: Vector, shapes: dict[str, list[int]]) -> None:
    last, mixed, gaps = style.chance(0.55) or vector["dtype"] == "int8", style.chance(0.08), style.chance(0.1)
    for name, shape in shapes.items():
        vector[name] = {} if name == "output" else {"shape": shape}
        letters = ("OI" if name == "filter" else "NC") + "DHW"[2 - len(shape) :]
        channels_last = style.chance(0.5) if mixed else last
        order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
        if gaps and name != "filter":  # a slice of a larger tensor
            larger = tuple(extent + dice.choice((0, 0, 1, 8)) for extent in shape)
            vector[name]["strides"] = list(packed_strides(larger, order))
        elif channels_last:
            vector[name]["layout"] = "".join(letters[axis] for axis in order)


def _gemm(style: Dice, dice: Dice) -> Vector:
    dtype = style.weighted(_FLOATS | {"int8": 1, "complex64": 0.7, "complex128": 0.4, "float8_e4m3fn": 0.7})
    float8, is_complex = dtype.startswith("float8"), dtype.startswith("complex")
    vector: Vector = {"dtype": dtype, "data": _data(style)}
    if float8:
        vector["output_dtype"] = style.choice(("float16", "bfloat16", "float32"))
    elif dtype.endswith("float16") and style.chance(0.35):
        vector["output_dtype"] = "float32"
    elif dtype in ("float16", "float32") and style.chance(0.3):
        vector["compute"] = "tfloat32" if dtype == "float32" else "float16"
    multiple = 16 if float8 else style.weighted({1: 3 * (dtype != "int8"), 2: 0.5, 4: 1, 8: 4, 16: 1})
    limits = style.weighted({(272, 272, 520): 5, (64, 64, 20000): 2, (2100, 16, 300): 1, (16, 2100, 300): 1})
    m, n, k = (dice.size(limit, multiple) for limit in limits)
    if style.chance(0.2) and not float8:
        m, n = dice.choice(((1, n), (m, 1), (m, dice.size(limits[1]))))
    vector |= {"m": m, "n": n, "k": k}
    batched, gaps, row_major = style.chance(0.25), style.chance(0.3), style.chance(0.12) and not float8
    if batched:
        vector["batch"] = dice.size(9) + 1
    transposes = [style.choice("NTC" if is_complex else "NT") for _ in "ab"]
    if float8 or (dtype == "int8" and style.chance(0.8)):
        transposes = ["T", "N"]
    shapes = {"a": (m, k), "b": (k, n), "c": (m, n)} | ({"d": (m, n)} if style.chance(0.15) else {})
    for (name, (rows, columns)), transpose in zip(shapes.items(), [*transposes, "N", "N"], strict=False):
        matrix = vector[name] = {"order": "row"} if row_major else dict[str, Any]()
        inner, outer = (rows, columns) if row_major == (transpose != "N") else (columns, rows)
        if transpose != "N":
            matrix["transpose"] = transpose
        if gaps:
            matrix["ld"] = inner + multiple * dice.choice((0, 1, 2, 8))
        if batched and style.chance(0.25):
            padded = matrix.get("ld", inner) * outer + multiple * dice.randint(1, 4)
            matrix["batch_stride"] = 0 if style.chance(0.5) and name in "ab" else padded
    if style.chance(0.5):
        placement, other = style.choice(("host", "device")), 3 if dtype == "int8" else 0.5
        vector["alpha"] = {"value": style.choice((1, 2, -1, other)), "placement": placement}
        vector["beta"] = {"value": 0 if float8 else style.choice((0, 1, -2, other)), "placement": placement}
    if style.chance(0.2) and not (is_complex or row_major or dtype == "int8"):
        vector["epilogue"] = style.choice(("identity", "relu", "gelu"))
        if style.chance(0.7):
            vector["bias"] = {"batch_stride": m} if batched and style.chance(0.5) else {}
    if style.chance(0.2):
        vector["workspace"] = style.choice((0, 1 << 10, 1 << 16, 1 << 20))
    if style.chance(0.05):
        vector["launch"] = "graph"
    if not float8:
        _add_offsets(style, vector, (*shapes, *(("bias",) if "bias" in vector else ())))
    return {name: given for name, given in vector.items() if given != {} or name in ("d", "bias")}


def _array(style: Dice, dice: Dice, rank: int) -> Vector:
    shape = [dice.size(dice.choice((6, 70, 70, 4200) if rank < 4 else (4, 12, 40))) for _ in range(rank)]
    vector = {"dtype": style.weighted(_FLOATS | {"int32": 2}), "input": {"shape": shape}}
    _add_offsets(style, vector, ("input",))
    return vector


def _reduce(style: Dice, dice: Dice) -> Vector:
    rank = style.randint(1, 4)
    axes = sorted(style.sample(range(rank), style.randint(1, rank)))
    reducers = style.sample(("sum", "max", "min"), style.choice((1, 1, 2)))
    return _array(style, dice, rank) | {"axes": axes, "reducer": reducers if reducers[1:] else reducers[0]}


def _transpose(style: Dice, dice: Dice) -> Vector:
    rank = style.randint(2, 5)
    return _array(style, dice, rank) | {"permutation": style.sample(range(rank), rank)}


def _dynamic_update_slice(style: Dice, dice: Dice) -> Vector:
    vector = _array(style, dice, style.randint(1, 4))
    shape = vector["input"]["shape"]
    start = [dice.randint(-2, extent + 2) for extent in shape]
    return vector | {"update": {"shape": [dice.size(extent) for extent in shape]}, "start": start}


def _select_and_scatter(style: Dice, dice: Dice) -> Vector:
    rank = style.randint(1, 4)
    vector = _array(style, dice, rank)
    vector["input"]["shape"] = shape = [dice.size((300, 70, 20, 12)[rank - 1]) for _ in range(rank)]
    size = [dice.size(min(extent, 4)) for extent in shape]
    padding = [[dice.randrange(taps) for _ in range(2)] for taps in size]
    vector["window"] = {"size": size, "stride": [dice.randint(1, 3) for _ in shape], "padding": padding}
    return vector | {"select": style.choice(("ge", "gt", "le", "lt")), "scatter": style.choice(("sum", "max", "min"))}


_GENERATORS: dict[str, Callable[[Dice, Dice], Vector]] = {
    "conv": _conv,
    "gemm": _gemm,
    "reduce": _reduce,
    "transpose": _transpose,
    "dynamic_update_slice": _dynamic_update_slice,
    "select_and_scatter": _select_and_scatter,
}
OPERATIONS = tuple(_GENERATORS)
