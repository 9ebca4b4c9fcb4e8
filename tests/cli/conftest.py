import re
from types import SimpleNamespace

import pytest

from boxmeld.cli import main


@pytest.fixture
def boxmeld(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def advice():
    """The options that a refusal gives first."""
    return lambda message: re.search(r"give (--.*?)(, or --trust.*| to go on.*)?$", message)[1]
