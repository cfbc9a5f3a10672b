"""A report that was edited into something else is refused, or fails, without a traceback."""

import json
import shutil

import pytest

from tests.reporting.records import command

MAP = ("checks", 0, "findings", 0, "detail", "map")


def edit(node, path, value):
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value


def statuses(runs, folder):
    commands = (["verify", folder], ["diff", runs.good.folder, folder], ["merge", folder, "-o", folder / "merged"])
    return {command(*words).status for words in commands}


@pytest.mark.parametrize("value", [None, 1.5, []])
def test_a_result_without_an_id_is_refused(runs, tmp_path, value):
    folder = shutil.copytree(runs.bad.folder, tmp_path / "edited")
    document = json.loads((folder / "report.json").read_text())
    edit(document, ("results", 0, "id"), value)
    (folder / "report.json").write_text(json.dumps(document))
    assert statuses(runs, folder) == {2}


@pytest.mark.parametrize(
    ("path", "value", "status"),
    [
        (("seconds",), "x", 2),
        (("seconds",), None, 2),
        (("existing",), [None], 2),
        (("checks", 0, "error"), "x", 2),
        (MAP, 1.5, 2),
        (MAP, "x", 2),
        (MAP, [[None]], 2),
        (("parameters", "k"), "x", 1),
        (("parameters", "k"), -1, 1),
    ],
)
def test_a_journal_field_of_another_type_is_no_traceback(runs, tmp_path, path, value, status):
    folder = shutil.copytree(runs.bad.folder, tmp_path / "edited")
    lines = [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines()]
    failed = next(line for line in lines if line["status"] == "fail")
    failed["checks"].sort(key=lambda check: "findings" not in check)
    edit(failed, path, value)
    (folder / "journal.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert statuses(runs, folder) == {status}
