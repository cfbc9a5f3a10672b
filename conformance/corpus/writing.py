"""Writes vector files in the one canonical formatting."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from conformance.corpus.loading import FORMAT_VERSION
from conformance.ops.case import Case
from conformance.ops.fields import Document

_WIDTH = 120


def format_json(node: Any, indent: int = 0, lead: int = 0) -> str:
    """What fits on a line stays on it; what does not is filled, or gets a line for each entry."""
    flat = json.dumps(node, ensure_ascii=False)
    if lead + len(flat) < _WIDTH or not isinstance(node, dict | list):
        return flat
    pad = " " * (indent + 2)
    if isinstance(node, dict):
        keys = [json.dumps(key, ensure_ascii=False) + ": " for key in node]
        parts = [key + format_json(v, indent + 2, len(pad + key)) for key, v in zip(keys, node.values(), strict=True)]
    else:
        parts = [format_json(item, indent + 2, len(pad)) for item in node]
    fill = isinstance(node, list) and not any(isinstance(item, dict) for item in node)
    lines: list[str] = []
    for part in parts:
        if fill and lines and len(pad + lines[-1] + part) + 3 <= _WIDTH:
            lines[-1] += ", " + part
        else:
            lines.append(part)
    return flat[0] + "\n" + ",\n".join(pad + line for line in lines) + "\n" + " " * indent + flat[-1]


def write_vectors(path: Path, vectors: Iterable[Document]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(format_json({"version": FORMAT_VERSION, "vectors": list(vectors)}) + "\n", encoding="utf-8")


def as_vector(case: Case) -> dict[str, Any]:
    """One case as a vector of its own, with its sweep labels folded into a legal id."""
    return {**case.header.document, "id": re.sub(r"[^a-z0-9._/-]+", "-", case.id.lower()).strip("-")[:300]}
