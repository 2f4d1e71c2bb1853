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


@pytest.fixture(autouse=True)
def small_jobs_reach_the_workers(request, monkeypatch):
    """A test of a cluster has so few pairs that the client would do them itself."""
    if {"two_workers", "client"} & set(request.fixturenames):
        monkeypatch.setattr("pilot_dask.engine.pairs.ROUND_TRIP_SECONDS", 0)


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


ROLES = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "condition"}
ROLES["condition_order"] = "healthy,mild,severe"


@pytest.fixture(scope="session")
def roles():
    """The options that say what the simulated atlas's columns mean."""
    return dict(ROLES)


@pytest.fixture(scope="session")
def flags():
    return [part for name, value in ROLES.items() for part in ("--" + name.replace("_", "-"), value)]


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    import pilot_dask

    path = tmp_path_factory.mktemp("simulated") / "atlas.zarr"
    return pilot_dask.simulate(path, cells=12_000, samples=36, states=8, genes=240, dimensions=10, depth=600, seed=1)


@pytest.fixture
def adata(simulated):
    """The simulated atlas in memory, to change freely."""
    import anndata

    return anndata.read_zarr(simulated)


@pytest.fixture(scope="session")
def finished(simulated, tmp_path_factory):
    """The results of a default run on the simulated atlas. Copy the folder before changing it."""
    import pilot_dask

    return pilot_dask.run(simulated, output=tmp_path_factory.mktemp("finished") / "results", **ROLES)


@pytest.fixture
def make_atlas():
    """An AnnData from one matrix of cells for each sample."""
    import anndata
    import numpy as np
    import pandas as pd

    def make(cells, states=None, **by_sample):
        owner = np.repeat(np.arange(len(cells)), [len(each) for each in cells])
        obs = pd.DataFrame({"sample": [f"s{at}" for at in owner]}, [f"c{at}" for at in range(len(owner))])
        obs = obs.assign(**{name: np.asarray(values)[owner] for name, values in by_sample.items()})
        obs = obs if states is None else obs.assign(cell_type=np.concatenate(states).astype(str))
        return anndata.AnnData(obs=obs, obsm={"X_pca": np.concatenate(cells)})

    return make
