"""Which cases and algorithms a run takes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from conformance.corpus.renamed import former_name
from conformance.errors import BadInput
from conformance.ops.case import Tier, vector_id


@cache
def _pattern(glob: str) -> re.Pattern[str]:
    # Each atomic group takes the first place where its piece fits, so matching never backtracks.
    first, *pieces = (re.escape(piece).replace(r"\?", ".") for piece in glob.split("*"))
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[:-1])
    return re.compile(first + middle + (f".*{pieces[-1]}" if pieces else ""), re.DOTALL)


def matches(name: str, globs: Iterable[str]) -> bool:
    """`*` and `?` are wildcards. Brackets are literal, since case ids hold them."""
    return any(_pattern(glob).fullmatch(name) for glob in globs)


def any_glob(globs: Iterable[str]) -> re.Pattern[str]:
    """Its `fullmatch` is `matches` in one step, for globs that meet very many names."""
    return re.compile("|".join(_pattern(glob).pattern for glob in globs), re.DOTALL)


def selects_algorithm(globs: Sequence[str], name: str, is_default: bool) -> bool:
    """A name also selects everything under it: `cublaslt/66` is `cublaslt/66/*`."""
    words = {glob.lower() for glob in globs}
    if "all" in words or ("default" in words and is_default):
        return True
    return any(matches(one, [*globs, *(f"{glob}/*" for glob in globs)]) for one in {name, former_name(name)})


def splits_in(algorithm: str) -> int:
    """Into how many parts its name says that it splits a sum."""
    return max(int(named[1]), 1) if (named := re.search(r"/split=(\d+)", algorithm)) else 1


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @staticmethod
    def parse(text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise BadInput(f"--shard {text}: expected I/N with I from 1 to N")
        return Shard(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Selection:
    #: Files or folders; none means the shipped corpus.
    vectors: tuple[Path, ...] = ()
    tier: Tier | None = None
    select: tuple[str, ...] = ()
    shard: Shard | None = None
    #: The user's workload. It joins the other cases whole, whatever the tier.
    also_vectors: tuple[Path, ...] = ()

    @property
    def effective_tier(self) -> Tier:
        return self.tier or (Tier.FULL if self.vectors else Tier.SMOKE)

    def takes(self, case_id: str) -> bool:
        """A vector's id selects all of its cases."""
        return not self.select or matches(case_id, self.select) or vector_id(case_id) in self.select

    def may_take_from(self, vector: str) -> bool:
        prefixes = (re.split(r"[*?\[]", glob, maxsplit=1)[0] for glob in self.select)
        return not self.select or any(vector.startswith(prefix) for prefix in prefixes)
