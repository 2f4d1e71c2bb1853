"""Which files of a folder are inputs."""

import json

import pytest

from pilot_dask.io.sources.folders import inputs_at

CONVERTED = json.dumps({"pilot-dask": {"format_version": 1}})
RESULTS = json.dumps({"product": "pilot-dask", "files": ["tables/samples.csv", "samples.zarr"]})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.h5ad": "", "r/manifest.json": RESULTS, "r/samples.zarr/.zgroup": "", "r/cells.zarr/.zgroup": ""}, ["a"]),
        ({f"{name}_feature_bc_matrix.h5": "" for name in ("A_filtered", "A_raw", "B_raw")}, ["A", "B"]),
        ({"a.csv": "", "manifest.json": RESULTS, "tables/samples.csv": ""}, ["a"]),
        ({"a.h5ad": "", "b.h5ad": "", "all.zarr/.zattrs": CONVERTED}, ["a", "b"]),
        ({"a.zarr/.zattrs": CONVERTED, "b.zarr/.zattrs": CONVERTED, "sheet.csv": ""}, ["a", "b"]),
        ({"day1/a.FCS": "", "day2/b.fcs": "", "Compensation Controls_PE.fcs": "", "sheet.csv": ""}, ["a", "b"]),
        (
            dict.fromkeys(
                [
                    "P1/outs/filtered_feature_bc_matrix.h5",
                    "P1/outs/raw_feature_bc_matrix.h5",
                    "P1/outs/gex_molecule_info.h5",
                    "P1/outs/analysis/tf_analysis/filtered_tf_bc_matrix.h5",
                ],
                "",
            ),
            ["P1"],
        ),
        ({f"{name}_{file}.csv.gz": "" for name in "AB" for file in ("exprMat_file", "metadata_file")}, ["A", "B"]),
    ],
)
def test_only_the_samples_are_inputs(tmp_path, files, expected):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert [found.name for found in inputs_at(tmp_path, [], [])] == expected


def test_only_a_sections_counts_have_their_folder_listed(tmp_path, monkeypatch):
    for name in ("a.h5ad", "B_exprMat_file.csv", "B_metadata_file.csv"):
        (tmp_path / name).touch()
    (found,) = inputs_at(tmp_path / "B_exprMat_file.csv", [], [])
    assert found.section.cells == tmp_path / "B_metadata_file.csv"
    monkeypatch.setattr("pilot_dask.io.sources.folders.sections_in", None)
    assert [found.name for found in inputs_at(tmp_path / "a.h5ad", [], [])] == ["a"]
