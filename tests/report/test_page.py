"""The page in a browser, against the CSV files beside it."""

import re
from dataclasses import replace
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from PIL import Image

import pilot_dask
from pilot_dask import pl
from pilot_dask.findings import with_findings
from pilot_dask.report import budget
from pilot_dask.report import page as report_page
from pilot_dask.report.packing import pack

# The page shows three significant digits.
SHOWN = 6e-3
NAMED_POINTS = """plot => plot.data.map(trace => trace.mark?.()).filter(mark => mark?.names)
    .flatMap(mark => [...mark.names].map((name, at) => [name, mark.x[at], mark.y[at]]))"""


def csv(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv", dtype={"subgroup": str})


def look_up(page, query):
    page.fill("#search input", query)
    page.keyboard.press("Enter")
    page.wait_for_selector("#lookup .complete")
    return page.locator("#lookup")


def drawn(page, name):
    page.locator(f"#figure-{name}").scroll_into_view_if_needed()
    page.wait_for_selector(f"#figure-{name}.drawn")
    return page.locator(f"#figure-{name}")


def points_of(figure):
    return pd.DataFrame(figure.locator(".plot").evaluate(NAMED_POINTS), columns=["name", "x", "y"]).set_index("name")


def rows_of(holder):
    holder.locator("tbody tr").first.wait_for(state="attached")
    cells = holder.evaluate(
        "holder => [...holder.querySelectorAll('tr')].map(r => [...r.cells].map(c => c.textContent))"
    )
    return pd.DataFrame(cells[1:], columns=cells[0])


def test_every_finding_has_its_verdict_and_leads_to_its_table(folder, open_page):
    page = open_page(folder)
    findings = csv(folder, "findings")
    items = page.locator(".claims > li")
    assert items.locator(".sentence").all_text_contents() == findings["text"].tolist()
    assert items.locator(".verdict b").all_text_contents() == findings["verdict"].dropna().tolist()
    for at, table in findings["table"].dropna().drop_duplicates().items():
        items.nth(at).locator("a", has_text=f"table {table}").click()
        count = page.wait_for_selector(f"#table-{table} .count").text_content()
        assert f" of {len(csv(folder, table)):,} rows" in count


def test_a_sample_shows_its_place_composition_and_neighbours(folder, open_page):
    page = open_page(folder)
    panel = look_up(page, " SAMPLE 17")
    samples = csv(folder, "samples").set_index("sample")
    facts = dict(zip(panel.locator("dt").all_text_contents(), panel.locator("dd").all_text_contents()))
    assert facts["condition"] == samples.loc["sample_17", "condition"]
    assert float(facts["pseudotime"]) == pytest.approx(samples.loc["sample_17", "pseudotime"], SHOWN)

    nearest = csv(folder, "distances").set_index("sample")["sample_17"].drop("sample_17").nsmallest(5)
    listed = rows_of(panel.locator("[data-rows=neighbours]"))
    assert listed["neighbour"].tolist() == nearest.index.tolist()
    np.testing.assert_allclose(listed["distance"].astype(float), nearest, SHOWN)

    counts = csv(folder, "proportions").pivot(index="sample", columns="state", values="count")
    shares = 100 * counts.div(counts.sum(axis=1), axis=0)
    composition = panel.locator("[data-figure=composition]")
    own = points_of(composition)["x"]
    np.testing.assert_allclose(own, shares.loc["sample_17", own.index], SHOWN)
    medians = composition.locator(".plot").evaluate("plot => [...plot.data[2].x]")
    peers = samples.index[samples["condition"] == facts["condition"]]
    np.testing.assert_allclose(medians, shares.loc[peers, own.index].median(), SHOWN)

    on_map = panel.locator("figure", has_text="On the map")
    place = points_of(on_map).loc["sample_17"].tolist()
    assert on_map.locator(".plot").evaluate("plot => plot.layout.shapes.map(s => [s.xanchor, s.yanchor])") == [place]
    on_map.get_by_role("button", name="Zoom in").click()
    assert np.mean(on_map.locator(".plot").evaluate("plot => plot.layout.xaxis.range")) == pytest.approx(place[0])

    panel.get_by_role("link", name=nearest.index[0]).click()
    page.wait_for_selector(f"#lookup h2:has-text('{nearest.index[0]}')")
    page.go_back()
    page.wait_for_selector("#lookup h2:has-text('sample_17')")


def test_a_state_shows_each_sample_and_every_contrast(folder, open_page):
    panel = look_up(open_page(folder), "type_2")
    counts = csv(folder, "proportions").pivot(index="sample", columns="state", values="count")
    figure = panel.locator("[data-figure=shares]")
    points = points_of(figure)
    np.testing.assert_allclose(points["y"], (100 * counts["type_2"] / counts.sum(axis=1))[points.index], SHOWN)
    samples = csv(folder, "samples").set_index("sample").loc[points.index]
    assert points["x"].round().tolist() == samples["condition"].map(["healthy", "mild", "severe"].index).tolist()
    figure.locator("select").select_option("age")
    np.testing.assert_allclose(points_of(figure)["x"], samples["age"], SHOWN)

    changes = csv(folder, "abundance").query("state == 'type_2'")
    listed = rows_of(panel.locator("[data-rows=abundance]"))
    assert listed["term"].tolist() == changes["term"].tolist()
    np.testing.assert_allclose(pd.to_numeric(listed["log2_fc"]), changes["log2_fc"], SHOWN)
    markers = csv(folder, "markers").query("state == 'type_2'")
    assert rows_of(panel.locator("[data-rows=markers]"))["feature"].tolist() == markers["feature"].tolist()


def test_any_gene_shows_its_effects_values_and_curve(folder, open_page):
    trend = csv(folder, "gene_trends").iloc[-1]
    panel = look_up(open_page(folder), trend["feature"])
    effects = csv(folder, "differential_expression").dropna(subset="log2_fc")
    figure = panel.locator("[data-figure=effects]")
    contrasts = effects[effects["feature"] == trend["feature"]].groupby("contrast")
    assert len(contrasts) > 1
    for contrast, rows in contrasts:
        figure.locator("select").select_option(contrast)
        np.testing.assert_allclose(points_of(figure).loc[rows["state"], "x"], rows["log2_fc"], SHOWN)

    panel.locator("[data-figure=gene_levels] select").first.select_option(trend["state"])
    model = pilot_dask.open_results(folder).model
    state, gene = (
        list(model["genes.states"]).index(trend["state"]),
        list(model["genes.features"]).index(trend["feature"]),
    )
    values = points_of(panel.locator("[data-figure=gene_levels]"))["y"].astype(float)
    np.testing.assert_allclose(values, model["genes.values"][state, :, gene], SHOWN)
    x, y = np.array(panel.locator("[data-figure=gene_trend] .plot").evaluate("p => [p.data[2].x, p.data[2].y]"))
    np.testing.assert_allclose(y, np.polyval(trend[["quadratic", "linear", "intercept"]].astype(float), x), atol=0.01)


def test_a_table_is_filtered_by_words_sorted_by_keyboard_and_read_to_its_end(folder, open_page):
    page = open_page(folder)
    trends = csv(folder, "gene_trends")
    holder = page.locator("#table-gene_trends")
    holder.evaluate("holder => { holder.open = true }")
    assert len(rows_of(holder)) < len(trends)
    while holder.locator("button:text-is('Show more')").is_visible():
        holder.locator("button:text-is('Show more')").click()
    assert rows_of(holder)["feature"].tolist() == trends["feature"].tolist()

    holder.locator("input").fill(" TYPE_2  down ")
    holder.locator("th button:text-is('change')").focus()
    page.keyboard.press("Enter")
    expected = trends.query("state == 'type_2' and pattern == 'down'").sort_values("change")
    assert len(expected) > 5
    assert rows_of(holder)["feature"].tolist() == expected["feature"].tolist()[:100]


def test_the_map_has_the_colours_of_pl_and_agrees_with_its_menu_after_back(folder, finished, open_page):
    page = open_page(folder)
    figure = drawn(page, "trajectory")

    def colors():
        return [color.lower() for color in figure.locator(".plot").evaluate("plot => plot.data[0].marker.color")]

    def colors_of_pl(name):
        return [to_hex(color) for color in pl.trajectory(finished, color=name).collections[0].get_facecolors()]

    assert colors() == colors_of_pl("condition")
    figure.locator("select").select_option("age")
    assert colors() == colors_of_pl("age")
    assert figure.locator(".colorbar").count() == 1
    page.goto("about:blank")
    page.go_back()
    assert colors_of_pl(drawn(page, "trajectory").locator("select").input_value()) == colors()


@pytest.mark.parametrize("digits", [3, 7])
def test_packed_numbers_come_back(folder, open_page, digits):
    rng = np.random.default_rng(digits)
    edges = [0, -0.0, 1, -1000, 999.9999, 0.0499999999, 0.05, 2.3e-308, 1e300, np.inf, -np.inf, np.nan]
    fractions = np.append(edges, rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200))
    whole, texts = np.array([0, -7, 123_456_789]), pd.Series(["</script>", None, "\N{GREEK SMALL LETTER ALPHA}"])
    script = "async text => decode(await inflate(text)).map(column => [...column])"
    found = open_page(folder).evaluate(script, pack([fractions, whole, texts], digits))
    np.testing.assert_allclose(np.array(found[0], float), fractions, rtol=10.0 ** (1 - digits))
    np.testing.assert_array_equal(np.array(found[0], float) < 0.05, fractions < 0.05)
    assert found[1:] == [whole.tolist(), ["</script>", None, "\N{GREEK SMALL LETTER ALPHA}"]]


