"""`conformance validate` and `conformance list`."""

from pathlib import Path
from typing import Annotated

import typer

from conformance.commands.shared import SELECTION_FLAGS, Command, say, with_flags
from conformance.corpus.loading import load_cases, select_cases, shard_of
from conformance.errors import BadInput
from conformance.resources import VECTORS
from conformance.running.options import RunOptions


def validate(
    paths: Annotated[list[Path] | None, typer.Argument(help="Files or folders. Default: the shipped corpus.")] = None,
) -> None:
    """Check vector files without running them."""
    cases = load_cases(paths or [VECTORS])
    if not cases:
        raise BadInput(f"{', '.join(map(str, paths or ()))}: there are no vectors")
    say(f"valid: {len({case.id.partition('[')[0] for case in cases})} vector(s), {len(cases)} case(s)")


@with_flags(*SELECTION_FLAGS)
def list_cases(options: RunOptions) -> None:
    """Print the ids of the selected cases, one on each line."""
    say(case.id for case in shard_of(select_cases(options.selection), options.selection))


COMMANDS: dict[str, Command] = {"validate": validate, "list": list_cases}
