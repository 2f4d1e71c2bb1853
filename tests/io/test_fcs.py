"""FCS files, against FlowIO's own events and a plain solve."""

import shutil

import anndata
import flowio
import numpy as np
import pandas as pd
import pytest

from pilot_dask import InputError, convert, open_atlas
from pilot_dask.io.sources.fcs.file import open_fcs
from pilot_dask.io.tables.ids import match_samples

FLOW = {"Time": "", "FSC-A": "", "SSC-A": "", "FITC-A": "CD3", "DAPI-A": "CD4", "PE-A": "CD8", "APC-A": "Live/Dead"}
FILES = [
    "fcs/accuri_3.1_int_spillover.fcs",
    "fcs/attune_3.1_float.fcs",
    "fcs/coulter_two_datasets.lmd",
    "fcs/cytof_3.0.fcs",
    "fcs/facscalibur_2.0_int_log.fcs",
    "fcs/fortessa_3.0_spill.fcs",
    "fcs/macsquant_3.1_duplicate_names.fcs",
    "fcs_sdy736_spill/Hs90208C20090205_00.583331.fcs",
]


@pytest.fixture
def write(tmp_path):
    """Write random events on these channels, and give them back by label."""

    def write_fcs(name, channels=FLOW, n=50, **keywords):
        events = np.random.default_rng(list(name.encode())).lognormal(5, 2, (n, len(channels))).astype(np.float32)
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        with (tmp_path / name).open("wb") as file:
            flowio.create_fcs(file, events.ravel().tolist(), list(channels), list(channels.values()), keywords)
        return pd.DataFrame(events.astype(float), columns=[label or name for name, label in channels.items()])

    return write_fcs


def by_flowio(path):
    flow = flowio.FlowData(path, ignore_offset_error=True, nextdata_offset=0)
    return pd.DataFrame(flow.as_array(), columns=flow.pnn_labels), flow.text.get("spillover", flow.text.get("spill"))


@pytest.mark.filterwarnings("ignore:FCS file")
@pytest.mark.parametrize("name", FILES)
def test_values_are_flowios_after_a_plain_solve(shared, whole, name):
    path = shared / "data/formats" / name
    expected, spill = by_flowio(path)
    np.testing.assert_allclose(open_fcs(path, compensation=False).events(slice(7, 900)), expected[7:900])
    if spill:
        size, *fields = spill.split(",")
        names, matrix = fields[: int(size)], np.array(fields[int(size) :], float).reshape(int(size), -1)
        expected[names] = np.linalg.solve(matrix.T, expected[names].T).T
    atlas = open_atlas(path, chunk_size=700)
    channels = atlas.source.features("X")["channel"]
    cofactor = 5 if "cytof" in name else 150
    np.testing.assert_allclose(whole(atlas, "X"), np.arcsinh(expected[channels] / cofactor), atol=1e-5)
    assert not channels.str.contains("Time|FS|SS|-W|HDR|Ir19|Pd1|bead|length", case=False).any()


def test_integers_of_three_bytes(shared):
    path = shared / "data/formats/fcs/cytek_3.0_24bit.fcs"
    content = path.read_bytes()
    scatter = [int.from_bytes(content[4096 + 24 * event + 3 :][:3], "big") for event in range(5)]
    events = open_fcs(path, True).events(slice(None))
    assert events[:5, 1].tolist() == scatter
    assert len(events) == 23_126 and (np.diff(events[:, 0]) >= 0).mean() > 0.99


def test_an_experiment_with_its_sheet_equals_the_published_atlas(shared, tmp_path):
    found = anndata.read_zarr(convert(shared / "data/formats/fcs_ball_cytof", tmp_path / "o.zarr"))
    expected = anndata.read_h5ad(shared / "data/atlases/good_ball_cytof.h5ad")
    assert list(found.obs["sample"].str.partition("_")[0]) == list(expected.obs["patient"])
    np.testing.assert_allclose(found[:, expected.var_names + " (v)"].X, expected.X, atol=1 / 512 + 1e-5)
    np.testing.assert_array_equal(found.obs[["Time", "Status"]], expected.obs[["rfs_days", "event"]])
    assert found.n_vars == 39 and found.obsm["other_channels"].shape[1] == 13


def test_panels_join_on_their_common_markers(shared):
    source = open_atlas(shared / "data/formats/fcs_sdy736_spill").source
    assert set(source.features("X").index) == {"CD3", "CD4", "CD28", "CD95", "CCR7"}
    assert any("different panels" in note and "'Ki67'" in note for note in source.notes)
    assert source.column("panel").value_counts().to_dict() == {"panel 1": 6000, "panel 2": 4000}
    ages = source.column("Subject Age").groupby(source.column("sample"), observed=True).first()
    assert ages["T_Hs60003C200900407A_00.581924"] == 55.62


