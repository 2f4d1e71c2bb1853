"""Tables with a row for each cell."""

from decimal import Decimal

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError, convert, open_atlas
from pilot_dask.io.tables import rows

MEASURED = ["Nucleus: Area µm^2", "MHC class I", "CD3", "ID2"]
WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.tsv.gz": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "german.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "titled.txt": lambda table, path: path.write_text(f"Export 3\n\n{table.to_csv(index=False)},,\n", "utf-8"),
    "twice.csv": lambda table, path: path.write_text(
        "".join(table[at : at + 60].to_csv(index=False) for at in (0, 60))
    ),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
}


@pytest.fixture
def cells():
    rng, n = np.random.default_rng(0), 120
    columns = {
        "Object ID": [f"{at:04}" for at in range(n)],
        "Image": np.repeat(["007", "7", "NA", "d", "e", "f"], 20),
        "eGFR": np.repeat([30.5, 61, 88, 12, 45, 70], 20),
        "Classification": rng.choice(["Tumor", "Stroma, dense", "Immune"], n),
        "cluster": rng.integers(1, 5, n),
        "Centroid X µm": rng.random(n).round(4),
    }
    measured = {name: rng.normal(size=n).round(4) for name in MEASURED} | {"ID2": rng.poisson(3, n)}
    return pd.DataFrame(columns | measured)


@pytest.mark.parametrize("name", WRITERS)
def test_labels_go_to_obs_and_measurements_to_x(cells, tmp_path, monkeypatch, name):
    monkeypatch.setattr(rows, "HEAD_BYTES", 1000)
    cells.loc[100, "CD3"] = np.nan
    WRITERS[name](cells, tmp_path / name)
    found = anndata.read_zarr(convert(tmp_path / name, tmp_path / "o.zarr"))
    assert list(found.var_names) == MEASURED
    np.testing.assert_array_equal(found.X, cells[MEASURED])
    assert list(found.obs_names) == list(cells["Object ID"])
    expected = cells.drop(columns=["Object ID", *MEASURED])
    assert found.obs.astype(str).to_dict("list") == expected.astype(str).to_dict("list")


def test_a_table_runs_like_the_same_anndata(cells, tmp_path):
    cells = cells.rename(columns={"cluster": "k4"})
    cells.to_csv(tmp_path / "a.csv", index=False)
    adata = anndata.AnnData(cells[MEASURED].to_numpy(), cells[["Image", "k4"]].rename(index=str))
    keys = {"sample_key": "Image", "cell_type_key": "k4"}
    for table in (tmp_path / "a.csv", cells):
        pd.testing.assert_frame_equal(
            pilot_dask.sample_distances(table, **keys), pilot_dask.sample_distances(adata, **keys)
        )


def test_columns_can_be_placed(cells, tmp_path, cli):
    cells.to_csv(tmp_path / "a.csv", index=False)
    command = "convert", tmp_path / "a.csv", "-o", tmp_path / "o.zarr", "--overwrite"
    for options, features in (
        (["--obs-columns", "Nucleus*,ID2"], ["MHC class I", "CD3"]),
        (["--feature-columns", "C*3,cluster"], ["cluster", "CD3"]),
    ):
        assert cli(*command, *options)[0] == 0
        found = anndata.read_zarr(tmp_path / "o.zarr")
        assert (list(found.var_names), found.obs.shape[1]) == (features, 7)
    status, _, error = cli(*command, "--obs-columns", "CD33")
    assert status == 2 and "Did you mean 'CD3'" in error


def test_one_table_for_each_image(cells, tmp_path):
    (tmp_path / "in").mkdir()
    cells = cells[["cluster", *MEASURED]].assign(ID2=cells["ID2"] * (cells.index >= 50))
    cells[:50].to_csv(tmp_path / "in/01.csv", index=False)
    cells[50:].drop(columns="CD3").iloc[:, ::-1].to_csv(tmp_path / "in/02.csv", index=False)
    (tmp_path / "in/sheet.csv").write_text("sample,group\n02,b\n01,a\n")
    found = anndata.read_zarr(convert(tmp_path / "in", tmp_path / "o.zarr", samples=tmp_path / "in/sheet.csv"))
    np.testing.assert_array_equal(found.X, cells[MEASURED].assign(CD3=cells["CD3"][:50]))
    assert found.obs.value_counts(["sample", "group"]).loc[lambda n: n > 0].to_dict() == {
        ("01", "a"): 50,
        ("02", "b"): 70,
    }


def test_row_names_as_r_writes_them(cells, tmp_path):
    cells.set_index("Object ID").to_csv(tmp_path / "a.tsv", sep="\t", index_label=False)
    source = open_atlas(tmp_path / "a.tsv").source
    assert (list(source.cell_names()), list(source.features("X").index)) == (list(cells["Object ID"]), MEASURED)


