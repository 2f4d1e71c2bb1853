"""Names that hold markup, formulas or paths stay text everywhere."""

import csv
from urllib.parse import quote
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask

NAMES = [
    "<script>window.ran=1</script>",
    '<a href="//x.invalid">b</a>',
    "=1+1",
    "$x_1$",
    "a/b",
    "../x",
    "腎臓",
    "007",
    r"$\oops$",
    "'quoted",
    "@a",
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Results whose samples, states, features, columns and levels all have awkward names."""
    rng, n = np.random.default_rng(0), len(NAMES)
    samples = np.repeat(np.arange(n), 150)
    states = (rng.random(len(samples)) ** (0.5 + samples / 5) * n).astype(int)
    names = np.array(NAMES, object)
    obs = pd.DataFrame({"id": names[samples], "type": names[states]}, np.arange(len(samples)).astype(str))
    obs = obs.assign(**{name: names[(samples // (at % 4 + 2)) % 2 * 2] for at, name in enumerate([*NAMES, "subgroup"])})
    atlas = anndata.AnnData(rng.normal(size=(len(samples), n)) + 5 * np.eye(n)[states], obs, pd.DataFrame(index=NAMES))
    output = tmp_path_factory.mktemp("hostile") / "deep" / "results"
    return pilot_dask.run(atlas, sample_key="id", cell_type_key="type", condition_key="a/b", output=output)


def test_names_stay_text_in_the_page(hostile, open_page):
    page = open_page(hostile.path)
    page.click("#table-samples summary")
    page.wait_for_selector("#table-samples tbody tr")
    assert set(page.locator("#table-samples tbody td:first-child").all_text_contents()) == set(NAMES)
    for figure in page.locator("main figure").all():
        figure.scroll_into_view_if_needed()
        page.wait_for_selector(f"#{figure.get_attribute('id')}.drawn")
    assert set(NAMES) <= set(page.locator("#figure-trajectory option").all_text_contents())
    assert set(NAMES) <= set(page.locator("#figure-distances .ytick").all_text_contents())
    for kind in ("sample", "state", "gene"):
        page.evaluate("address => location.hash = address", f"{kind}={quote(NAMES[1], safe='')}")
        page.wait_for_selector(f"#lookup h2:has-text('{kind} ')")
        page.wait_for_selector("#lookup .complete")
        assert page.text_content("#lookup h2") == f"{kind} {NAMES[1]}"
    assert page.evaluate("window.ran") is None
    assert page.locator("svg a, body img").count() == 0
    assert "<script>" not in hostile._repr_html_()


def test_names_stay_text_in_figures_tables_and_stores(hostile):
    texts = {each.text for each in ElementTree.parse(hostile.path / "figures/distances.svg").iter()}
    assert set(NAMES) <= texts
    for table in (hostile.path / "tables").iterdir():
        cells = {cell for row in csv.reader(table.read_text(encoding="utf-8").splitlines()) for cell in row}
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert [path.name for path in hostile.path.parent.iterdir()] == ["results"]
    assert set(anndata.read_zarr(hostile.path / "samples.zarr").obs_names) == set(NAMES)
    again = pilot_dask.open_results(hostile.path)
    assert list(again.samples.obs) == list(hostile.samples.obs) and {*NAMES, "subgroup_input"} <= set(again.samples.obs)
    assert set(again.tables["feature_trends"]["feature"]) == set(again.tables["state_trends"]["state"]) == set(NAMES)
