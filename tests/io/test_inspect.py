"""`inspect`, its guesses, and the line that it prints."""

import shlex

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask.io.guess import Guess
from pilot_dask.io.inspection import inspect_atlas
from pilot_dask.io.sources.stored import StoredSource

# The roles that the data's README gives: sample, cell type, condition, control and subject.
ROLES = {
    "kidney_igan_glomeruli": ("sampleID", "Cell_type", "status", None, None),
    "stephenson_covid_pca": ("sample_id", "cluster_id", "phenotype", "Healthy", None),
    "keren_tnbc_mibi": ("sample", "celltype", "patientGroup", None, None),
    "debiasi_covid_flow": ("sample_id", "meta20", "condition", "CTR", None),
    "damond_diabetes_imc": ("case", "cellType", "stage", "Non-diabetic", None),
    "onek1k_subset": ("indiv", "cell_type", None, None, None),
    "zhao_glioblastoma": ("sample_id", None, "condition", "ctrl", "patient_id"),
    "kang_8donors_bcells": ("sample_id", "cell", "stim", "ctrl", "ind"),
    "kang_3donors": ("sample_id", "cell", "stim", "ctrl", "ind"),
}
KEYS = ("sample_key", "cell_type_key", "condition_key", "control", "subject_key")
EIGHT, FOUR, TWO = (np.arange(240) * n // 240 for n in (8, 4, 2))
MIXED = np.random.default_rng(0).integers(0, 5, 240)


def atlas_of(columns, obsm=("X_pca",)):
    obs = pd.DataFrame(columns).rename(index=str)
    return anndata.AnnData(obs=obs, obsm={key: np.random.default_rng(0).normal(size=(240, 3)) for key in obsm})


def named(codes, *levels):
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))


def run_printed_line(cli, text):
    status, _, error = cli(*shlex.split(text.splitlines()[-1])[1:], "--quiet", "--permutations", 19)
    assert status == 0, error


@pytest.mark.parametrize("name", ROLES)
def test_roles_are_guessed_without_reading_a_matrix(shared, monkeypatch, name):
    for reader in ("blocks", "peek", "stream"):
        monkeypatch.setattr(StoredSource, reader, None)
    options = inspect_atlas(shared / f"data/atlases/{name}.h5ad").options
    assert tuple(map(options.get, KEYS)) == ROLES[name]


@pytest.mark.parametrize(
    "name",
    [
        "atlases/kang_8donors_bcells.h5ad",
        "atlases/damond_diabetes_imc.h5ad",
        "composition/adams_counts.csv",
        "formats/qupath/B38_Ascites_GP.csv",
        "formats/rds/seurat_v5_assay5_split.rds",
    ],
)
def test_the_printed_line_leads_to_a_report(shared, cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run_printed_line(cli, cli("inspect", shared / "data" / name)[1])
    assert (tmp_path / "results/report.html").exists()


def test_the_line_is_quoted_for_a_shell(save, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"Patient ID": EIGHT, "Cell type": MIXED, "disease": named(MIXED % 2, "<ill>", "no $x; it's")}
    path = save(atlas_of(columns), "my atlas.h5ad")
    status, _, error = cli("run", path, "-o", "results")
    assert status == 2 and "Likely: 'Patient ID' (8 values)" in error
    assert error.splitlines()[-1] == cli("inspect", path)[1].splitlines()[-1]
    run_printed_line(cli, error)
    assert pilot_dask.open_results("results").samples.n_obs == 16


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {
                "assay": named(TWO, "v2", "v3"),
                "cell_type_ontology_term_id": MIXED,
                "cell_type": MIXED,
                "development_stage": FOUR,
                "disease": named(TWO, "lupus", "normal"),
                "donor_id": EIGHT,
            },
            ("donor_id", "cell_type", "disease", "normal", None),
        ),
        (
            {"nCount_RNA": np.arange(240), "orig.ident": EIGHT, "seurat_clusters": MIXED, "Sex": TWO},
            ("orig.ident", "seurat_clusters", None, None, None),
        ),
        (
            {"sample_type": FOUR, "SampleName": EIGHT, "mouse": FOUR, "arm": named(EIGHT % 2, "KO", "WT")},
            ("SampleName", None, "arm", "WT", "mouse"),
        ),
        ({"sample": MIXED, "patient": EIGHT}, ("patient", None, None, None, None)),
        ({"Phase": MIXED, "Probe": EIGHT, "Alter": EIGHT // 2 + 0.5}, ("Probe", None, None, None, None)),
    ],
)
def test_other_conventions(columns, expected):
    assert tuple(map(inspect_atlas(atlas_of(columns)).options.get, KEYS)) == expected


def test_an_embedding_is_named_where_run_would_find_none():
    columns = {"sample": EIGHT, "cell_type": MIXED}
    assert inspect_atlas(atlas_of(columns, ["X_umap", "X_lsi"])).options["embedding"] == "X_lsi"
    assert "embedding" not in inspect_atlas(atlas_of(columns, ["X_umap", "spatial"])).options
    axes = {"PC_1": np.arange(240) / 7, "PC_2": MIXED / 7}
    assert inspect_atlas(atlas_of(columns | axes, [])).options["embedding"] == "PC_1,PC_2"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("atlases/damond_diabetes_imc.h5ad", ("x,y", "imageID")),
        ("atlases/johnson_lung_vectra.h5ad", ("x,y", "image")),
        ("atlases/keren_tnbc_mibi.h5ad", ("x,y", None)),
        ("atlases/kang_3donors.h5ad", (None, None)),
        ("formats/qupath/B38_Ascites_GP.csv", ("spatial", None)),
    ],
)
def test_positions_and_images_are_found(shared, name, expected):
    guess = Guess(pilot_dask.open_atlas(shared / "data" / name))
    assert (guess.spatial, guess.image_key) == expected


@pytest.mark.parametrize(("shift", "image_key"), [(0, "fov"), (1, None)])
def test_fields_in_one_frame_are_one_image(shift, image_key):
    x, y = np.random.default_rng(0).random((2, 240))
    columns = {"sample": FOUR, "fov": EIGHT % 2, "x": x + shift * (EIGHT % 2), "y": y}
    assert Guess(pilot_dask.open_atlas(atlas_of(columns))).image_key == image_key


def test_an_event_is_for_survival_and_no_condition(shared):
    found = inspect_atlas(shared / "data/formats/fcs_ball_cytof", cofactor=2, features="CD19,CD3*")
    assert found.command.endswith("--cofactor 2.0 --sample-key sample --features 'CD19,CD3*' -o results")
    assert found.notes[-1].endswith("survival results --time-key Time --event-key Status")


def test_what_is_shown(rich):
    found = inspect_atlas(rich)
    assert list(found.columns.query("per_sample").index) == ["grade", "age"]
    for text in ("60 cells", "layers/counts", "X_pca", "2 levels: high (3), low (3)", "missing in 1", "as counts"):
        assert text in str(found)


def test_no_line_is_made_up():
    found = inspect_atlas(atlas_of({"score": np.arange(240) / 7}))
    assert found.command is None and "--sample-key" in str(found)
