import os
import subprocess
import sys

import numpy as np
import pytest

KEYS = "--sample-key sample --cell-type-key cell_type"
CONDITION = f"{KEYS} --condition-key condition"


@pytest.fixture
def refused(cli, tmp_path):
    def check(atlas, options, words, command="run"):
        status, _, message = cli(command, atlas, *options.split(), "-o", tmp_path / "new" / "results")
        assert status == 2 and words in message and message.count("Error") == 1 and "Traceback" not in message
        assert not (tmp_path / "new").exists()

    return check


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cell-type-key cell_type", "--sample-key"),
        ("--sample-key Sampel --cell-type-key cell_type", "Did you mean 'sample'"),
        ("--sample-key sample --method pilot", "--cell-type-key, or find K states with -k"),
        (f"{KEYS} --condition-key conditon", "Did you mean 'condition'"),
        (f"{CONDITION} --control helthy", "Did you mean 'healthy'"),
        (f"{CONDITION} --condition-order healthy,mild", "lacks 'severe'"),
        (f"{CONDITION} --control mild --condition-order healthy,mild,severe", "only one"),
        (f"{KEYS} --control healthy", "need --condition-key"),
        (f"{KEYS} --condition-key cell_type", "--split-by cell_type"),
        (f"{CONDITION} --adjust subject", "confounded"),
        (f"{CONDITION} --remove condition", "confounded"),
        (f"{KEYS} --subset sample=sample_1", "only one sample"),
        (f"{KEYS} --subset sample=sample_1,sample_2", "pilot-dask distances"),
        (f"{KEYS} --method pilot --subset cell_type=type_1", "only one state"),
        (f"{KEYS} --subset batch", "COLUMN=LEVEL"),
        (f"{KEYS} --exclude batch=batch_9", "no batch level"),
        (f"{KEYS} --min-cells 99999", "leaves no sample"),
        (f"{KEYS} --embedding X_umap", "no embedding 'X_umap'"),
        (f"{KEYS} --cost cosin", "'cosine'"),
        (f"{KEYS} --cost costs.csv", "no file"),
        (f"{KEYS} --method pilto", "'pilot'"),
        (f"{KEYS} --prior -1", "--prior"),
        (f"{KEYS} --prior nan", "--prior"),
        (f"{KEYS} --root nobody", "no sample 'nobody'"),
        (f"{KEYS} --memory lots", "'lots'"),
        (f"{KEYS} -k 5000", "1,000"),
    ],
)
def test_bad_options(simulated, refused, options, words):
    refused(simulated, options, words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-k 20000", "-k"),
        ("-k five", "whole number"),
        ("-k 900 --subset sample=sample_2 --exclude cell_type=type_1,type_2,type_3,type_4", "only"),
    ],
)
def test_bad_pam_options(simulated, refused, options, words):
    refused(simulated, options, words, "pam")


def test_bad_files(adata, refused, tmp_path):
    path = tmp_path / "atlas.h5ad"
    refused(path, KEYS, "no file")
    adata.obs["barcode"] = adata.obs_names
    adata.obsm["X_pca"][(adata.obs["cell_type"] == "type_2").to_numpy()] = 0
    adata.write_h5ad(path)
    refused(path, "--sample-key barcode --cell-type-key cell_type", "names cells")
    refused(path, "--sample-key sample --cell-type-key barcode", "limit is 1,000")
    refused(path, f"{KEYS} --method pilot", "--cost euclidean")
    adata.obsm["X_pca"][:] = np.nan
    adata.write_h5ad(path)
    refused(path, KEYS, "Every cell has a missing")
    adata.X = None
    del adata.obsm["X_pca"]
    adata.write_h5ad(path)
    refused(path, f"{KEYS} --method pilot", "--cost uniform")
    path.write_bytes(path.read_bytes()[:50_000])
    refused(path, KEYS, "truncated")


def test_names_that_the_terminal_cannot_show_are_escaped(tmp_path):
    (tmp_path / "cells.csv").write_text("sample,cell_type\n" + "Zoë,T\nP2,B\nP3,B\n" * 4, encoding="utf-8")
    command = [sys.executable, "-m", "pilot_dask_cli", "inspect", tmp_path / "cells.csv"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert done.returncode == 0 and "Zo\\xeb" in done.stdout
