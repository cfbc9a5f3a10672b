"""Checks documents against the JSON Schemas, after putting their spellings in canonical form."""

import difflib
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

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


@cache
def operations() -> list[str]:
    return sorted(path.name.removesuffix(".schema.json") for path in (SCHEMAS / "ops").glob("*.schema.json"))


def branch(schema: Schema, kind: str) -> Schema:
    """The part of an if/then/else on JSON types that applies to a value of this type."""
    while "type" in schema.get("if", {}):
        schema = schema.get("then" if schema["if"]["type"] == kind else "else", {})
    return schema


def canonical(value: Any, schema: Schema) -> Any:
    if isinstance(value, str):
        schema = branch(schema, "string")
        if schema.get("pattern") == "^[A-Z]+$":
            return value.upper()
        by_case = {option.lower(): option for option in schema.get("enum", ()) if isinstance(option, str)}
        return by_case.get(value.lower()) or by_case.get(_SPELLINGS.get(value.lower(), ""), value)
    if isinstance(value, list):
        items = branch(schema, "array").get("items", {})
        return [item if type(item) in (int, float) else canonical(item, items) for item in value]
    if isinstance(value, dict):
        properties = branch(schema, "object").get("properties", {})
        return {key: canonical(item, properties.get(key, {})) for key, item in value.items()}
    return value


def violations(value: Any, schema: Schema, path: str = "") -> list[Problem]:
    found: list[Problem] = []
    for error in Draft202012Validator(schema).iter_errors(_without_bulk(value, path)):
        found += _explain(error, ".".join(filter(None, [path, *map(str, error.absolute_path)])))
    return list(dict.fromkeys(found))


def _without_bulk(value: Any, key: str) -> Any:
    """Plain numbers are valid wherever values are listed, and jsonschema is slow to say so."""
    if isinstance(value, dict):
        return {name: _without_bulk(item, name) for name, item in value.items()}
    if key in ("values", "expected") and isinstance(value, list) and set(map(type, value)) <= {int, float}:
        return []
    return value


def suggestion(name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.4)
    return f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(known)}"


def brief(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 60 else text[:57] + "..."


def _explain(error: ValidationError, path: str) -> Iterator[Problem]:
    schema: Any = error.schema
    instance: Any = error.instance
    prefix = f"{path}." if path else ""
    match error.validator:
        case "additionalProperties":
            for name in instance.keys() - schema["properties"].keys():
                yield prefix + name, f"unknown field; {suggestion(name, schema['properties'])}"
        case "required":
            yield from ((prefix + name, "is required") for name in schema["required"] if name not in instance)
        case "enum":
            yield path, f"{brief(instance)} is not one of {', '.join(map(str, schema['enum']))}"
        case "type":
            wanted = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
            yield path, f"{brief(instance)} is not {'an' if wanted[0] in 'aeio' else 'a'} {wanted}"
        case "pattern" if "description" in schema:
            yield path, f"{brief(instance)} does not fit. {schema['description']}"
        case _:
            yield path, re.sub(r"^(.{57}).{4,}(.{60})$", r"\1...\2", error.message)
