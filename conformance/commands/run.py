"""`conformance run`."""

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from conformance.commands.shared import Command, say, with_flags
from conformance.corpus.loading import select_cases, shard_of
from conformance.errors import ConformanceError
from conformance.flags import FLAGS
from conformance.reporting.stack import describe_stack
from conformance.reporting.text import summary_lines
from conformance.running.engine import Engine, sigterm_as_interrupt
from conformance.running.options import RunOptions
from conformance.running.recorder import Recorder


@with_flags(*FLAGS)
def run(options: RunOptions) -> None:
    """Run vectors on a backend and write a report."""
    with sigterm_as_interrupt():
        recorder = Recorder(options)
        engine = Engine(options, recorder)
        try:
            _run_to_the_end(options, recorder, engine)
        except KeyboardInterrupt:
            recorder.note_problem("interrupted; finish with --resume")
        except Exception as error:
            recorder.note_problem(str(error) if isinstance(error, ConformanceError) else repr(error))
            raise
        finally:
            engine.close()
            report = recorder.finish()
    say([f"report: {options.report_dir}", *summary_lines(report)])
    raise typer.Exit(report.verdict.exit_status)


def _run_to_the_end(options: RunOptions, recorder: Recorder, engine: Engine) -> None:
    selected = select_cases(options.selection)
    planned = shard_of(selected, options.selection)
    recorder.plan(selected, planned)
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("cases, time left"), TimeRemainingColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = progress.add_task("", total=len(planned))
    engine.start(planned, lambda result: progress.advance(task))
    say(f"{describe_stack(recorder.report.backend, recorder.report.environment)}; {len(planned)} cases")
    with progress:
        engine.wait()


COMMANDS: dict[str, Command] = {"run": run}