@pytest.mark.parametrize("row", [0, 119])
def test_a_word_among_measurements_is_named(cells, tmp_path, monkeypatch, row):
    monkeypatch.setattr(rows, "HEAD_BYTES", 1000)
    cells.assign(CD3=cells["CD3"].astype(object).mask(cells.index == row, "high")).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="column 'CD3': 'high' is not a number"):
        convert(tmp_path / "a.csv", tmp_path / "o.zarr")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet", "a.xlsx"])
def test_a_truncated_table_is_refused(cells, tmp_path, name):
    WRITERS[name](cells, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(InputError, match="Cannot read"):
        open_atlas(tmp_path / name)


def features_of(table):
    return list(open_atlas(table).source.features("X").index)


@pytest.mark.parametrize("prefix", ["", "Cells_"])
def test_cellprofiler_positions_and_numbers_are_no_features(prefix):
    measured = [
        "Intensity_MaxIntensity_CD3",
        "AreaShape_Area",
        "Children_Speckles_Count",
        "Neighbors_PercentTouching_5",
    ]
    others = [
        *(
            "Location_Center_X",
            "Location_Center_Y",
            "Location_MaxIntensity_X_DNA",
            "Location_CenterMassIntensity_Y_DNA",
        ),
        *("AreaShape_Center_X", "AreaShape_BoundingBoxMinimum_X", "AreaShape_Orientation", "Metadata_Site"),
        *("Number_Object_Number", "Parent_Nuclei", "Neighbors_FirstClosestObjectNumber_5"),
    ]
    names = [prefix + name for name in measured + others]
    table = pd.DataFrame(np.random.default_rng(0).integers(1, 900, (30, len(names))), columns=names)
    assert features_of(table) == names[:4]
    np.testing.assert_array_equal(open_atlas(table).source.peek("obsm/spatial"), table[names[4:6]].to_numpy().ravel())


@pytest.mark.parametrize("levels", [[None, None], ["tile", "nr"]])
def test_index_levels_are_no_features(cells, tmp_path, levels):
    table = cells[MEASURED].set_axis(pd.MultiIndex.from_product([range(6), range(20)], names=levels))
    table.to_parquet(tmp_path / "a.parquet")
    table.rename_axis([None, None]).to_csv(tmp_path / "a.csv")
    for given in (table, tmp_path / "a.parquet", tmp_path / "a.csv"):
        assert features_of(given) == MEASURED


def test_parquet_decimals_are_numbers(cells, tmp_path, whole):
    exact = cells.assign(**{name: cells[name].map(lambda value: Decimal(str(value))) for name in ("CD3", "eGFR")})
    exact.to_parquet(tmp_path / "a.parquet")
    atlas = open_atlas(tmp_path / "a.parquet")
    np.testing.assert_allclose(whole(atlas, "X"), cells[MEASURED])
    np.testing.assert_allclose(atlas.source.column("eGFR"), cells["eGFR"])


def test_a_total_is_reported_and_a_level_of_that_name_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("Export 3\nsort,a,b\nnaive,1.5,2\nnaive,2.5,3\nTotal,4,5\n")
    source = open_atlas(tmp_path / "a.csv").source
    assert source.n_cells == 2
    assert "'Export 3'" in source.notes[0] and "totals" in source.notes[1]
    (tmp_path / "a.csv").write_text("sort,a,b\ntotal,1.5,2\nnaive,2.5,3\ntotal,4,5\n")
    assert open_atlas(tmp_path / "a.csv").source.n_cells == 3


@pytest.mark.parametrize(
    ("name", "axes", "n_features"),
    [
        ("qupath/B38_Ascites_GP.csv", ["Centroid X µm", "Centroid Y µm"], 10),
        ("inform/FIHC4_merge_cell_seg_data.txt", ["Cell X Position", "Cell Y Position"], 24),
    ],
)
def test_exports_of_imaging_software(shared, tmp_path, name, axes, n_features):
    path = shared / "data/formats" / name
    table = pd.read_csv(path, sep="," if name.endswith(".csv") else "\t")
    found = anndata.read_zarr(convert(path, tmp_path / "o.zarr"))
    np.testing.assert_allclose(found.obsm["spatial"], table[axes])
    assert found.n_vars == n_features
    np.testing.assert_allclose(found.X, table[found.var_names])


def test_cells_that_qupath_left_unclassified_are_kept(shared):
    source = open_atlas(shared / "data/formats/qupath").source
    assert source.column("Class").value_counts()["Unclassified"] == 306


def test_a_blank_column_of_samples_is_no_crash(cells):
    assert features_of(cells.assign(Image=None)) == ["eGFR", *MEASURED]


def test_cells_are_told_from_counts_by_their_samples(cells):
    counts = pd.crosstab(cells["Image"], cells["cluster"]).reset_index()
    assert rows.lists_cells(cells, "Image") and not rows.lists_cells(counts, "Image")
