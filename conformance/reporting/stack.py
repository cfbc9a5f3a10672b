"""Questions about a recorded environment: the GPU, driver and libraries that were on trial."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from conformance.errors import BadInput

Environment = Mapping[str, Any]


def versions_of(environment: Environment) -> dict[str, str]:
    versions = {name: str(facts.get("version", "")) for name, facts in environment.get("libraries", {}).items()}
    return {**({"driver": environment["driver"]} if environment.get("driver") else {}), **versions}


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def version_in_range(version: str, wanted: str | Mapping[str, str]) -> bool:
    """`9.19` stands for every 9.19.x, alone or as either end of {"min", "max"}."""
    limits = {"min": wanted, "max": wanted} if isinstance(wanted, str) else wanted
    actual, low, high = _numbers(version), _numbers(limits.get("min", "")), _numbers(limits.get("max", ""))
    padded = actual + [0] * max(len(low), len(high))
    return bool(actual) and padded[: len(low)] >= low and padded[: len(high)] <= high


def parse_required_versions(texts: Iterable[str]) -> dict[str, str]:
    required = {}
    for text in texts:
        match = re.fullmatch(r"\s*(\w+)\s*==?\s*(\d+(?:\.\d+)*)\s*", text)
        if not match:
            raise BadInput(f"--require-version {text}: expected NAME=VERSION, such as cudnn=9.19 or driver=580")
        required[match[1].lower()] = match[2]
    return required


def version_mismatches(environment: Environment, required: Mapping[str, str]) -> list[str]:
    present = versions_of(environment)
    return [
        f"{name} is {present.get(name) or 'absent'}, not {wanted}"
        for name, wanted in required.items()
        if not version_in_range(present.get(name, ""), wanted)
    ]


def identity_of(environment: Environment) -> dict[str, Any]:
    """What must be equal for two sets of results to count as one run. Not the host, or which card."""
    gpu = environment.get("gpu") or {}
    return {"gpu": gpu.get("name"), **versions_of(environment), "variables": environment.get("variables", {})}


def describe_stack(backend: str, environment: Environment) -> str:
    gpu = environment.get("gpu")
    versions = "".join(f", {name} {version}" for name, version in versions_of(environment).items())
    return f"backend {backend}: {gpu['name'] if gpu else 'no GPU was tested'}{versions}"
