"""Reads JSON as people save it, and refuses what JSON parsers let through."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from conformance.errors import BadInput

MAX_FILE_BYTES = 64 << 20
MAX_NESTING = 64

_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')
_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)')


class _Repeating(dict[str, Any]):
    """An object that had some keys more than once."""

    repeated: list[str]


def read_json(path: Path) -> Any:
    """Whole numbers come back as int however they are written. Raises BadInput."""
    document, problems = read_json_leniently(path)
    if problems:
        raise BadInput(problems)
    return document


def read_json_leniently(path: Path) -> tuple[Any, list[str]]:
    """Returns duplicate keys as problems, so that the caller can go on and find the others."""
    text = _read_text(path)
    repeating: list[_Repeating] = []

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built = dict(pairs)
        if len(built) == len(pairs):
            return built
        repeating.append(marked := _Repeating(built))
        marked.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        return marked

    def refuse_constant(name: str) -> None:
        position = next(match.start() for match in _STRING_OR_CONSTANT.finditer(text) if match[1])
        raise json.JSONDecodeError(f'{name} is not JSON; write "nan", "inf" or "-inf"', text, position)

    try:
        _check_nesting(text)
        document = json.loads(
            text,
            object_pairs_hook=build_object,
            parse_float=_parse_float,
            parse_int=lambda digits: -0.0 if digits == "-0" else int(digits),
            parse_constant=refuse_constant,
        )
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}: line {error.lineno}, column {error.colno}: bad JSON: {error.msg}") from None
    except ValueError as error:
        raise BadInput(f"{path}: bad JSON: {error}") from None
    return document, _duplicate_keys(document, f"{path}:", "") if repeating else []


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise BadInput(f"{path}: is larger than the limit of {MAX_FILE_BYTES >> 20} MiB a file")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}: line {line}: is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    if not text.strip():
        raise BadInput(f"{path}: is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_nesting(text: str) -> None:
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        token = match[0]
        depth += (token in "[{") - (token in "]}")
        if depth > MAX_NESTING:
            raise json.JSONDecodeError(f"nested deeper than the limit of {MAX_NESTING} levels", text, match.start())


def _parse_float(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise ValueError(f'{text} is beyond float64; write "inf" or "-inf"')
    is_negative_zero = value == 0 and text.startswith("-")
    return int(value) if value.is_integer() and abs(value) <= 2**53 and not is_negative_zero else value


def _duplicate_keys(node: Any, owner: str, path: str) -> list[str]:
    if isinstance(node, list):
        return [found for at, item in enumerate(node) for found in _duplicate_keys(item, owner, f"{path}{at}.")]
    if not isinstance(node, dict):
        return []
    if isinstance(node.get("id"), str):
        owner, path = f"{owner} {node['id']}:", ""
    problems = [f"{owner} {path}{key}: duplicate key" for key in getattr(node, "repeated", ())]
    return problems + [found for key, item in node.items() for found in _duplicate_keys(item, owner, f"{path}{key}.")]
