"""Nothing of the user's is lost, results open whole whenever a command is killed, and they never change."""

import os
import shutil
from contextlib import suppress
from copy import deepcopy
from itertools import count
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from filelock import FileLock

import pilot_dask
from pilot_dask import InputError
from pilot_dask.io import export, lending
from pilot_dask.io.folder import finished_record, lock_folder
from pilot_dask.io.record import Record
from pilot_dask.io.results import Results


class Killed(BaseException):
    pass


@pytest.fixture
def folder(finished, tmp_path, no_report):
    return shutil.copytree(finished.path, tmp_path / "results")


def edited_copies(folder):
    return sorted(path.name for path in folder.rglob("*.edited*"))


def publish(path, **files):
    with lock_folder(path) as folder, folder.draft() as draft:
        for name, text in files.items():
            file = draft / ("samples.zarr/X" if name == "store" else f"tables/{name}.csv")
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
        folder.publish(draft, Record("run", title=files["store"]))


def kill_at(step, patch):
    """From this rename or removal on, none happens, as if the process were gone."""
    steps = count()

    def mortal(function):
        def call(*arguments, **keywords):
            if next(steps) >= step:
                raise Killed
            return function(*arguments, **keywords)

        return call

    for name in ("replace", "unlink", "rmdir"):
        patch.setattr(os, name, mortal(getattr(os, name)))


@pytest.mark.parametrize("edit_comes", ["before", "after"])
def test_a_command_killed_at_any_step_leaves_the_old_results_or_the_new(tmp_path, monkeypatch, edit_comes):
    versions = {"old": {"a", "dropped", "mine"}, "new": {"a", "added", "mine"}}
    outcomes = []
    for step in count():
        path = tmp_path / str(step)
        publish(path, store="old", **dict.fromkeys(versions["old"], "old"))
        if edit_comes == "before":
            (path / "tables/mine.csv").write_text("precious")
        is_done = False
        with monkeypatch.context() as patch, suppress(Killed):
            kill_at(step, patch)
            publish(path, store="new", **dict.fromkeys(versions["new"], "new"))
            is_done = True
        if edit_comes == "after":
            (path / "tables/mine.csv").write_text("precious")

        version = finished_record(path).title
        outcomes.append(version)
        ours = {file.stem: file.read_text() for file in path.glob("tables/*") if "mine" not in file.name}
        assert ours == dict.fromkeys(versions[version] - {"mine"}, version)
        assert (path / "samples.zarr/X").read_text() == version
        publish(path, store="last", mine="last")
        assert sorted(file.read_text() for file in path.glob("tables/*")) == ["last", "precious"]
        if is_done:
            break
    assert outcomes == sorted(outcomes, reverse=True) and outcomes.count("old") and outcomes.count("new") > 10


