"""Valid vectors with a field or two replaced by something odd."""

import copy
import random

from conformance.corpus.schemas import branch, load_schema

ODD_VALUES = [
    None, True, "", "x", "nan", "-inf", "a", "c", "input", "output", "NCW", [], {}, [[]], [1, 2], [[1, 2]],
    {"value": []}, -1, 0, -0.0, 1, 2, 0.5, 1e-320, 1e38, 1e308, 10**350, 2**40, 2**48, -(2**48), 2**48 + 1,
]  # fmt: skip
ABSURD_SIZES = [0, 0, 2**40, 2**48, -(2**48)]


def _places(node, schema):
    """Each container with a key that it has, or that its schema allows."""
    if isinstance(node, dict):
        known = branch(schema, "object").get("properties", {})
        children = {key: known.get(key, {}) for key in node}
        yield from ((node, key, known[key]) for key in known if key not in node)
    else:
        children = dict.fromkeys(range(min(len(node), 5)), branch(schema, "array").get("items", {}))
    for key, child in children.items():
        yield node, key, child
        if isinstance(node[key], dict | list):
            yield from _places(node[key], child)


def mutated(vector, seed):
    rng = random.Random(seed)
    vector = copy.deepcopy({**vector, "id": f"mutant/{seed}"})
    schema = load_schema(f"ops/{vector['op']}")
    for _ in range(rng.randint(1, 3)):
        node, key, wanted = rng.choice([place for place in _places(vector, schema) if place[1] != "id"])
        fitting = wanted.get("enum") or (ABSURD_SIZES if wanted.get("type") == "integer" else ODD_VALUES)
        if rng.random() < 0.1 and isinstance(node, dict):
            node.pop(key, None)
        else:
            node[key] = copy.deepcopy(rng.choice(fitting if rng.random() < 0.8 else ODD_VALUES))
    return vector
