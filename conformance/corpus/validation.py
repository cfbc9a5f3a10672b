"""Checks documents against the JSON Schemas. Workers do not import this, as jsonschema is slow to load."""

import itertools
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.protocols import Validator

from conformance.corpus.acceptance import Accepts, lazy_acceptor
from conformance.corpus.schemas import Problem, Schema, brief, load_schema, schema_of, suggestion
from conformance.corpus.survey import Survey, changed
from conformance.corpus.sweep import schema_at
from conformance.ops.case import Case
from conformance.ops.fields import InvalidCase

_MOST_ERRORS = 200  # in one value


def violations(value: Any, schema: Schema, path: str = "") -> list[Problem]:
    return _violations(value, Draft202012Validator(schema), path)


def _violations(value: Any, validator: Validator, path: str) -> list[Problem]:
    found: list[Problem] = []
    for error in itertools.islice(validator.iter_errors(_without_bulk(value, path)), _MOST_ERRORS):
        found += _explain(error, ".".join(filter(None, [path, *map(str, error.absolute_path)])))
    return list(dict.fromkeys(found))


@cache
def plain_vector_acceptor(op: str) -> Accepts:
    return lazy_acceptor(plain_vector_schema(op))


def plain_vector_schema(op: str) -> Schema:
    """For a vector that has no sweep."""
    schema = schema_of(op)
    properties = {name: field for name, field in schema["properties"].items() if name != "sweep"}
    required = required_fields(op, complete=True)
    return {"type": "object", "properties": properties, "additionalProperties": False, "required": required}


def required_fields(op: str, complete: bool) -> list[str]:
    """A vector with a sweep is not complete: the sweep may give some fields."""
    schema = schema_of(op)
    return [*schema["required"], *(schema["else"]["required"] if complete else [])]


class FieldChecker:
    """Checks the values of one field. A sweep repeats them, so each distinct one is checked once."""

    def __init__(self, schema: Schema, path: str) -> None:
        self._validator, self._path = Draft202012Validator(schema), path
        self._checked: dict[str, list[Problem]] = {}
        self._accepts = lazy_acceptor(schema)

    def problems(self, value: Any) -> list[Problem]:
        value = _without_bulk(value, self._path)
        key = repr(value)
        if key not in self._checked:
            self._checked[key] = [] if self._accepts(value) else _violations(value, self._validator, self._path)
        return self._checked[key]


def check_survey(case: Case) -> None:
    """Raises InvalidCase for what would otherwise go wrong only on a GPU."""
    document, schema = case.header.document, load_schema(f"ops/{case.op}")
    if "expected" in document or any(
        isinstance(one, dict) and one.keys() & {"values", "file"} for one in document.values()
    ):
        raise InvalidCase([("survey", "changes the sizes, so the vector cannot give values or an expected result")])
    try:
        for changes in Survey(document).stated_changes():
            for path, value in changes.items():
                if found := violations(value, schema_at(schema, path), path):
                    raise InvalidCase(found)
            changed(document, changes)
    except (ValueError, InvalidCase) as error:
        raise InvalidCase([("survey", str(error))]) from None


def _without_bulk(value: Any, key: str) -> Any:
    """Plain numbers are valid wherever values are listed, and jsonschema is slow to say so."""
    if isinstance(value, dict):
        return {name: _without_bulk(item, key if key == "expected" else name) for name, item in value.items()}
    if key in ("values", "expected") and isinstance(value, list):
        plain = set(map(type, value)) <= {int, float, bool} or all(map(_is_plain_value, value))
        return [] if plain else value
    return value


def _is_plain_value(entry: Any) -> bool:
    parts = entry if isinstance(entry, list) and len(entry) == 2 else [entry]
    return all(isinstance(part, int | float) or part in ("nan", "inf", "-inf") for part in parts)


def _explain(error: ValidationError, path: str) -> Iterator[Problem]:
    schema: Any = error.schema
    instance: Any = error.instance
    prefix = f"{path}." if path else ""
    match error.validator:
        case "additionalProperties":
            for name in sorted(instance.keys() - schema["properties"].keys()):
                yield prefix + name, f"unknown field; {suggestion(name, schema['properties'])}"
        case "required":
            yield from ((prefix + name, "is required") for name in schema["required"] if name not in instance)
        case "enum":
            yield path, f"{brief(instance)} is not one of {', '.join(map(str, schema['enum']))}"
        case "const":
            yield path, f"{brief(instance)} is not {brief(schema['const'])}"
        case "minimum" | "maximum":
            side = "less" if error.validator == "minimum" else "more"
            yield path, f"{brief(instance)} is {side} than the limit of {error.validator_value}"
        case "minItems" | "maxItems":
            bound = "at least" if error.validator == "minItems" else "at most"
            yield path, f"has {len(instance)} entries, but takes {bound} {error.validator_value}"
        case "not" if "const" in schema["not"]:
            yield path, f"cannot be {brief(instance)}"
        case "type":
            wanted = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
            wanted = {"array": "list"}.get(wanted, wanted)
            yield path, f"{brief(instance)} is not {'an' if wanted[0] in 'aeio' else 'a'} {wanted}"
        case "pattern" if "description" in schema:
            yield path, f"{brief(instance)} does not fit. {schema['description']}"
        case _:
            yield path, re.sub(r"^(.{57}).{4,}(.{60})$", r"\1...\2", error.message)
