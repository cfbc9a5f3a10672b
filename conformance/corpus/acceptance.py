"""A quick way to accept a value. It never refuses one: whatever it cannot accept goes to jsonschema.

What it accepts is also in canonical form already. A keyword that it does not know makes it accept nothing.
"""

import math
import re
from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]
Accepts = Callable[[Any], bool]

_JSON_TYPES = {int: "integer", float: "number", bool: "boolean", str: "string", list: "array", dict: "object"}
_KEYWORDS = {
    *("description", "title", "type", "enum", "const", "minimum", "maximum", "pattern", "minLength", "maxLength"),
    *("items", "minItems", "maxItems", "properties", "additionalProperties", "required", "minProperties"),
}
_BRANCHING = {"description", "if", "then", "else"}
_PLAIN_CONDITIONS = ({"type": "string"}, {"type": "array"}, {"type": "object"})


def acceptor(schema: Schema) -> Accepts:
    tests = _tests(schema)
    return lambda value: tests.get(type(value), _never)(value)


def _always(_: Any) -> bool:
    return True


def _never(_: Any) -> bool:
    return False


def _tests(schema: Schema) -> dict[type, Accepts]:
    return {kind: _test(schema, kind) for kind in _JSON_TYPES}


def _test(schema: Schema, kind: type) -> Accepts:
    """For values of exactly this Python type."""
    name = _JSON_TYPES[kind]
    while schema.get("if") in _PLAIN_CONDITIONS and schema.keys() <= _BRANCHING:
        schema = schema.get("then" if schema["if"]["type"] == name else "else", {})
    types = schema.get("type", name)
    types = [types] if isinstance(types, str) else types
    if not schema.keys() <= _KEYWORDS or not (name in types or (kind is int and "number" in types)):
        return _never
    if "enum" in schema or "const" in schema:
        listed = set(schema["enum"] if "enum" in schema else [schema["const"]])
        alone = len(schema.keys() - {"description", "title", "type"}) == 1
        return listed.__contains__ if kind is str and alone else _never
    if not schema.keys() - {"description", "title", "type"}:
        return _always
    return {int: _number, float: _number, str: _string, list: _list, dict: _object}.get(kind, lambda _: _never)(schema)


def _number(schema: Schema) -> Accepts:
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    return lambda value: bool(low <= value <= high)


def _string(schema: Schema) -> Accepts:
    low, high = schema.get("minLength", 0), schema.get("maxLength", math.inf)
    search = re.compile(schema.get("pattern", "")).search
    return lambda value: bool(low <= len(value) <= high and search(value))


def _list(schema: Schema) -> Accepts:
    low, high = schema.get("minItems", 0), schema.get("maxItems", math.inf)
    tests = _tests(schema.get("items", {}))
    free = {kind for kind, test in tests.items() if test is _always}

    def accepts(value: list[Any]) -> bool:
        if not (free and free.issuperset(map(type, value))):
            for item in value:
                if not tests.get(type(item), _never)(item):
                    return False
        return bool(low <= len(value) <= high)

    return accepts


def _object(schema: Schema) -> Accepts:
    """Other properties than the named ones are left to jsonschema."""
    fewest, required = schema.get("minProperties", 0), set(schema.get("required", ()))
    properties = schema.get("properties", {})
    tests = {(name, kind): test for name in properties for kind, test in _tests(properties[name]).items()}

    def accepts(value: dict[str, Any]) -> bool:
        for name, item in value.items():
            if not tests.get((name, type(item)), _never)(item):
                return False
        return len(value) >= fewest and value.keys() >= required

    return accepts
