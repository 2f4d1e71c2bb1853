"""`convert` against anndata's and scanpy's own readers."""

import gzip
import shutil
import tracemalloc
from collections.abc import Mapping

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io, sparse

from pilot_dask import InputError, convert, open_atlas
from pilot_dask.engine import Engine, blocks, dense
from pilot_dask.io import streaming, writer
from pilot_dask.io.sources import elements

pytestmark = pytest.mark.filterwarnings("ignore")
PARTS = ("X", "obs", "var", "layers", "obsm", "obsp", "varm", "varp", "uns")


def assert_same(found, expected):
    if isinstance(expected, anndata.AnnData):
        for part in PARTS:
            assert_same(getattr(found, part), getattr(expected, part))
        assert (found.raw is None) == (expected.raw is None)
        for part in ("X", "var", "varm") if expected.raw is not None else ():
            assert_same(getattr(found.raw, part), getattr(expected.raw, part))
    elif isinstance(expected, pd.DataFrame):
        assert (list(found), found.index.name) == (list(expected), expected.index.name)
        assert list(found.index) == list(expected.index)
        for name, column in expected.items():
            assert list(map(str, found[name])) == list(map(str, column))
            assert found[name].dtype.name == column.dtype.name or column.dtype.name in ("object", "str")
            if column.dtype == "category":
                assert list(found[name].cat.categories) == list(column.cat.categories)
                assert found[name].cat.ordered == column.cat.ordered
    elif isinstance(expected, Mapping):
        assert set(found) == set(expected)
        for key in expected:
            assert_same(found[key], expected[key])
    elif sparse.issparse(expected):
        assert (found.dtype, found.shape, (found != expected).nnz) == (expected.dtype, expected.shape, 0)
    elif np.asarray(expected).dtype.kind in "biuf":
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        np.testing.assert_equal(np.asarray(found).tolist(), np.asarray(expected).tolist())


@pytest.fixture
def converted(tmp_path):
    return lambda source, **options: anndata.read_zarr(convert(source, tmp_path / "o.zarr", overwrite=True, **options))


@pytest.fixture
def small_blocks(monkeypatch):
    def shrink(size):
        monkeypatch.setattr(blocks, "VALUES_PER_BLOCK", size)
        monkeypatch.setattr(elements, "VALUES_PER_BLOCK", size)
        monkeypatch.setattr(writer, "VALUES_PER_CHUNK", size)

    return shrink


@pytest.mark.parametrize("name", ["memory", "a.h5ad", "a.zarr"])
def test_nothing_is_lost(rich, save, converted, small_blocks, name):
    small_blocks(100)
    assert_same(converted(rich if name == "memory" else save(rich.copy(), name)), rich)


def test_on_worker_processes(rich, save, converted, two_workers):
    assert_same(converted(save(rich.copy(), "a.h5ad"), client=two_workers), rich)


@pytest.mark.parametrize(
    "name",
    [
        *(f"anndata_v{version}.h5ad" for version in ("0.5.0", "0.7.0", "0.7.8", "0.11.4")),
        *(f"anndata_v{version}.zarr.zip" for version in ("0.7.0", "0.7.8", "0.11.4", "0.12_zarr3")),
        "cellxgene_example_valid.h5ad",
    ],
)
def test_files_of_every_anndata_version(shared, converted, cli, name):
    path = shared / "data/formats" / name
    is_zip = name.endswith(".zip")
    expected = anndata.read_zarr(zarr.storage.ZipStore(path)) if is_zip else anndata.read_h5ad(path)
    assert_same(converted(path), expected)
    assert cli("inspect", path)[0] == 0


@pytest.mark.parametrize("name", ["10x_v1.2_mtx", "10x_v3_mtx", "10x_v1.2.h5", "10x_v3.h5"])
def test_10x_as_scanpy_reads_it(shared, converted, whole, name):
    import scanpy

    path = shared / "data/formats" / name
    expected = scanpy.read_10x_mtx(path) if path.is_dir() else scanpy.read_10x_h5(path)
    expected.var_names_make_unique()
    found = converted(path)
    assert (list(found.obs_names), list(found.var_names)) == (list(expected.obs_names), list(expected.var_names))
    assert list(found.var["gene_ids"]) == list(expected.var["gene_ids"])
    assert set(found.obs["sample"]) == {name.removesuffix(".h5")}
    np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())
    np.testing.assert_array_equal(whole(open_atlas(path, chunk_size=5), "X"), expected.X.toarray())


def test_10x_with_two_genomes(shared, converted):
    import scanpy

    path = shared / "data/formats/10x_v1.2_multiple_genomes.h5"
    both = converted(path)
    for genome in ("hg19_chr21", "another_genome"):
        expected = scanpy.read_10x_h5(path, genome=genome).X.toarray()
        np.testing.assert_array_equal(converted(path, modality=genome).X.toarray(), expected)
        np.testing.assert_array_equal(both[:, both.var["genome"] == genome].X.toarray(), expected)


