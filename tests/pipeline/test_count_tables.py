"""A count table is never expanded to cells."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import pilot_dask

RNG = np.random.default_rng(0)
IDS = [f"s{at}" for at in range(30)]
SHARES = RNG.dirichlet(np.full(5, 8), 30)
SHEET = pd.DataFrame({"sample": IDS, "group": np.resize(["a", "b"], 30)})


def table(cells_per_sample):
    return pd.DataFrame(RNG.multinomial(cells_per_sample, SHARES), IDS, list("ABCDE"))


@pytest.mark.parametrize("method", [{}, {"method": "pilot", "cost": "uniform"}], ids=["default", "pilot"])
def test_a_trillion_cells_cost_no_more_than_a_few(method):
    options = {"samples": SHEET, "condition_key": "group", **method}
    pilot_dask.run(table(1_000), **options)
    counts = table(10**11)
    tracemalloc.start()
    results = pilot_dask.run(counts, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    np.testing.assert_array_equal(results.samples[IDS].layers["counts"], counts)
    assert results.facts.n_cells == 30 * 10**11


def test_a_table_gives_what_its_cells_give():
    counts = table(RNG.integers(20, 200, 30))
    counts.iloc[::3, 1] = 0
    cells = counts.stack().rename_axis(["sample", "cell type"]).reset_index(name="n")
    cells = cells.loc[cells.index.repeat(cells["n"]), ["sample", "cell type"]].reset_index(drop=True)
    options = {"sample_key": "sample", "min_cells": 50, "exclude": "cell type=E"}
    from_table = pilot_dask.sample_distances(counts, "clr", **options)
    from_cells = pilot_dask.sample_distances(
        cells.rename(columns={"cell type": "type"}).assign(x=1.0),
        "clr",
        **options | {"cell_type_key": "type", "exclude": "type=E"},
    )
    assert list(from_table.index) == list(counts.index[counts.drop(columns="E").sum(axis=1) >= 50])
    pd.testing.assert_frame_equal(from_table, from_cells)
