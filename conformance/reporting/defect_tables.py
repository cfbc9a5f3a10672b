"""The tables of docs/defects.md. To renew them: `python -m conformance.reporting.defect_tables docs/defects.md`."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from conformance.ops.case import vector_id
from conformance.resources import SHIPPED_EXPECTATIONS
from conformance.results.defects import Category, Severity
from conformance.results.expectations import SHIPPED, Expectation, load_expectations

_LIBRARIES = {"cudnn": "cuDNN", "cublas": "cuBLAS", "torch": "PyTorch", "jax": "JAX"}
_MARKED = re.compile(r"(<!-- table: ([a-z_ ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MOST_ENGINES_NAMED = 12


def causes(entries: Sequence[Expectation], category: Category) -> list[Expectation]:
    """Those in NVIDIA's libraries. Entries that share a cause count once."""
    return [one for one in entries if one.category is category and not one.same_as and "cuda" in one.backend]


def with_tables(page: str, entries: Sequence[Expectation]) -> str:
    """A marker names `counts`, `frameworks`, or a category and maybe a severity."""

    def table(name: str) -> list[str]:
        if name == "counts":
            return _counts(entries)
        if name == "frameworks":
            return _listing([one for one in entries if "cuda" not in one.backend])
        category, _, severity = name.partition(" ")
        chosen = [one for one in entries if one.category == category and severity in ("", one.severity)]
        return _listing([one for one in chosen if "cuda" in one.backend])

    return _MARKED.sub(lambda found: "\n".join([found[1], *table(found[2]), "", found[3]]), page)


def _counts(entries: Sequence[Expectation]) -> list[str]:
    rows = []
    for category in Category:
        found = causes(entries, category)
        counts = [len(found), *(sum(one.severity is severity for one in found) for severity in Severity)]
        rows.append([_in_words(category), *map(str, counts)])
    return _table(["Category", "Causes", *map(_in_words, Severity)], rows)


def _in_words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _listing(entries: Sequence[Expectation]) -> list[str]:
    rows = [
        [_name(one), _effect(one), _where(one), _versions(one), one.way_round or "None is known."] for one in entries
    ]
    return _table(["Entry, and its first vector", "What happens", "Where", "Versions", "Way round"], rows)


def _name(entry: Expectation) -> str:
    return f"`{entry.id}`<br>`{vector_id(entry.vectors[0])}`"


def _effect(entry: Expectation) -> str:
    same = f" It is counted with `{entry.same_as}`." if entry.same_as else ""
    return entry.reason + same + (f" ([Source]({entry.link}))" if entry.link else "")


def _where(entry: Expectation) -> str:
    numbered: dict[str, dict[str, None]] = defaultdict(dict)
    for glob in entry.algorithms:
        if found := re.fullmatch(r"(?:cudnn_graph/)?(\w+)/(\d+)/.*", glob):
            numbered[_in_words(found[1]).replace("Cublaslt", "cuBLASLt")][found[2]] = None
        else:
            numbered[f"`{glob.removesuffix('/*')}`"] = {}
    engines = sum(map(len, numbered.values()))
    places = [f"{kind} {', '.join(numbers)}".strip() for kind, numbers in numbered.items()]
    if engines > _MOST_ENGINES_NAMED:
        places = [f"{engines} engines", *(kind for kind, numbers in numbered.items() if not numbers)]
    return (
        "; ".join(places if entry.algorithms != ("*",) else ["Every algorithm"]) + ". *Default*" * entry.reaches_default
    )


def _versions(entry: Expectation) -> str:
    seen = ", ".join(dict.fromkeys(version for versions in entry.confirmed.values() for version in versions))
    fixed = f". Fixed in {', '.join(entry.fixed)}" if entry.fixed else ""
    return f"{_LIBRARIES.get(entry.library, entry.library)} {seen}{fixed}"


def _table(heading: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|", *(f"| {' | '.join(row)} |" for row in rows)]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text(), load_expectations([(SHIPPED_EXPECTATIONS, SHIPPED)])))
