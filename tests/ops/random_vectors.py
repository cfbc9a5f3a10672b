"""Small random convolutions and GEMMs that lean towards the corners: empty, cropped, strided, shared."""

import random

import numpy as np

from conformance.corpus.loading import cases_of

KINDS = ("forward", "backward_input", "backward_filter", "forward_activation")
ACTIVATIONS = ("identity", "relu", "relu6", "leaky_relu", "sigmoid", "tanh", "elu", "gelu", "gelu_exact")
CONV_TYPES = [
    {"dtype": "float16"},
    {"dtype": "float16", "compute": "float16"},
    {"dtype": "float16", "output_dtype": "float32"},
    {"dtype": "bfloat16"},
    {"dtype": "float32"},
    {"dtype": "float32", "compute": "tfloat32"},
    {"dtype": "float64"},
    {"dtype": "int8"},
    {"dtype": "int8", "output_dtype": "float32"},
]
GEMM_TYPES = [
    *CONV_TYPES,
    {"dtype": "int8", "output_dtype": "int8"},
    {"dtype": "float32", "compute": "float16"},
    {"dtype": "complex64"},
    {"dtype": "complex64", "compute": "tfloat32"},
    {"dtype": "complex128"},
    {"dtype": "float8_e4m3fn", "output_dtype": "bfloat16"},
    {"dtype": "float8_e5m2", "output_dtype": "float8_e4m3fn"},
]


def case_of(vector):
    (case,) = cases_of([vector])
    return case


def small_integers(case, seed):
    """Operands on which every order of summation gives the same bits."""
    generator = np.random.default_rng(seed)

    def draw(tensor):
        real, imaginary = generator.integers(-4, 5, (2, *tensor.shape))
        return tensor.dtype.cast(real + 1j * imaginary if tensor.dtype.is_complex else real)

    return {tensor.name: draw(tensor) if tensor.values is None else tensor.values for tensor in case.inputs}


def _extent(rng, most):
    return 0 if rng.random() < 0.05 else rng.randint(1, most)


def conv_vector(seed, kind, types=None):
    """In float64 and the default storage, unless there are `types` to choose from."""
    rng = random.Random(f"{seed}/{kind}")
    rank, groups = rng.choice([1, 1, 2, 2, 3]), rng.choice([1, 1, 2, 3])
    channels, features = _extent(rng, 3), _extent(rng, 3) * groups
    symmetric, spread = rng.random() < 0.4, rng.random() < 0.4
    lows = [rng.randint(0 if symmetric else -2, 3) for _ in range(rank)]
    reversal = rng.choice([[False] * rank, [True] * rank, [rng.random() < 0.5 for _ in range(rank)]])
    vector = {
        "id": f"conv/{kind}/{seed}",
        "op": "conv",
        "kind": kind,
        "dtype": "float64",
        "groups": groups,
        "input": {"shape": [_extent(rng, 2), channels * groups, *(rng.randint(1, 9 - rank) for _ in range(rank))]},
        "filter": {"shape": [features, channels, *(rng.randint(1, 3) for _ in range(rank))]},
        "window": {
            "stride": [rng.choice([1, 1, 2, 3, 4]) for _ in range(rank)],
            "padding": [[low, low if symmetric else rng.randint(-2, 4)] for low in lows],
            "dilation": [rng.choice([1, 1, 2, 3]) for _ in range(rank)],
            "base_dilation": [rng.randint(1, 4) if spread else 1 for _ in range(rank)],
            "reversal": reversal,
        },
    }
    if kind == "forward_activation":
        vector.update(bias={}, result_scale=rng.choice([1, 2, -0.5]), activation=rng.choice(["identity", "relu"]))
        if rng.random() < 0.7:
            vector.update(side_input={}, side_input_scale=rng.choice([0, 1, -2]))
    if types:
        vector.update(rng.choice([one for one in types if one["dtype"] != "int8" or kind.startswith("forward")]))
        if kind == "forward_activation":
            vector["activation"] = rng.choice(ACTIVATIONS)
        _store_conv(rng, vector)
    return vector


def _store_conv(rng, vector):
    case = case_of(vector)
    spatial = "DHW"[-len(case.window) :]
    last = rng.random() < 0.5
    for tensor in (case.input, case.filter, case.output, *filter(None, [case.side_input])):
        first, second = "OI" if tensor.name == "filter" else "NC"
        given, letters, choice = vector.setdefault(tensor.name, {}), first + second + spatial, rng.random()
        given["offset"] = rng.choice([0, 0, 1, 3])
        if choice < 0.55:
            given["layout"] = first + spatial + second if last else letters
        elif choice < 0.75:
            given["layout"] = "".join(rng.sample(letters, len(letters)))
        else:
            given["strides"], step = [0] * len(letters), rng.randint(1, 2)
            for axis in rng.sample(range(len(letters)), len(letters)):
                if tensor is case.result or rng.random() < 0.85:
                    given["strides"][axis] = step
                    step = step * max(tensor.shape[axis], 1) + rng.randint(0, 2)
    if case.side_input and rng.random() < 0.4:
        vector["side_input"] = dict(vector["output"])
        sharer, owner = rng.sample(["side_input", "output"], 2)
        vector[sharer]["alias"] = owner
    if rng.random() < 0.1:
        vector[case.factors[1].name]["alias"] = case.factors[0].name


def gemm_vector(seed, types=({"dtype": "float64"}, {"dtype": "complex128"})):
    rng = random.Random(seed)
    vector = {"id": f"gemm/{seed}", "op": "gemm", **rng.choice(types), "batch": _extent(rng, 3)}
    m, n, k = (_extent(rng, rng.choice([1, 5, 5, 9])) for _ in range(3))
    vector.update(m=m, n=n, k=k)
    is_complex = vector["dtype"].startswith("complex")
    scalars = [0, 1, 1, -1, 2, *[0.5] * (vector["dtype"] != "int8"), *[[1, -2]] * is_complex]
    for name in ("alpha", "beta"):
        vector[name] = {"value": rng.choice(scalars), "placement": rng.choice(["host", "device"])}
        if rng.random() < 0.1:
            vector[name].update(per_row=True, placement="device")
    apart = rng.random() < 0.4
    for name, rows, columns in [("a", m, k), ("b", k, n), ("c", m, n), *[("d", m, n)] * apart]:
        given = vector[name] = {"order": rng.choice(["column", "row"]), "offset": rng.choice([0, 0, 1, 5])}
        given["transpose"] = rng.choice("NTC" if name in "ab" else "NNNNTC")
        if rng.random() < 0.4:
            given["ld"] = max(rows, columns, 1) + rng.randint(0, 3)
        if rng.random() < 0.2:
            given["batch_stride"] = 200 + rng.randint(0, 3)
        if (name in "ab" or (name == "c" and apart)) and rng.random() < 0.2:
            given[rng.choice(["ld", "batch_stride"])] = 0
    if rng.random() < 0.15:
        vector["b"]["alias"] = "a"
    if rng.random() < 0.3:
        vector["bias"] = {"batch_stride": rng.choice([0, m, m + 2])}
    if not is_complex:
        vector["epilogue"] = rng.choice(["identity", "identity", "relu"])
    if vector["dtype"].startswith("float8"):
        for name in ["a", "b", *["d"] * (apart and vector["output_dtype"].startswith("float8"))]:
            vector[name]["scale"] = rng.choice([1, 0.5, 2])
    return vector
