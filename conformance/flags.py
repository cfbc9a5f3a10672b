"""The flags that pytest and `conformance run` share. Cheap to import: every pytest run loads it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Flag(NamedTuple):
    help: str
    #: Absent for a switch.
    metavar: str = ""
    type: type = str
    repeatable: bool = False


FLAGS = {
    "backend": Flag("auto (the default), cuda, cpu, torch, jax or MODULE:FACTORY.", "NAME"),
    "vectors": Flag("A vector file or folder, in place of the shipped corpus.", "PATH", Path, True),
    "also_vectors": Flag("A vector file or folder, in addition to the shipped corpus.", "PATH", Path, True),
    "tier": Flag("smoke, nightly or full. Default: smoke, or everything with --vectors.", "TIER"),
    "select": Flag("Only cases whose id matches. Brackets are literal.", "GLOB", str, True),
    "shard": Flag("Only part I of N, counted from 1.", "I/N"),
    "report_dir": Flag("Where the report goes. Default: reports/latest.", "DIR", Path),
    "algorithm": Flag("Only algorithms whose name matches, or 'default'.", "GLOB", str, True),
    "seed": Flag("Other data for every generated operand.", "N", int),
    "case_timeout": Flag("How long one library call may take before it is a hang. Default: 120.", "SECONDS", float),
    "max_time": Flag("Stop after this long, as incomplete.", "SECONDS", float),
    "expectations": Flag("Your own list of known defects.", "FILE", Path, True),
    "no_waivers": Flag("Ignore the shipped list of known defects."),
    "gate": Flag("Which algorithms decide the verdict: all (the default), or only the default ones.", "all|default"),
    "require_support": Flag("Fail a case that this backend does not take, if its vector requires support."),
    "compare_on_host": Flag("Read every byte back from the GPU, and let it compare nothing. Slower."),
    "resume": Flag("Finish the run in the report folder."),
    "workers": Flag("Processes that share the device. Default: one for each core, up to 16.", "N", int),
    "worker_memory": Flag("Host memory that the workers may hold between cases. Default: 15.", "GIB", float),
    "device": Flag("CUDA's index of the GPU to test. Default: 0.", "N", int),
    "cudnn_dir": Flag("Load cuDNN from this folder, and nowhere else.", "DIR", Path),
    "cublas_dir": Flag("Load cuBLAS from this folder, and nowhere else.", "DIR", Path),
    "libraries_of": Flag(
        "Test the cuDNN and cuBLAS that this interpreter, or the system, would load.", "PYTHON|system"
    ),
    "require_version": Flag("Stop unless driver, cudnn or cublas has this version.", "NAME=VERSION", str, True),
}


def spelling(name: str) -> str:
    return "--" + name.replace("_", "-")


def skim(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """These flags, as text, and the other arguments. Never fails: a missing value is empty."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name, flag in FLAGS.items():
        if flag.metavar:
            parser.add_argument(spelling(name), nargs="?", const="", action="append" if flag.repeatable else "store")
    given, others = parser.parse_known_args(arguments)
    switches = {spelling(name): name for name, flag in FLAGS.items() if not flag.metavar}
    switched = {switches[word]: True for word in others if word in switches}
    return vars(given) | switched, [word for word in others if word not in switches]
