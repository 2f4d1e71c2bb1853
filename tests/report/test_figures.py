"""What the figures show, against the tables and against libraries."""

from dataclasses import replace
from io import BytesIO
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import pilot_dask
from pilot_dask import pl
from pilot_dask.facts import ExpressionFacts
from pilot_dask.report import charts, painter
from pilot_dask.report.chart import Axis, Chart, Labels, Line, Panel, Points, Shades
from pilot_dask.report.paper.axes import frozen_ticks, live_ticks
from pilot_dask.report.paper.figure import draw_figure
from pilot_dask.report.paper.files import render
from pilot_dask.report.paper.png import as_png


def with_tables(results, **tables):
    return replace(results, tables={**results.tables, **tables})


def with_columns(results, **columns):
    samples = results.samples
    samples.obs = samples.obs.assign(**columns)
    return replace(results, samples=samples)


def marks_of(chart, kind):
    return [mark for mark in chart.panels[0].marks if isinstance(mark, kind)]


def pixels_of(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def lightness(color):
    return np.dot(to_rgb(color), [0.2126, 0.7152, 0.0722])


def test_plots_draw_on_given_axes_and_say_what_is_missing(finished):
    assert pl.distances(finished)._repr_png_().startswith(b"\x89PNG")
    ax = Figure().subplots()
    assert pl.trajectory(finished, color="pseudotime", ax=ax) is ax
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), finished.samples.obsm["X_diffmap"])
    panels = pl.state_trends(finished, ["type_5", "type_2"]).axes
    assert [panel.get_title().split()[0] for panel in panels] == ["type_5", "type_2"]
    with pytest.raises(pilot_dask.InputError, match="differential_expression"):
        pl.volcano(finished)
    with pytest.raises(pilot_dask.InputError, match="Did you mean 'sample_17'"):
        pl.composition(finished, "Sample_17")


def test_every_figure_is_a_function_an_svg_and_a_png_at_300_dpi_with_a_caption(finished):
    folder = finished.path / "figures"
    stems = {path.stem for path in folder.glob("*.png")}
    assert stems == {path.stem for path in folder.glob("*.svg")}
    assert len(stems) >= 10 and stems <= set(pl.__all__)
    assert {entry.split("\n")[0] for entry in (folder / "captions.txt").read_text().strip().split("\n\n")} == stems
    for stem in stems:
        png = Image.open(folder / f"{stem}.png")
        points = float(ElementTree.parse(folder / f"{stem}.svg").getroot().get("width").removesuffix("pt"))
        assert png.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert png.width == pytest.approx(points / 72 * 300, abs=1)


def test_our_png_is_read_back_by_pillow():
    pixels = np.random.default_rng(0).integers(0, 256, (7, 5, 4), np.uint8)
    np.testing.assert_array_equal(Image.open(BytesIO(as_png(pixels, 300))), pixels[..., :3])


def test_a_crowd_looks_like_a_scatter():
    x, y = np.indices((12, 12)).reshape(2, -1)
    shades = Shades(x % 3, ["#0072B2", "#E69F00", "#CC79A7"])
    axis = Axis(limits=(-1, 12), ticks=())
    figure = draw_figure(Chart("", [Panel([Points(x, y, shades, 10.0)], axis, axis)]))
    [crowd] = figure.axes[0].collections
    assert type(crowd).__name__ == "Crowd"
    ours = pixels_of(figure).astype(float)
    crowd.remove()
    figure.axes[0].scatter(x, y, 100, np.array(shades.palette)[shades.codes], linewidths=0)
    assert np.abs(ours - pixels_of(figure)).mean() < 0.05 * (255 - ours).mean()


@pytest.mark.parametrize("prepare", [charts.abundance.abundance, charts.states.markers, charts.trends.state_trends])
def test_frozen_ticks_look_like_live_ones(finished, prepare):
    live, frozen = (
        pixels_of(draw_figure(prepare(finished), ticks)).astype(float) for ticks in (live_ticks, frozen_ticks)
    )
    assert np.abs(live - frozen).sum() < 0.01 * (255 - live).sum()


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_second_process_writes_the_same_files_and_may_die(finished, tmp_path, is_killed):
    painter._start_once.__wrapped__()
    process = painter._waiting[-1]
    if is_killed:
        process.kill()
    chart = charts.abundance.abundance(finished)
    with painter.painting({"only": chart}, tmp_path):
        process.wait()
    assert (process.returncode == 0) != is_killed
    assert {path.suffix[1:]: path.read_bytes() for path in tmp_path.iterdir()} == render(chart)


