import pytest

from argus.cli.main import main


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process: the exit status, stdout and stderr."""

    def run(*words):
        capfd.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as error:
            status = error.code
        return status, *capfd.readouterr()

    return run
