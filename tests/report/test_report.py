import csv
import shutil
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import pilot_dask
from pilot_dask import pl

NAMES = [
    "<script>window.ran=1</script>",
    "=1+1",
    "$x_1$",
    "a/b",
    "../x",
    "腎臓",
    "007",
    "NA",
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


@pytest.fixture
def open_page():
    """Opens a file in headless Chromium, and fails on any request or script error."""
    playwright, chromium = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        page, trouble = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page(), []
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        yield lambda results: (page.goto((results.path / "report.html").as_uri()), page)[1]
        assert not trouble


def test_the_page_leads_with_findings_and_its_controls_work(finished, open_page):
    page = open_page(finished)
    assert "separates the samples" in page.locator("main li").first.inner_text()
    assert "ElPiGraph" in page.locator("#methods").inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    dots = page.locator("#map circle")
    dots.last.hover()
    assert dots.count() == 36 and page.locator(".tip").inner_text().startswith("sample_36\n")
    fills = "[...document.querySelectorAll('#map circle')].map(dot => dot.getAttribute('fill').toLowerCase())"
    drawn = pl.trajectory(finished).collections[0].get_facecolors()
    assert page.evaluate(fills) == [to_hex(color) for color in drawn]
    page.select_option("#map select", "age")
    assert len(set(page.evaluate(fills))) > 10

    table = page.locator("[data-table=associations]")
    table.locator("input").fill("permanova")
    table.locator("th", has_text="statistic").click()
    shown = [float(text) for text in table.locator("tbody td:nth-child(4)").all_inner_texts()]
    assert shown == sorted(shown) and len(shown) == (finished.tables["associations"]["test"] == "permanova").sum()


def test_names_stay_text_in_the_page(hostile, open_page):
    page = open_page(hostile)
    assert page.evaluate("window.ran") is None
    assert set(page.locator("[data-table=samples] tbody td:first-child").all_text_contents()) == set(NAMES)
    assert set(NAMES) <= set(page.locator("#map option").all_text_contents())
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


def test_plots_draw_on_given_axes_and_say_what_is_missing(finished):
    assert pl.distances(finished)._repr_png_().startswith(b"\x89PNG")
    ax = Figure().subplots()
    assert pl.trajectory(finished, color="pseudotime", ax=ax) is ax
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), finished.samples.obsm["X_diffmap"])
    assert [panel.get_title().split()[0] for panel in pl.state_trends(finished, ["type_5", "type_2"]).axes] == [
        "type_5",
        "type_2",
    ]
    with pytest.raises(pilot_dask.InputError, match="differential_expression"):
        pl.volcano(finished)
    stems = [sorted(path.stem for path in (finished.path / "figures").glob(f"*.{kind}")) for kind in ("png", "svg")]
    assert stems[0] == stems[1] and set(stems[0]) <= set(pl.__all__) and len(stems[0]) >= 8