def test_codes_get_keys_numbers_a_bar_and_gaps_a_key_of_their_own(finished):
    n = finished.samples.n_obs
    results = with_columns(finished, sex=np.resize([1, 2, np.nan], n), weight=np.append(np.nan, np.arange(1.5, n)))
    legend = pl.trajectory(results, color="sex").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["1 (n = 12)", "2 (n = 12)", "missing (n = 12)"]
    ax = pl.trajectory(results, color="weight")
    assert ax.child_axes[0].get_ylim() == (1.5, n - 0.5)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["missing (n = 1)"]


def test_ordered_levels_darken(finished):
    shades = [lightness(key.color) for key in charts.samples.trajectory(finished).legend.keys]
    assert len(shades) == 3 and (np.diff(shades) < -0.1).all()


def test_samples_on_one_spot_can_all_be_seen(finished):
    samples = finished.samples
    places = samples.obsm["X_diffmap"].copy()
    places[:8] = places[0]
    samples.obsm["X_diffmap"] = places
    ax = pl.trajectory(replace(finished, samples=samples))
    assert (np.diff(ax.collections[0].get_sizes()[:8]) < 0).all()
    assert "8 samples" in [text.get_text() for text in ax.texts]


def test_a_patients_samples_are_joined_in_the_order_of_the_levels(finished):
    levels = finished.samples.obs["condition"]
    results = with_columns(finished, donor=pd.Categorical(levels.groupby(levels, observed=True).cumcount()))
    results = results.recording(study=replace(results.study, subject="donor"))
    chart = charts.abundance.state_shares(results, ["type_1"])
    [points], line = marks_of(chart, Points), marks_of(chart, Line)[0]
    strokes = pd.DataFrame({"x": line.x, "y": line.y}).groupby(np.isnan(line.x).cumsum())
    donors = pd.DataFrame({"x": points.x, "y": points.y}).groupby(results.samples.obs["donor"].to_numpy())
    expected = [rows.sort_values("x").to_numpy().tolist() for _, rows in donors if len(rows) > 1]
    assert sorted(rows.dropna().to_numpy().tolist() for _, rows in strokes) == sorted(expected)


def test_long_names_are_wrapped_whole_and_stay_inside_the_figure(finished):
    stem = "CD4-positive, alpha-beta memory T cell, CD45RO-positive, of the lamina propria, "
    table = finished.tables["abundance"]
    ax = pl.abundance(
        with_tables(finished, abundance=table.assign(state=stem + table["state"], term=stem + table["term"]))
    )
    shown = {"".join(label.get_text().split()) for label in ax.get_yticklabels()}
    assert shown == {"".join((stem + state).split()) for state in table["state"]}
    pixels = pixels_of(ax.figure)
    assert (pixels[[0, -1]] == 255).all() and (pixels[:, [0, -1]] == 255).all()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(upper.overlaps(lower) for upper, lower in pairwise(boxes))


def test_abundance_has_every_contrast_with_its_interval_even_an_endless_one(finished):
    table = finished.tables["abundance"].dropna(subset="log2_fc").copy()
    table.loc[table.index[0], "low"] = -np.inf
    chart = charts.abundance.abundance(with_tables(finished, abundance=table))
    left, right = chart.panels[0].x.limits
    drawn = np.concatenate([line.x.reshape(-1, 3)[:, :2] for line in marks_of(chart, Line)])
    assert sorted(drawn.tolist()) == sorted(table[["low", "high"]].clip(left, right).to_numpy().tolist())
    assert left < table["log2_fc"].min() and table["log2_fc"].max() < right < np.inf


def test_the_smallest_significant_change_is_darker_than_none(finished):
    states = finished.samples.var_names
    table = pd.DataFrame({"state": states[:3], "term": "t", "log2_fc": [5, 0.01, 1], "p_adj": [0.01, 0.01, 0.5]})
    unchanged, changed = pl.cell_abundance(with_tables(finished, abundance=table)).collections
    grey = lightness(to_hex(unchanged.get_facecolors()[0]))
    assert max(lightness(color) for color in changed.get_facecolors()) < grey - 0.15


