"""The manual's examples run, its commands exist, and its links lead somewhere."""

import json
import re
import shlex
from urllib.parse import unquote

import pytest
import typer.main
from markdown_it import MarkdownIt

from conformance.cli import app
from conformance.corpus.schemas import branch, load_schema
from tests.support import REPOSITORY, conformance

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info.strip() in languages]


def example_vectors(page):
    """From whole vector files and from single vectors. Every JSON block must at least parse."""
    for block in blocks(page, "json"):
        document = json.loads(block)
        if isinstance(document, dict) and "vectors" in document:
            assert document["version"] == 1
            yield from document["vectors"]
        elif isinstance(document, dict) and {"id", "op"} <= document.keys():
            yield document


def test_every_example_vector_passes_on_cpu(vector_file, tmp_path):
    vectors = [
        {**vector, "id": f"{page.stem.lower()}/{number}/{vector['id']}"}
        for page in PAGES
        for number, vector in enumerate(example_vectors(page))
    ]
    run = conformance("run", "--backend", "cpu", "--vectors", vector_file(*vectors), "--report-dir", tmp_path / "out")
    assert run.returncode == 0, run.stdout + run.stderr
    results = json.loads((tmp_path / "out/report.json").read_text())["results"]
    assert {result["id"].partition("[")[0] for result in results} == {vector["id"] for vector in vectors}


def command_lines(page):
    """The arguments of each `conformance` command in a shell block."""
    for block in blocks(page, "sh", "bash", "shell"):
        for line in block.replace("\\\n", " ").splitlines():
            if not re.search(r"\bconformance\s", line.partition("#")[0]):
                continue
            line = re.sub(r"\[(-[^]|]*)[^]]*\](\.\.\.|…)?", r"\1", line)  # [--option a|b] in a synopsis
            line = re.sub(r'"\$\{\w+\[@\]\}"', "", line)  # options kept in a shell array
            lexer = shlex.shlex(re.sub(r"\d>", ">", line), posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            commands = [[]]
            for word in lexer:
                if set(word) <= set("|&;<>()") and word:
                    commands.append([])
                elif commands[-1] or not re.fullmatch(r"\w+=.*|do|then|\$", word):
                    commands[-1].append(word)
            yield from (words[1:] for words in commands if words and words[0].split("/")[-1] == "conformance")


def parse(arguments):
    """Options and their counts. Values are not converted: the files and variables that they name do not exist here."""
    root = typer.main.get_command(app)
    command = root if arguments[0].startswith("-") else root.commands[arguments[0]]
    context = command.context_class(command)
    given, left_over, _ = command.make_parser(context).parse_args(arguments if command is root else arguments[1:])
    assert not left_over
    absent = [
        one.name for one in command.params if one.required and not isinstance(given.get(one.name), str | list | tuple)
    ]
    assert "help" in given or not absent


@each_page
def test_commands_parse(page):
    for arguments in command_lines(page):
        try:
            parse(arguments)
        except Exception as error:
            pytest.fail(f"conformance {shlex.join(arguments)}: {error!r}")


@pytest.mark.parametrize("line", ["rnu", "run --teir smoke", "run stray", "run --tier", "format"])
def test_a_wrong_command_would_be_caught(line):
    with pytest.raises(Exception):  # noqa: B017 (the parser's own classes are private)
        parse(line.split())


def anchors(page):
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_relative_links_resolve(page):
    children = [child for token in tokens(page) for child in token.children or ()]
    links = [child.attrs.get("href") or child.attrs.get("src") for child in children]
    broken = []
    for link in (link for link in links if link and not re.match(r"[a-z]+:", link)):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def field_names(schema):
    for name, child in branch(schema, "object").get("properties", {}).items():
        yield name
        yield from field_names(child)


def test_the_format_reference_names_every_field():
    text = (REPOSITORY / "docs/vectors.md").read_text(encoding="utf-8")
    names = {name for schema in ("vector-file", "ops/conv", "ops/gemm") for name in field_names(load_schema(schema))}
    assert [name for name in sorted(names) if not re.search(rf"[`.]{re.escape(name)}`", text)] == []
