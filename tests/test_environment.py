"""That the installed libraries do the job. CI runs this on the newest Python and the oldest libraries too."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import pilot_dask

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "dev"}
REQUIREMENTS = [*PROJECT["dependencies"], *(need for needs in EXTRAS.values() for need in needs)]
KIDNEY = ["--sample-key", "sampleID", "--cell-type-key", "Cell_type", "--condition-key", "status"]


def package_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_requirement_has_a_lower_bound():
    assert [requirement for requirement in REQUIREMENTS if ">=" not in requirement] == []


def test_every_library_that_is_imported_is_declared():
    files = [*ROOT.glob("pilot_dask/**/*.py"), *ROOT.glob("cli/**/*.py")]
    modules = {module for file in files for module in imported_modules(file)}
    declared = {"pilot-dask", *map(package_name, REQUIREMENTS)}
    providers = {module: set(map(package_name, names)) for module, names in packages_distributions().items()}
    assert [module for module in modules & set(providers) if not providers[module] & declared] == []


def test_the_command_starts_and_explains_itself():
    done = subprocess.run([sys.executable, "-m", "pilot_dask_cli", "run", "--help"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "sample-key" in done.stdout


def test_a_wrong_option_is_named(cli):
    status, _, error = cli("run", "atlas.h5ad", "--sampel-key", "donor")
    assert status == 2 and "sampel-key" in error


def test_the_kidney_job(shared, cli, tmp_path):
    atlas = shared / "data/atlases/kidney_igan_glomeruli.h5ad"
    status, _, error = cli("run", atlas, *KIDNEY, "--condition-order", ">60,30-60,<30", "-o", tmp_path / "default")
    assert status == 0, error
    samples = pilot_dask.open_results(tmp_path / "default").samples.obs
    assert len(samples) == 634 and (tmp_path / "default/report.html").exists()
    by_status = samples.groupby("status", observed=True)["pseudotime"].mean()
    assert by_status[">60"] < by_status["30-60"] < by_status["<30"]

    status, _, error = cli(
        "distances", atlas, *KIDNEY[:4], "--method", "pilot", "--prior", 0.2, "-o", tmp_path / "paper"
    )
    assert status == 0, error
    ids = pd.read_csv(shared / "reference/pilotpy_kidney/samples.csv").iloc[:, 0]
    found = pilot_dask.open_results(tmp_path / "paper").distances.loc[ids, ids].to_numpy()
    expected = np.load(shared / "reference/pilotpy_kidney/distances.npy")
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=1e-5)


def test_the_kernels_that_speak_to_llvm():
    cells = np.random.default_rng(0).normal(size=(150, 5))
    np.testing.assert_allclose(pilot_dask.pairwise_distances(cells).compute(), cdist(cells, cells), rtol=3e-5)


def test_genes_from_raw_counts_on_two_workers(adata, roles, two_workers, tmp_path):
    del adata.obsm["X_pca"]
    adata.write_h5ad(tmp_path / "atlas.h5ad")
    pilot_dask.run(tmp_path / "atlas.h5ad", output=tmp_path / "results", client=two_workers, **roles)
    table = pilot_dask.genes(tmp_path / "results", client=two_workers).tables["differential_expression"]
    trends = adata.uns["true_genes"]["trend"]
    assert (trends[table.nsmallest(20, "p")["feature"]] != "none").mean() == pytest.approx(1, abs=0.1)


def test_harmony_and_niches(adata, roles):
    pytest.importorskip("harmonypy")
    adata = anndata.AnnData(obs=adata.obs[::4], obsm={"X_pca": adata.obsm["X_pca"][::4]})
    adata.obsm["spatial"] = np.random.default_rng(0).random((adata.n_obs, 2))
    results = pilot_dask.run(adata, integrate="batch", spatial="spatial", **roles)
    assert np.isfinite(results.distances.to_numpy()).all()
    assert results.cells.obs["niche"].nunique() > 1