def test_kaplan_meier_has_the_numbers_at_risk_the_p_value_and_the_unit(finished):
    results = with_columns(finished, follow_up_months=finished.samples.obs["time"])
    results = pilot_dask.survival(results, time_key="follow_up_months", event_key="event")
    chart = charts.survival.kaplan_meier(results, "condition")
    [panel] = chart.panels
    times = results.samples.obs.groupby("condition", observed=True)["time"]
    for group, labels in zip(panel.y.names[-3:], marks_of(chart, Labels)[1:], strict=True):
        assert labels.texts == [str((times.get_group(group) >= tick).sum()) for tick in panel.x.ticks]
    p = results.tables["survival"].query("predictor == 'condition' and test == 'log-rank'")["p"].item()
    assert f"log-rank p = {p:.2g}" in panel.title
    assert panel.x.label == "time (months)"


@pytest.mark.parametrize(("scale", "label"), [("as-is", "difference of means"), ("counts", "log2 fold change")])
def test_an_effect_is_named_by_its_scale(finished, scale, label):
    columns = {
        "state": "4",
        "contrast": "b vs a",
        "feature": ["CD3", "CD4"],
        "log2_fc": [1, -1.0],
        "p": 0.1,
        "p_adj": 0.2,
    }
    results = with_tables(finished, differential_expression=pd.DataFrame(columns))
    results = results.recording(facts=replace(results.facts, genes=ExpressionFacts(scale, is_wide=False)))
    ax = pl.volcano(results)
    assert ax.get_xlabel() == pl.gene_effects(results, "CD4").get_xlabel() == label
    assert ax.get_title() == "state 4; b vs a"


def test_each_gene_set_has_one_row_and_near_copies_none(finished):
    sets = [f"set {number}" for number in range(20)]
    members = [f"g{number} h{number}" for number in range(20)]
    members[8] = members[7]
    rows = pd.DataFrame({"gene_set": sets, "members": members, "p": np.geomspace(1e-9, 1e-3, 20)})
    table = pd.concat([rows.assign(genes=name) for name in "abc"], ignore_index=True)
    table = table.assign(state="B", p_adj=table["p"], overlap=2, set_size=9)
    assert charts.genes.enrichment(with_tables(finished, enrichment=table)).panels[0].y.names == sets[:8] + sets[9:16]


def test_one_dataset_has_a_ranking(finished):
    scores = pd.DataFrame(
        {"dataset": "d", "method": ["a", "b", "c"], "separation": [0.6, 0.9, 0.7], "ari": [0, 1, 0.5]}
    )
    results = with_tables(finished, scores=scores)
    assert [label.get_text() for label in pl.method_ranks(results).get_yticklabels()] == ["b", "c", "a"]
    assert [text.get_text() for text in pl.method_scores(results).texts][:2] == ["0.90", "1.00"]


def test_roc_and_calibration_agree_with_libraries(finished):
    rng = np.random.default_rng(0)
    # Rounding makes ties.
    probability = rng.random(64).round(1)
    is_case = rng.random(64) < probability
    columns = {"probability_no": 1 - probability, "probability_yes": probability, "score_yes": probability}
    table = pd.DataFrame({"sample": range(64), "observed": np.where(is_case, "yes", "no"), **columns})
    results = with_tables(finished, predictions=table)
    curve = pl.roc(results).lines[-1]
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(roc_auc_score(is_case, probability))
    chart = charts.prediction.calibration(results)
    [points], intervals = marks_of(chart, Points), marks_of(chart, Line)[-1].y.reshape(-1, 3)[:, :2]
    expected = [binomtest(round(8 * share), 8).proportion_ci(method="wilson") for share in points.y]
    np.testing.assert_allclose(intervals, expected, atol=1e-4)


def test_the_neighbours_of_all_samples_are_not_those_of_the_unlabelled(finished):
    obs, (a, b) = finished.samples.obs, finished.samples.var_names[:2]
    ratios = np.arange(len(obs), dtype=float)
    table = pd.DataFrame({"sample": obs.index, "state": a, "neighbour": b, "log2_ratio": ratios})
    results = with_columns(with_tables(finished, contact_values=table), condition=obs["condition"].where(ratios > 0))
    level = obs["condition"].iloc[1]
    has_level = (results.samples.obs["condition"] == level).to_numpy()
    for group, members in (("all samples", ratios), (f"condition {level}", ratios[has_level])):
        [grid] = charts.space.neighbours(results, group).panels[0].marks
        assert grid.values[0, 1] == pytest.approx(members.mean())


def test_a_relative_slope_is_per_unit_too(finished):
    results = with_tables(finished, abundance=finished.tables["abundance"].assign(kind="slope"))
    assert charts.abundance.abundance(results, relative=True).panels[0].x.label == "relative log2 fold change per unit"
