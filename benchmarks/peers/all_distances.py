"""Some methods' distances, by whichever pilot-dask is installed."""

import sys
from contextlib import suppress

import pandas as pd

import pilot_dask

path, sample_key, type_key, *methods = sys.argv[1:]
keys = {"sample_key": sample_key, "cell_type_key": type_key}
distances = {}
for method in methods:
    # Not every atlas has what a method needs.
    with suppress(pilot_dask.InputError):
        distances[method] = pilot_dask.sample_distances(path, method, **keys).stack()
pd.concat(distances).rename_axis(["method", "first", "second"]).rename("distance").to_csv("answer.csv")
