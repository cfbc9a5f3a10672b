"""Reads the JSON Schemas, and puts the spellings of a document in canonical form."""

import difflib
import json
import posixpath
from collections.abc import Iterable
from functools import cache
from typing import Any

from conformance.ops import OPERATIONS
from conformance.resources import SCHEMAS

Schema = dict[str, Any]
Problem = tuple[str, str]

_SPELLINGS = {
    spelling: name
    for name, spellings in {
        "float16": "fp16 f16 half",
        "bfloat16": "bf16",
        "float32": "fp32 f32 float single",
        "float64": "fp64 f64 double",
        "tfloat32": "tf32 tensorfloat32",
        "int8": "i8 s8",
        "int32": "i32 s32 int",
        "complex64": "c64 cfloat",
        "complex128": "c128 cdouble",
        "float8_e4m3fn": "e4m3 e4m3fn f8e4m3 f8e4m3fn fp8_e4m3 fp8_e4m3fn float8_e4m3",
        "float8_e5m2": "e5m2 f8e5m2 fp8_e5m2",
        "bool": "boolean pred i1",
        "inf": "+inf infinity +infinity",
        "-inf": "-infinity",
    }.items()
    for spelling in spellings.split()
}


@cache
def _read(name: str) -> Schema:
    schema: Schema = json.loads((SCHEMAS / name).read_text(encoding="utf-8"))
    return schema


def _inline(node: Any, name: str) -> Any:
    """Replaces each $ref by its target: the canonical forms are found by walking the result."""
    if isinstance(node, list):
        return [_inline(item, name) for item in node]
    if not isinstance(node, dict):
        return node
    inlined = {key: _inline(value, name) for key, value in node.items() if key not in ("$ref", "$defs")}
    if "$ref" not in node:
        return inlined
    file, _, pointer = node["$ref"].partition("#")
    name = posixpath.normpath(posixpath.join(posixpath.dirname(name), file)) if file else name
    target: Any = _read(name)
    for part in pointer.split("/")[1:]:
        target = target[part]
    target = _inline(target, name)
    if "properties" in inlined:
        inlined["properties"] = target.get("properties", {}) | inlined["properties"]
    return target | inlined


@cache
def load_schema(name: str) -> Schema:
    schema: Schema = _inline(_read(f"{name}.schema.json"), f"{name}.schema.json")
    return schema


def operations() -> list[str]:
    return sorted(OPERATIONS)


def schema_of(op: str) -> Schema:
    return load_schema(str(OPERATIONS[op].schema).removesuffix(".schema.json"))


def branch(schema: Schema, kind: str) -> Schema:
    """The part of an if/then/else on JSON types that applies to a value of this type."""
    while "type" in schema.get("if", {}):
        schema = schema.get("then" if schema["if"]["type"] == kind else "else", {})
    return schema


def canonical(value: Any, schema: Schema) -> Any:
    if isinstance(value, str):
        schema = branch(schema, "string")
        if value in schema.get("enum", ()):
            return value
        if schema.get("pattern") == "^[A-Z]+$":
            return value.upper()
        if schema.get("pattern") == "^[a-z_]+$":
            return value.lower()
        if "enum" not in schema:
            return value
        by_case = {option.lower(): option for option in schema.get("enum", ()) if isinstance(option, str)}
        return by_case.get(value.lower()) or by_case.get(_SPELLINGS.get(value.lower(), ""), value)
    if isinstance(value, list):
        items = branch(schema, "array").get("items", {})
        plain = (int,) if items.get("type") == "integer" else (int, float)
        return [item if type(item) in plain else canonical(item, items) for item in value]
    if isinstance(value, dict):
        properties = branch(schema, "object").get("properties", {})
        return {
            key: item if type(item) is int else canonical(item, properties.get(key, {})) for key, item in value.items()
        }
    return int(value) if isinstance(value, float) and schema.get("type") == "integer" and value.is_integer() else value


def suggestion(name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.4)
    return f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(known)}"


def brief(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 60 else text[:57] + "..."
