import json
import shutil
from pathlib import Path

import anndata
import pytest
import zarr

import pilot_dask
from pilot_dask import InputError
from pilot_dask.pipeline.stages import trajectory


def recomputed(results):
    return {name for name, stage in results.manifest["stages"].items() if stage["status"] == "done"} - {"report"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(finished, tmp_path, no_report):
    return shutil.copytree(finished.path, tmp_path / "results")


def test_only_what_depends_on_a_change_is_recomputed(simulated, roles, folder):
    def run(**changes):
        return pilot_dask.run(simulated, output=folder, **roles | changes)

    assert recomputed(run(chunk_size=500)) == set()
    assert recomputed(run(permutations=99)) == {"associations", "views"}
    reversed_order = run(condition_order="severe,mild,healthy")
    assert {"trajectory", "associations", "bootstrap"} <= recomputed(reversed_order)
    assert not {"measures", "distances"} & recomputed(reversed_order)
    obs = reversed_order.samples.obs
    assert obs.loc[obs["pseudotime"].idxmin(), "condition"] == "severe"
    assert {"measures", "distances", "subgroups"} <= recomputed(run(exclude="sample=sample_1"))
    assert pilot_dask.open_results(folder).parameters["exclude"] == ["sample=sample_1"]


def test_an_edited_atlas_or_sheet_is_noticed(adata, roles, tmp_path, no_report):
    def run():
        return pilot_dask.run(
            tmp_path / "a.h5ad", samples=tmp_path / "s.csv", output=tmp_path / "out", bootstrap=0, **roles
        )

    sheet = adata.uns["true_samples"][["gradient"]]
    sheet.to_csv(tmp_path / "s.csv")
    adata.write_h5ad(tmp_path / "a.h5ad")
    before = run()
    (-sheet).to_csv(tmp_path / "s.csv")
    assert recomputed(run()) == {"associations"}
    assert (pilot_dask.open_results(tmp_path / "out").samples.obs["gradient"] < 0).all()
    adata.obsm["X_pca"][:, 0] += 5
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert not run().distances.equals(before.distances)


def test_running_again_records_an_atlas_whose_edit_changes_no_result(adata, roles, tmp_path, no_report):
    path = tmp_path / "a.zarr"
    adata.write_zarr(path)
    pilot_dask.run(path, output=tmp_path / "out", bootstrap=0, **roles)
    anndata.io.write_elem(zarr.open_group(path, use_consolidated=False), "uns/remark", "seen")
    assert recomputed(pilot_dask.run(path, output=tmp_path / "out", bootstrap=0, **roles)) == set()
    found = pilot_dask.survival(tmp_path / "out", time_key="time", event_key="event", gene=adata.var_names[0])
    assert f"gene {adata.var_names[0]}" in set(found.tables["survival"]["predictor"])


def test_a_stopped_run_continues(simulated, roles, tmp_path, monkeypatch, finished, no_report):
    with monkeypatch.context() as patch:
        patch.setattr(trajectory, "fit_trajectory", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pilot_dask.run(simulated, output=tmp_path, **roles)
    with pytest.raises(InputError, match="unfinished"):
        pilot_dask.open_results(tmp_path)
    resumed = pilot_dask.run(simulated, output=tmp_path, **roles)
    assert "trajectory" in recomputed(resumed) and "distances" not in recomputed(resumed)
    assert resumed.tables["samples"].equals(finished.tables["samples"])


def test_run_follows_distances_and_restores_what_was_deleted(simulated, cli, flags, tmp_path):
    assert cli("distances", simulated, *flags, "-o", tmp_path)[0] == 0
    assert "pseudotime" not in pilot_dask.open_results(tmp_path).samples.obs
    assert cli("run", simulated, *flags, "-o", tmp_path)[0] == 0
    assert "distances" not in recomputed(pilot_dask.open_results(tmp_path))
    page = (tmp_path / "report.html").read_text()
    (tmp_path / "report.html").unlink()
    assert cli("report", tmp_path)[0] == 0 and (tmp_path / "report.html").read_text() == page
    shutil.rmtree(tmp_path / "samples.zarr")
    assert (
        cli("run", simulated, *flags, "-o", tmp_path)[0] == 0 and pilot_dask.open_results(tmp_path).samples.n_obs == 36
    )


def test_another_analysis_needs_overwrite_and_other_files_stay(simulated, adata, roles, folder):
    for name in ("notes.txt", "tables/mine.csv"):
        (folder / name).write_text("mine")
    before = contents(folder)
    for atlas, options in ((adata[:9_000], {}), (simulated, {"method": "clr"})):
        with pytest.raises(InputError, match="--overwrite"):
            pilot_dask.run(atlas, output=folder, **roles, **options)
    assert contents(folder) == before
    pilot_dask.cluster_atlas(adata[:500], 3, output=folder, overwrite=True)
    assert not (folder / "samples.zarr").exists() and not (folder / "tables/associations.csv").exists()
    assert (folder / "notes.txt").read_text() == (folder / "tables/mine.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["report.html", "manifest.json", "tables/samples.csv", "figures/distances.png"])
def test_files_that_are_not_ours_are_never_replaced(simulated, roles, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="did not write"):
        pilot_dask.run(simulated, output=tmp_path, overwrite=True, **roles)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize(("change", "message"), [({"format_version": 99}, "Upgrade"), ({"files": ["../x"]}, "outside")])
def test_a_manifest_that_cannot_be_trusted_is_refused(folder, change, message):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        pilot_dask.open_results(folder)


def test_stored_results_of_format_1_still_open_and_take_new_samples(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    cohort = pilot_dask.open_results(tmp_path / "results")
    assert cohort.samples.shape == (9, 3) and cohort.cells.n_obs == 270 and len(cohort.tables["abundance"]) == 9
    placed = pilot_dask.project(cohort, tmp_path / "atlas.zarr").samples.obs
    assert placed["pseudotime"].tolist() == pytest.approx(cohort.samples.obs["pseudotime"].tolist(), abs=1e-6)
    model = pilot_dask.load_gmvae(tmp_path / "model.npz")
    cells = pilot_dask.open_atlas(tmp_path / "atlas.zarr").blocks("obsm/X_pca")
    assert model.predict(cells).tolist() == model.labels.tolist()


def test_other_code_computes_the_stages_again_in_the_same_folder(adata, roles, tmp_path, monkeypatch, no_report):
    def statuses():
        results = pilot_dask.analyze(distances, output=tmp_path)
        return {stage["status"] for name, stage in results.manifest["stages"].items() if name != "report"}

    distances = pilot_dask.sample_distances(adata, **roles)
    assert (statuses(), statuses()) == ({"done"}, {"reused"})
    monkeypatch.setattr("pilot_dask.pipeline.workspace.code_digest", lambda: "an upgrade")
    assert statuses() == {"done"}
