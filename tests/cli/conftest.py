import pytest

from fastbode._cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capsys.readouterr()
        result = main(list(map(str, words)))
        said = capsys.readouterr()
        assert result == status, said.err
        return said

    return run
