import json
from types import SimpleNamespace

import pytest

from conformance.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process. A bare name after --backend is a factory in `backends`."""

    def run(*arguments, backend=None):
        named = ["--backend", backend if backend == "cpu" else f"tests.hunting.backends:{backend}"] if backend else []
        monkeypatch.setattr("sys.argv", ["conformance", *map(str, arguments), *named])
        with pytest.raises(SystemExit) as ended:
            main()
        return SimpleNamespace(status=ended.value.code, text="".join(capsys.readouterr()))

    return run


def only_vector(path):
    (vector,) = json.loads(path.read_text())["vectors"]
    return vector
