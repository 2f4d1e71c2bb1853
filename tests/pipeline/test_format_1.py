"""What release 0.1.0 stored opens whole, and is carried on.

format_1_commands.tar.xz has a simulated atlas and that release's results of each command on it, without their reports.
Each folder is named after its command. `run` had --adjust age, and then `genes`, `survival` and `explain`; `run_k` had
-k 4; `run_removed` had --remove chip, and then `genes --adjust age`.
"""

import json
import os
import re
import shutil
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask.findings.methods import methods_paragraph
from pilot_dask.pipeline.amend import rebuild_report
from pilot_dask.pipeline.commands.abundance import abundance
from pilot_dask.pipeline.commands.explain import explain

FOLDERS = ["run", "run_k", "run_removed", "distances", "pam", "analyze", "combine", "abundance", "evaluate", "project"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    path = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(Path(__file__).with_name("format_1_commands.tar.xz"), path, filter="data")
    return path


@pytest.fixture
def old(unpacked, tmp_path, monkeypatch):
    """Copies a folder to the working directory, beside its atlas."""
    monkeypatch.chdir(tmp_path)
    for name in ("atlas.h5ad", "sets.gmt"):
        shutil.copy(unpacked / name, tmp_path)

    def copy(name):
        folder = Path(shutil.copytree(unpacked / name, name))
        (folder / "manifest.json").touch()
        return folder

    return copy


def edited_copies():
    return sorted(path.name for path in Path().rglob("*.edited*"))


@pytest.mark.parametrize("name", FOLDERS)
def test_every_table_opens_and_survives_a_new_report(old, name, monkeypatch):
    # The page is made, and only the image files are not.
    monkeypatch.setattr("pilot_dask.report.page.painting", lambda *_: nullcontext())
    monkeypatch.setattr("pilot_dask.pipeline.amend.start_painter", lambda threads: None)
    folder = old(name)
    before = {path.stem: path.read_bytes() for path in folder.glob("tables/*.csv")}
    results = pilot_dask.open_results(folder)
    assert set(results.tables) == set(before)
    assert results.manifest["findings"] == json.loads((folder / "manifest.json").read_text())["findings"]

    rebuilt = rebuild_report(folder)
    assert {table: (folder / f"tables/{table}.csv").read_bytes() for table in before} == before
    assert pilot_dask.open_results(folder).manifest == rebuilt.manifest
    assert bool(rebuilt.record.findings) == bool(results.record.findings)
    assert not re.search(r"\bnan\b", " ".join(rebuilt.record.findings))
    assert (folder / "report.html").exists() and edited_copies() == []


def test_the_studies_are_those_that_were_used(old):
    results = pilot_dask.open_results(old("run_removed"))
    assert results.study_of("abundance").adjusted_for == ("chip",)
    assert results.study_of("differential_expression").adjusted_for == ("age",)
    assert results.study.order == ("healthy", "mild", "severe")
    assert "sinkhorn" in methods_paragraph(results)[0]


@pytest.mark.parametrize("name", ["run", "run_k"])
def test_a_run_is_carried_on(old, name, no_report):
    folder = old(name)
    cohort = pilot_dask.open_results(folder)
    placed = pilot_dask.project(folder, "atlas.h5ad").samples.obs
    np.testing.assert_allclose(placed["pseudotime"], cohort.samples.obs["pseudotime"], atol=1e-6)
    pilot_dask.genes(folder, gene_sets="sets.gmt")
    pilot_dask.survival(folder, time_key="time", event_key="event")
    pilot_dask.subpopulations(folder)
    results = explain(folder, "sample_1", "sample_2", None)
    assert pilot_dask.transport_plan(folder, "sample_1", "sample_2")["cost"].sum() == pytest.approx(
        cohort.distances.loc["sample_1", "sample_2"]
    )
    assert {*cohort.tables, "differential_expression", "survival", "subpopulations"} <= set(results.tables)
    assert results.study_of("differential_expression").adjust == cohort.study.adjust
    assert abundance(str(folder), output="tested").study.adjust == cohort.study.adjust
    assert pilot_dask.combine([folder, old("distances")]).study.control == "healthy"
    assert edited_copies() == []


def test_the_same_run_again_replaces_them_and_keeps_what_was_edited(old, roles, no_report):
    folder = old("run")
    distances = pilot_dask.open_results(folder).distances
    sheet = folder / "tables/samples.csv"
    pd.read_csv(sheet).assign(mine=1).to_csv(sheet, index=False)
    pd.read_csv(folder / "tables/abundance.csv").assign(mine=1).to_csv(folder / "tables/abundance.csv", index=False)
    (folder / "report.html").write_text("mine")
    os.utime(folder / "report.html", (time.time() + 60,) * 2)

    again = pilot_dask.run("atlas.h5ad", method="pilot", adjust="age", bootstrap=0, output=folder, **roles)
    np.testing.assert_allclose(again.distances, distances, atol=1e-12)
    assert edited_copies() == ["abundance.edited.csv", "report.edited.html", "samples.edited.csv"]
    assert "mine" in pd.read_csv(folder / "tables/samples.edited.csv")