def test_on_a_phone_points_are_reached_and_nothing_leaves_the_screen(folder, open_page):
    page = open_page(folder, width=390)
    figure = drawn(page, "trajectory")
    across = points_of(figure)["x"].sort_values()
    dot = figure.locator(".point").nth(points_of(figure).index.get_loc(across.index[-1]))
    dot.hover(force=True)
    tip = page.wait_for_selector("#tip").bounding_box()
    assert tip["x"] >= 0 and tip["x"] + tip["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert min(label.bounding_box()["height"] for label in figure.locator(".legendtext").all()) >= 11

    figure.locator(".plot").focus()
    for key in ("ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert figure.locator(".pointed").text_content().startswith(f"{across.index[1]};")
    page.keyboard.press("Enter")
    assert page.text_content("#lookup h2") == f"sample {across.index[1]}"
    page.wait_for_selector("#lookup .complete")


def test_the_chosen_contrast_is_drawn_and_saved(folder, open_page):
    page = open_page(folder)
    figure = drawn(page, "abundance")
    rows = csv(folder, "abundance").dropna(subset="log2_fc")
    assert len(points_of(figure)) == len(rows)
    term = rows["term"].iloc[0]
    figure.locator("select").select_option(term)
    rows = rows[rows["term"] == term]
    np.testing.assert_allclose(points_of(figure).loc[rows["state"], "x"], rows["log2_fc"], SHOWN)

    def saved(kind):
        with page.expect_download() as download:
            figure.locator("button", has_text=f"Save {kind}").click()
        return download.value.path().read_bytes()

    assert {term, *rows["state"]} <= {each.text for each in ElementTree.fromstring(saved("SVG")).iter()}
    png = Image.open(BytesIO(saved("PNG")))
    assert png.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert png.convert("RGB").width == 2000


def test_the_page_refers_to_nothing_outside_itself(folder):
    markup = re.sub(r"<script.*?</script>", "", (folder / "report.html").read_text(encoding="utf-8"), flags=re.S)
    assert {address[0] for address in re.findall(r'(?:href|src)="(?!data:)([^"]*)"', markup)} == {"#"}
    assert "default-src 'none'" in markup


def test_cut_lists_unfold_and_a_full_page_says_what_it_left_out(folder, open_page, tmp_path, monkeypatch):
    results = pilot_dask.open_results(folder)
    samples = results.samples
    samples.obs["few_cells"] = np.arange(samples.n_obs) < 20
    monkeypatch.setattr(budget, "GENE_BUDGET", 10_000)
    monkeypatch.setattr("pilot_dask.report.painter._render", lambda chart: {})
    report_page.write_report(with_findings(replace(results, samples=samples)), tmp_path)
    page = open_page(tmp_path)

    sentence = page.locator(".claims .sentence", has_text="too few cells")
    sentence.locator("button").click()
    assert sorted(sentence.locator("a").all_text_contents()) == sorted(samples.obs_names[:20])

    effects = csv(folder, "differential_expression")
    n_held = int(re.search(r"holds the (\d+) strongest of", page.inner_text("#files"))[1])
    assert 0 < n_held < effects["feature"].nunique()
    assert "no room" in look_up(page, page.evaluate("index.genes_left_out[0]")).inner_text()
    strongest = effects.loc[effects["p"].idxmin(), "feature"]
    page.keyboard.press("Escape")
    page.wait_for_selector("#lookup", state="hidden")
    listed = rows_of(look_up(page, strongest).locator("[data-rows=differential_expression]"))
    assert len(listed) == (effects["feature"] == strongest).sum()