def write_10x(folder, seed, genes="ABC", prefix="", antibodies="", suffixes="1111"):
    """Gives the counts, by feature name."""
    folder.mkdir(parents=True, exist_ok=True)
    kinds = dict.fromkeys(genes, "Gene Expression") | dict.fromkeys(antibodies, "Antibody Capture")
    counts = pd.DataFrame(np.random.default_rng(seed).poisson(2, (4, len(kinds))), columns=list(kinds))
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_matrix(counts.to_numpy().T), symmetry="general")
    (folder / f"{prefix}barcodes.tsv").write_text("".join(f"{a}-{b}\n" for a, b in zip("ACGT", suffixes)))
    (folder / f"{prefix}features.tsv").write_text("".join(f"ENS{name}\t{name}\t{kinds[name]}\n" for name in kinds))
    return counts


@pytest.mark.parametrize(
    ("folder", "prefix"),
    [
        ("{}", ""),
        (".", "{}_"),
        ("{}/outs/filtered_feature_bc_matrix", ""),
        ("{}/outs/filtered_gene_bc_matrices/hg19", ""),
        ("pool/outs/per_sample_outs/{}/count/sample_filtered_feature_bc_matrix", ""),
    ],
)
def test_a_folder_of_samples_with_a_sheet(tmp_path, converted, whole, folder, prefix):
    parts = []
    for seed, (name, genes) in enumerate({"007": "ABC", "P2": "CDA", "P10": "BA"}.items()):
        parts.append(write_10x(tmp_path / "in" / folder.format(name), seed, genes, prefix.format(name)))
        if "filtered" in folder:
            write_10x(tmp_path / "in" / folder.format(name).replace("filtered", "raw"), 9)
    sheet = tmp_path / "in/sheet.csv"
    sheet.write_text("id;disease;bmi\nP10;ill;30,5\n007;well;\nP2;ill;22\n")
    found, expected = converted(tmp_path / "in", samples=sheet, sample_key="donor"), pd.concat(parts).fillna(0)
    assert list(found.var_names) == list(expected)
    np.testing.assert_array_equal(found.X.toarray(), expected)
    np.testing.assert_array_equal(whole(open_atlas(tmp_path / "in"), "X"), expected)
    assert list(found.obs_names[::4]) == ["007_A-1", "P2_A-1", "P10_A-1"]
    np.testing.assert_equal(
        found.obs.iloc[::4].to_dict("list"),
        {"donor": ["007", "P2", "P10"], "disease": ["well", "ill", "ill"], "bmi": [np.nan, 22, 30.5]},
    )
    np.testing.assert_array_equal(converted(tmp_path / "in", inner=True).X.toarray(), expected[["A"]])


def test_cell_rangers_h5_is_not_read_twice(shared, tmp_path, converted):
    outs = tmp_path / "S1/outs"
    shutil.copytree(
        shared / "data/formats/10x_v3_mtx", outs / "filtered_feature_bc_matrix", copy_function=shutil.copyfile
    )
    (outs / "filtered_feature_bc_matrix").chmod(0o700)
    for name in ("filtered_feature_bc_matrix", "raw_feature_bc_matrix", "molecule_info"):
        shutil.copyfile(shared / "data/formats/10x_v3.h5", outs / f"{name}.h5")
    assert converted(outs).obs["sample"].value_counts().to_dict() == {"S1": 1107}


def test_antibodies_and_libraries_are_kept(tmp_path, converted):
    counts = write_10x(tmp_path / "in", 0, antibodies="XY", suffixes="1122")
    found = converted(tmp_path / "in")
    np.testing.assert_array_equal(found.X.toarray(), counts[list("ABC")])
    np.testing.assert_array_equal(found.obsm["antibody_capture"].toarray(), counts[list("XY")])
    assert list(found.uns["antibody_capture_features"].index) == list("XY")
    assert list(found.obs["library"]) == list("1122")
    assert list(converted(tmp_path / "in", modality="Antibody Capture").var_names) == list("XY")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("matrix.mtx.gz", lambda data: data[:-20], "truncated"),
        ("matrix.mtx.gz", lambda data: gzip.compress(gzip.decompress(data)[:-6]), r"of its \d+ entries"),
        ("barcodes.tsv", lambda data: data[:-4], "4 cells, but the files beside it list 3 and 3"),
        ("features.tsv", None, "needs features.tsv"),
    ],
)
def test_broken_10x(tmp_path, converted, name, change, message):
    write_10x(tmp_path / "in", 0)
    path = tmp_path / "in" / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        converted(tmp_path / "in")


