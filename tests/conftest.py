import os
from pathlib import Path

import pytest

os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference outputs beside the project."""
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def two_workers():
    """An engine on two worker processes, to pass as `client=`."""
    from pilot_dask.engine.cluster import connect

    with connect(workers=2, quiet=True) as engine:
        yield engine


@pytest.fixture
def cli(capsys):
    """Run the command line in this process; gives the exit status, standard output and standard error."""
    from pilot_dask_cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code or 0, *capsys.readouterr())

    return run
