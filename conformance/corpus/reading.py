"""Reads JSON as people save it, and refuses what JSON parsers let through."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from conformance.errors import BadInput

MAX_FILE_BYTES = 64 << 20
MAX_NESTING = 64

# An unclosed string matches too, or each escaped quote in it would start another scan to the end.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRING_OR_BRACKET = re.compile(_STRING + r"|[\[\]{}]", re.DOTALL)
_STRING_OR_WORD = re.compile(_STRING + r"|[-+.\w]+", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MAX_DIGITS = 400  # more than float64 holds


class _BadWord(Exception):
    """A number or constant that cannot be read, and why."""


class _Repeating(dict[str, Any]):
    """An object that had some keys more than once."""

    repeated: list[str]


def read_json(path: Path) -> Any:
    """Whole numbers come back as int however they are written. Raises BadInput."""
    document, problems = read_json_leniently(path)
    if problems:
        raise BadInput(problems)
    return document


def refuse_newer_version(document: Mapping[str, Any], supported: int, path: Path) -> None:
    version = document.get("version")
    if isinstance(version, int | float) and version > supported:
        raise BadInput(f"{path}: version: {version} is newer than this release reads ({supported}); upgrade it")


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

    try:
        document = _parse(text, build_object)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}: line {error.lineno}, column {error.colno}: bad JSON: {_cause(error)}") from None
    return document, _duplicate_keys(document, f"{path}:", "") if repeating else []


def _parse(text: str, build_object: Callable[[list[tuple[str, Any]]], Any]) -> Any:
    _check_nesting(text)
    for escape in _ESCAPE.finditer(text):
        if escape[1]:
            raise json.JSONDecodeError(f"{escape[0]} is half of a character", text, escape.start())
    try:
        return json.loads(
            text,
            object_pairs_hook=build_object,
            parse_float=_parse_float,
            parse_int=parse_int if _has_odd_integer(text) else int,
            parse_constant=_refuse_constant,
        )
    except _BadWord as error:
        word, cause = error.args
        position = next((match.start() for match in _STRING_OR_WORD.finditer(text) if match[0].startswith(word)), 0)
        raise json.JSONDecodeError(cause, text, position) from None


def _cause(error: json.JSONDecodeError) -> str:
    """The parser says what it expected; for the usual slips, say what it found."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 2]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; use a description"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return f"remove the comma before this {rest[0]}"
    if rest.startswith(tuple("'\u2018\u2019\u201c\u201d")):
        return 'strings take straight double quotes (")'
    return error.msg.removesuffix(" at").removesuffix(" starting") if rest else "the file ends too early"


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
    brackets = re.sub(_STRING, "", text, flags=re.DOTALL).encode(errors="replace").translate(_STEPS, _NOT_BRACKETS)
    if max(itertools.accumulate(memoryview(brackets).cast("b")), default=0) <= MAX_NESTING:
        return
    depth = 0  # slowly, to find the place
    for match in _STRING_OR_BRACKET.finditer(text):
        token = match[0]
        depth += (token in "[{") - (token in "]}")
        if depth > MAX_NESTING:
            raise json.JSONDecodeError(f"nested deeper than the limit of {MAX_NESTING} levels", text, match.start())


def _refuse_constant(name: str) -> None:
    raise _BadWord(name, f'{name} is not JSON; write "nan", "inf" or "-inf"')


def _has_odd_integer(text: str) -> bool:
    """Whether `parse_int` may be needed. Python's own is several times as fast."""
    return "-0" in text or b"0" * _MAX_DIGITS in text.encode(errors="replace").translate(_DIGITS_AS_ZEROS)


def parse_int(text: str) -> float:
    """Keeps the sign of -0."""
    return _parse_float(text) if text == "-0" or len(text) > _MAX_DIGITS else int(text)


def _parse_float(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise _BadWord(text, 'the number is beyond float64; write "inf" or "-inf"')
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