def test_survival_killed_while_publishing_is_finished_by_whoever_comes_next(folder, monkeypatch):
    def move_in(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("pilot_dask.io.folder.Folder._move_in", move_in)
        pilot_dask.survival(folder, time_key="time", event_key="event")
    assert "survival" in pilot_dask.open_results(folder).tables
    assert edited_copies(folder) == []


def test_the_samples_table_stays_when_it_has_become_the_sheet(folder, cli):
    path = folder / "tables/samples.csv"
    table = pd.read_csv(path)
    table.assign(days=table["time"], died=table["event"]).to_csv(path, index=False)
    mine = path.read_bytes()
    for _ in range(2):
        assert cli("survival", folder, "--samples", path, "--time-key", "days", "--event-key", "died")[0] == 0
    assert path.read_bytes() == mine and edited_copies(folder) == []


def test_edited_files_are_kept_and_edited_values_are_owned_up_to(folder, cli, finished):
    path = folder / "tables/abundance.csv"
    original = path.read_text()
    commented = "".join(f"{line},mine\n" for line in original.splitlines())
    path.write_text(commented)
    (folder / "samples.zarr/notes.txt").write_text("mine")
    assert cli("report", folder)[0] == 0
    assert (folder / "tables/abundance.edited.csv").read_text() == commented and path.read_text() == original
    assert (folder / "samples.edited.zarr/notes.txt").read_text() == "mine"
    assert pilot_dask.open_results(folder).notes == finished.notes

    path.write_text("".join(original.splitlines(keepends=True)[:-1]))
    assert cli("report", folder)[0] == 0
    assert "abundance.edited-2.csv" in edited_copies(folder)
    assert "tables/abundance.csv was edited" in pilot_dask.open_results(folder).notes[-1]
    path.write_text("a;b\n")
    with pytest.raises(InputError, match=r"abundance\.csv was changed"):
        pilot_dask.open_results(folder)


def test_column_names_survive_any_file_system(tmp_path):
    names = ["Age", "age", "AGE", "%61ge", "a/b", "x:y?", '<"z">|*', "end.", "end ", "CON", "nul.txt", "_index"]
    names += ["zarr.json", "caf\N{LATIN SMALL LETTER E WITH ACUTE}", "cafe\N{COMBINING ACUTE ACCENT}"]
    names += ["q" * 200, "Q" * 200]
    obs = pd.DataFrame([range(len(names))], ["s"], names)
    export.write_anndata(AnnData(obs=obs), tmp_path / "a.zarr")
    assert export.read_anndata(tmp_path / "a.zarr").obs.to_dict("list") == obs.to_dict("list")
    stored = [path.name for path in (tmp_path / "a.zarr/obs").iterdir()]
    assert len({name.casefold() for name in stored}) == len(stored)
    for name in stored:
        assert not set(name) & set('<>:"\\|?*') and name[-1] not in ". "
        assert PureWindowsPath(name).stem.upper() not in ("CON", "NUL")


def test_the_lock_is_not_deleted_while_it_is_held(tmp_path, monkeypatch):
    locks = []
    unlink = Path.unlink

    def watched_unlink(path, **keywords):
        assert not (path.name == "lock" and locks[0].is_locked)
        unlink(path, **keywords)

    def watched_lock(*arguments, **keywords):
        locks.append(FileLock(*arguments, **keywords))
        return locks[-1]

    monkeypatch.setattr("pilot_dask.io.folder.FileLock", watched_lock)
    monkeypatch.setattr(Path, "unlink", watched_unlink)
    with pytest.raises(InputError, match="bad input"), lock_folder(tmp_path / "new/results") as folder:
        folder.write_record(Record("run"))
        raise InputError("bad input")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("closed", [".", "tables"])
def test_explain_shows_its_plan_where_it_cannot_write(folder, cli, monkeypatch, closed):
    # The superuser may write anywhere, so the answer is given here.
    monkeypatch.setattr(os, "access", lambda path, mode, **_: Path(path) != folder / closed)
    before = (folder / "manifest.json").read_bytes()
    status, printed, _ = cli("explain", folder, "sample_1", "sample_2")
    assert status == 0 and "sample_1" in printed and (folder / "manifest.json").read_bytes() == before
    status, _, message = cli("report", folder)
    assert status == 2 and "read-only" in message


def test_results_never_change(finished):
    samples, abundance = finished.samples, finished.tables["abundance"]
    for change in (
        lambda: finished.manifest["findings"].append("x"),
        lambda: finished.parameters.update(seed=1),
        lambda: finished.record.parameters.clear(),
        lambda: finished.tables.pop("abundance"),
        lambda: setattr(finished, "samples", None),
    ):
        with pytest.raises((TypeError, AttributeError)):
            change()
    changed = finished.tables["abundance"]
    changed.loc[0, "p"] = 2
    finished.samples.obs["mine"] = 1
    finished.samples.obsp["distances"][:] = -1
    finished.model["keep"][:] = 0
    assert finished.tables["abundance"]["p"].max() <= 1 and finished.tables["abundance"].equals(abundance)
    assert list(finished.samples.obs) == list(samples.obs)
    assert finished.distances.min(axis=None) == 0 and finished.model["keep"].any()
    deepcopy(finished.manifest)["findings"].append("a copy is the user's own")


def test_large_arrays_are_shared_and_read_only(monkeypatch):
    monkeypatch.setattr(lending, "MOST_BYTES_COPIED", 0)
    values = np.zeros(3)
    lent = Results(Record("run"), model={"a": values}).model["a"]
    assert np.shares_memory(lent, values) and not lent.flags.writeable