def test_markers_meet_by_name_whatever_their_channel_and_tag(write, tmp_path, whole):
    first = write("a.fcs", {"Nd142Di": "142Nd_CD19", "Er170Di": "170Er_HLA-DR", "Ce140Di": "140Ce", "Ir191Di": "191Ir"})
    second = write("b.fcs", {"Nd142Di": "HLADR", "Y89Di": "CD45", "Er170Di": "CD19", "Pt195Di": "Cisplatin"}, n=30)
    expected = np.vstack([first.iloc[:, :2], second[["CD19", "HLADR"]]])
    np.testing.assert_allclose(whole(open_atlas(tmp_path), "X"), np.arcsinh(expected / 5), rtol=1e-6)


def test_a_channel_is_judged_by_its_label(write, tmp_path):
    write("a.fcs", FLOW | {"FITC-H": "CD3", "FITC-W": "", "BV421-A": "", "PE-Cy7-A": "PI3K", "FlowSOM": ""})
    source = open_atlas(tmp_path / "a.fcs").source
    assert list(source.features("X").index) == ["CD3", "CD4", "CD8", "PI3K"]
    assert source.columns == ["sample", "FlowSOM"]
    assert "scatter: 'FSC-A', 'SSC-A'" in source.notes[1] and "viability: 'Live/Dead'" in source.notes[1]


def test_what_was_exported_compensated_is_not_compensated_again(write, tmp_path, whole):
    events = write("a.fcs", {"Comp-FITC-A": "CD3", "Comp-PE-A": "CD4"}, spillover="2,FITC-A,PE-A,1,0.3,0.1,1")
    np.testing.assert_allclose(whole(open_atlas(tmp_path), "X"), np.arcsinh(events / 150), rtol=1e-6)


def test_the_cofactor_and_compensation_can_be_chosen(write, tmp_path, cli):
    events = write("in/a.fcs", spillover="2,FITC-A,PE-A,1,0.3,0.1,1")
    assert cli("convert", tmp_path / "in", "-o", tmp_path / "o.zarr", "--cofactor", 500, "--no-compensation")[0] == 0
    found = anndata.read_zarr(tmp_path / "o.zarr")
    np.testing.assert_allclose(found.X, np.arcsinh(events[["CD3", "CD4", "CD8"]] / 500), rtol=1e-6)
    # The converted store is no second copy of the cells.
    shutil.move(tmp_path / "o.zarr", tmp_path / "in")
    assert open_atlas(tmp_path / "in").source.n_cells == 50


@pytest.mark.parametrize(
    ("spill", "cause"), [("2,FITC-A,X-A,1,0,0,1", "'X-A'"), ("2,FITC-A,PE-A,1,1,1,1", "inverted"), ("2,a,1", "square")]
)
def test_a_bad_spillover_matrix_is_refused(write, tmp_path, spill, cause):
    write("a.fcs", spillover=spill)
    with pytest.raises(InputError, match=f"{cause}.*--no-compensation"):
        open_atlas(tmp_path)


@pytest.mark.parametrize("length", [0, 20, 100, -1, -300])
def test_a_truncated_file_is_refused_at_once(write, tmp_path, length):
    write("a.fcs")
    (tmp_path / "a.fcs").write_bytes((tmp_path / "a.fcs").read_bytes()[:length])
    with pytest.raises(InputError, match=r"a\.fcs is (truncated|no FCS file)"):
        open_atlas(tmp_path)


def test_files_without_a_common_marker_are_refused(write, tmp_path):
    write("a.fcs")
    write("b.fcs", {"FITC-A": "CD19", "PE-A": "CD20"})
    with pytest.raises(InputError, match=r"no marker in common.*'b': 'CD19', 'CD20'"):
        open_atlas(tmp_path)


def test_how_a_sheet_may_name_a_file():
    files = ["P1_basal", "P10_basal", "P2 stim", "P3_a", "P3_b", "P4.1", "P55"]
    offered = ["p2", "P10_basal.FCS", "P1", "P3", "C:\\data\\P4.1.fcs", "P5"]
    assert match_samples(files, offered).tolist() == [2, 1, 0, -1, -1, 4, -1]


def test_what_is_left_out_of_the_sheet_beside_the_files_is_told(write, tmp_path):
    write("a.fcs")
    write("b.fcs")
    (tmp_path / "sheet.csv").write_text("Cohort 2\nfile,age,site\na.fcs,30,x\nb.fcs,41,y\n")
    assert any("left out line 1 ('Cohort 2')" in note for note in open_atlas(tmp_path).source.notes)
