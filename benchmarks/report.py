"""How large the report's page is, and how soon it opens in Chromium, for many samples and for many genes."""

import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import pilot_dask
from benchmarks.common import ROLES, WORK, atlas, command, table, verdict
from pilot_dask.report.page import write_report

N_GENES, N_STATES = 20_000, 30
MOST_SECONDS, MOST_MEGABYTES = 3, 15


def many_samples():
    command("run", atlas(cells=500_000, samples=5_000, states=12, genes=0), *ROLES, output="many-samples")
    return WORK / "many-samples"


def many_genes():
    """A small analysis, whose tables are filled up with random numbers. Those pack worse than real ones."""
    command("run", atlas(cells=60_000, samples=40, states=N_STATES, genes=300), *ROLES, output="few-genes")
    results = pilot_dask.genes(pilot_dask.open_results(WORK / "few-genes"), state=["type_1"])
    rng = np.random.default_rng(0)
    states = results.samples.var_names.to_numpy()
    genes = np.array([f"gene_{number}" for number in range(N_GENES)], object)
    tables = {name: rows for name, rows in results.tables.items() if "modules" not in name}
    for name in ("differential_expression", "gene_trends", "gene_specificity"):
        rows = tables[name].sample(N_GENES * N_STATES, replace=True, random_state=0, ignore_index=True)
        numbers = rows.select_dtypes(float).columns
        rows[numbers] *= rng.uniform(0.5, 1, (len(rows), len(numbers)))
        own = np.tile(genes, N_STATES)
        tables[name] = rows.assign(state=states.repeat(N_GENES), feature=own, symbol=own).sort_values("p")
    values = rng.gamma(1, size=(N_STATES, results.samples.n_obs, N_GENES)).astype(np.float16)
    stored = {"genes.values": values, "genes.states": states.astype(str), "genes.features": genes.astype(str)}
    tables["gene_trend_points"] = pd.DataFrame()
    folder = WORK / "many-genes"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_report(replace(results, tables=tables, model={**results.model, **stored}), folder)
    return folder


def opened(browser, folder, kind):
    """The page's size, the seconds until its map is drawn, and the seconds of the first look-up of this kind."""
    page = browser.new_page()
    start = time.perf_counter()
    page.goto((folder / "report.html").as_uri())
    page.locator("#figure-trajectory").scroll_into_view_if_needed()
    page.wait_for_selector("#figure-trajectory.drawn")
    seconds = time.perf_counter() - start

    start = time.perf_counter()
    page.evaluate("kind => location.hash = lookupAddress(kind, index[`${kind}s`][0])", kind)
    page.wait_for_selector("#lookup .complete")
    lookup_seconds = time.perf_counter() - start
    assert "The rest is in tables/" in page.inner_text("#files")
    page.close()
    megabytes = (folder / "report.html").stat().st_size / 1e6
    size = verdict(f"{megabytes:.1f}", MOST_MEGABYTES, megabytes <= MOST_MEGABYTES)
    return size, verdict(f"{seconds:.2f}", MOST_SECONDS, seconds <= MOST_SECONDS), lookup_seconds


def pages():
    jobs = [("5,000 samples", many_samples(), "sample"), ("20,000 genes in 30 states", many_genes(), "gene")]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for name, folder, kind in jobs:
            yield name, *opened(browser, folder, kind)


def run(quick):
    table("The report's page", ["Results", "MB (target)", "Opens, s (target)", "First look-up, s"], pages())
