import json
from dataclasses import dataclass

import pytest

from conformance.cli import main
from conformance.corpus.loading import load_cases


@dataclass
class Imported:
    status: int
    out: str
    err: str
    vectors: list
    cases: list

    @property
    def problems(self):
        """The vectors without their prose."""
        return [{k: v for k, v in one.items() if k not in ("id", "description", "source")} for one in self.vectors]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a subcommand in this process, in a folder of its own, with `-o out.json`."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", ["conformance", name, "-o", "out.json", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        if stop.value.code:
            return Imported(stop.value.code, *capsys.readouterr(), [], [])
        output = tmp_path / "out.json"
        return Imported(0, *capsys.readouterr(), json.loads(output.read_text())["vectors"], load_cases([output]))

    return run


@pytest.fixture
def imported(command, tmp_path):
    """Imports texts or bytes, as the files in1, in2 and so on."""

    def run(*contents, options=()):
        names = [f"in{number}" for number in range(1, len(contents) + 1)]
        for name, content in zip(names, contents, strict=True):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return command("import", *names, *options)

    return run
