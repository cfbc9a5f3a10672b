"""A sign-off for the terminal, and as its two pages."""

from collections.abc import Iterator
from pathlib import Path

from conformance.atomic import write_atomically
from conformance.errors import BadInput, ConformanceError
from conformance.reporting.html.templates import render
from conformance.reporting.markdown import bullets, section, table, terms
from conformance.reporting.signoff.content import Causes, Content
from conformance.reporting.vocabulary import EFFECTS
from conformance.wording import counted, markdown_text, one_line, sentence

HTML, MARKDOWN = "signoff.html", "signoff.md"
_IN_THE_TERMINAL, _ONLY_NAMED = 4, 8


def clear_pages(folder: Path) -> None:
    """Before anything can go wrong, so that an earlier decision never stands for this one."""
    try:
        for name in (HTML, MARKDOWN):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"-o {folder}: cannot be used for the pages: {error.strerror}") from None


def write_pages(content: Content, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / MARKDOWN, as_markdown(content))
        write_atomically(folder / HTML, render("signoff.html.j2", page=content))
    except OSError as error:
        raise ConformanceError(f"{folder}: cannot write the pages: {error.strerror}") from None


def as_lines(content: Content) -> list[str]:
    lines = [f"changed: {content.change}"]
    for label, causes in (("worse", content.worse), ("fixed", content.fixed)):
        lines += [f"{label}: {row.name}: {row.extent}" for row in causes.rows[:_IN_THE_TERMINAL]]
        if (more := len(causes.rows) + causes.left_out - _IN_THE_TERMINAL) > 0:
            names = [row.name for row in causes.rows[_IN_THE_TERMINAL:]][:_ONLY_NAMED]
            lines.append(f"{label}: {counted(more, 'more cause')}: {', '.join(names)}{', ...' * (more > len(names))}")
    lines += [content.reaching.gist, content.bits[0], *[f"your workload: {content.workload}"] * bool(content.workload)]
    lines += [f"note: {note}" for note in content.notes]
    for label, reasons in (("missing", content.gaps), ("rejected", content.rejections)):
        lines += [f"{label}: {reason}" for reason in reasons]
    return [*map(one_line, lines), f"{content.decision.upper()}: {content.answer}"]


def as_markdown(content: Content) -> str:
    lines = [f"## Sign-off: {content.decision.upper()}", "", f"**{content.answer}**"]
    lines += section("Why it is rejected", bullets(map(sentence, content.rejections)))
    lines += section("What evidence is missing", bullets(map(sentence, content.gaps)))
    stack = [(name, was, now, "changed" * (was != now)) for name, was, now in content.stack]
    lines += section("What changed in the stack", table(("Part", "Baseline", "Candidate", ""), stack))
    lines += section("Your workload", [markdown_text(sentence(content.workload))] * bool(content.workload))
    for causes in (content.worse, content.fixed, content.reaching):
        lines += section(causes.heading, list(_causes(causes)))
    lines += section("Whether bits changed", bullets(content.bits))
    lines += section("Other changes", bullets(content.other_changes))
    lines += section("What was not tested", bullets(map(sentence, content.untested)))
    lines += section("Notes", bullets(map(sentence, content.notes)))
    lines += section("The two runs", table(("", "Baseline", "Candidate"), content.runs))
    return "\n".join([*lines, *terms()]) + "\n"


def _causes(causes: Causes) -> Iterator[str]:
    yield markdown_text(causes.gist)
    rows = [
        (EFFECTS[row.severity], f"{row.name}: {row.extent}. {row.reason} {row.advice}", f"{row.case}, {row.example}")
        for row in causes.rows
    ]
    yield from ["", *table(("Effect", "Cause", "Worst example"), rows)] * bool(rows)
    yield from ["", f"And {counted(causes.left_out, 'more cause')}: see report.html."] * bool(causes.left_out)
