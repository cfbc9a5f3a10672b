"""The `conformance` command."""

import sys
from typing import Annotated

import typer

from conformance import __version__
from conformance.commands import corpus, doctor, hunt, reports, run, workloads
from conformance.commands.shared import say
from conformance.commands.streams import forgiving_output
from conformance.errors import BadInput, ConformanceError
from conformance.flags import skim
from conformance.scheduling.recorder import record_refusal

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

for module in (run, corpus, doctor, reports, workloads, hunt):
    for name, command in module.COMMANDS.items():
        app.command(name)(command)


def _print_version(asked: bool) -> None:
    if asked:
        say(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Check that a GPU, its driver, cuDNN and cuBLAS compute the right numbers.

    Exit status: 0 pass, 1 fail, 2 bad input or usage, 3 incomplete or no usable device.
    """


def main() -> None:
    with forgiving_output(ConformanceError.exit_status):
        _run_command()


def _run_command() -> None:
    try:
        app(prog_name="conformance")
    except MemoryError:
        say("error: out of memory on the host", error=True)
        sys.exit(ConformanceError.exit_status)
    except ConformanceError as error:
        say((f"error: {line}" for line in getattr(error, "problems", [error])), error=True)
        sys.exit(error.exit_status)
    except SystemExit as end:
        if end.code == BadInput.exit_status and sys.argv[1:2] == ["run"]:  # Typer's own usage errors
            record_refusal(skim(sys.argv[2:])[0], "the command line was refused")
        raise