def test_joining_atlases_as_anndata_does(rich, save, converted, caplog):
    first, second = rich[:30, :7].copy(), rich[30:, ::-1].copy()
    del second.obs["age"], second.obsm["keys"]
    second.obs["donor"] = np.repeat([1, 2, 3], 10)
    found = converted([save(first, "a.h5ad"), save(second, "b.zarr")], sample_key="donor")
    expected = anndata.concat([first, second], join="outer")[:, found.var_names]
    for part in (lambda each: each.X, lambda each: each.layers["counts"], lambda each: each.layers["scaled"]):
        np.testing.assert_array_equal(dense(part(found)), dense(part(expected)))
    assert_same(found.raw.X, rich.raw.X)
    assert_same(found.obsm["X_pca"], rich.obsm["X_pca"])
    assert list(found.obs["donor"][::10]) == ["007", "7", "NA", "1", "2", "3"]
    assert list(found.obs["input"][::30]) == ["a", "b"]
    assert found.obs["age"].isna().sum() == 40
    assert_same(found.uns["inputs"]["a"]["obsm"]["keys"], first.obsm["keys"])
    assert_same(found.uns["inputs"]["b"]["obsp"]["near"], second.obsp["near"])
    assert "2 features are not in every input" in caplog.text


def test_symbols_meet_ensembl_ids(tmp_path, save, converted):
    counts = write_10x(tmp_path / "in", 0)
    other = anndata.AnnData(np.ones((2, 2), np.float32), var=pd.DataFrame(index=["ENSC", "ENSA"]))
    found = converted([save(other, "a.h5ad"), tmp_path / "in"], inner=True)
    np.testing.assert_array_equal(found.X.toarray()[2:], counts[["C", "A"]])
    other.var_names = ["x", "y"]
    with pytest.raises(InputError, match="no feature in common"):
        converted([save(other, "a.h5ad"), tmp_path / "in"])


def test_an_earlier_output_is_no_input(tmp_path, converted):
    write_10x(tmp_path / "P1", 0)
    assert [converted(tmp_path).n_obs for _ in range(2)] == [4, 4]


def test_dates_and_nullable_floats(rich, converted):
    rich.obs = rich.obs[[]].assign(day=pd.Timestamp("2020-01-02"), dose=pd.array([1.5, None] * 30, "Float64"))
    np.testing.assert_equal(
        converted(rich).obs[:2].to_dict("list"), {"day": ["2020-01-02 00:00:00"] * 2, "dose": [1.5, np.nan]}
    )


def test_a_sheet_must_have_every_sample(rich, converted):
    with pytest.raises(InputError, match="no row for '7', 'd', 'e', 'f'"):
        converted(rich, sample_key="donor", samples=pd.DataFrame({"donor": ["007", "NA"], "bmi": [1, 2]}))


def test_odd_column_names_stay_inside_the_store(rich, tmp_path):
    names = ["a/b", "../x", "腎臓", "50%41"]
    rich.obs = pd.DataFrame(dict.fromkeys(names, np.arange(60)), rich.obs_names)
    source = open_atlas(convert(rich, tmp_path / "a.zarr")).source
    assert source.columns == names
    assert [source.column(name).sum() for name in names] == [1770] * 4


def test_only_our_own_atlases_are_replaced(rich, save, tmp_path):
    with pytest.raises(InputError, match="did not write it"):
        convert(rich, save(rich, "theirs.zarr"), overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        convert(rich, convert(rich, tmp_path / "ours.zarr"))


def test_memory_is_a_fraction_of_any_matrix(save, tmp_path, small_blocks, monkeypatch):
    values = np.random.default_rng(0).random((1500, 1500))
    adata = anndata.AnnData(sparse.csc_matrix(values), layers={"dense": values}, obsp={"g": sparse.csr_matrix(values)})
    path = save(adata, "a.h5ad")
    small_blocks(2**16)
    monkeypatch.setattr(streaming, "MAX_SCATTERED_VALUES", 2**16)
    with pytest.raises(InputError, match="pilot-dask convert"):
        open_atlas(path).blocks("X")
    tracemalloc.start()
    convert(path, tmp_path / "o.zarr", client=Engine(threads=2, show_progress=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert_same(anndata.read_zarr(tmp_path / "o.zarr"), adata)


def test_what_is_left_out_of_the_sheet_is_told(tmp_path, caplog):
    (tmp_path / "sheet.csv").write_text("Cohort 2\nsample,age,site\na,30,x\nb,41,y\n")
    cells = pd.DataFrame({"sample": list("aabb"), "area": [41.5, 38.2, 52.9, 47.1]})
    convert(cells, tmp_path / "o.zarr", samples=tmp_path / "sheet.csv")
    assert "In sheet.csv, left out line 1 ('Cohort 2')" in caplog.text


@pytest.mark.parametrize("name", ["cells.csv", "matrix.mtx.gz"])
def test_a_url_of_what_needs_a_disk_is_refused_as_such(name):
    with pytest.raises(InputError, match=f"memory://study/{name} is a URL.*Download it"):
        open_atlas(f"memory://study/{name}")
