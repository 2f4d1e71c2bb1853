"""The largest jobs: a hundred million cells, 20,000 samples, and exact PAM of a million cells."""

import pilot_dask
from benchmarks.common import ROLES, WORK, atlas, command, table, verdict
from benchmarks.pam import K


def within(peak, most):
    return verdict(f"{peak:.2f}", most, peak <= most)


def many_cells():
    sizes = (10_000_000, 100_000_000)
    paths = [atlas(cells=cells, samples=200, genes=0, dimensions=20) for cells in sizes]
    (tenth, least), (seconds, peak) = (command("run", path, *ROLES, output="largest") for path in paths)
    yield f"`run`, {sizes[0]:,} cells x 20", tenth, least
    growth = verdict(f"{seconds:.0f}", "at most 11x the last", seconds <= 11 * tenth)
    yield f"`run`, {sizes[1]:,} cells x 20", growth, within(peak, 4)


def many_samples():
    path = atlas(cells=2_000_000, samples=20_000, states=12, genes=0)
    seconds, peak = command("run", path, *ROLES, output="largest")
    yield "`run`, 20,000 samples", seconds, within(peak, 6)


def exact_pam(cells):
    seconds, peak = command("pam", atlas(cells=cells, genes=0, states=20), "-k", K, output="largest")
    n_swaps = pilot_dask.open_results(WORK / "largest").tables["pam"]["n_swaps"].iloc[0]
    yield f"`pam -k {K}`, {cells:,} cells x 50, with {n_swaps} swaps and the silhouettes", seconds, peak


def run(quick):
    if not quick:
        rows = (row for job in (many_cells(), many_samples(), exact_pam(1_000_000)) for row in job)
        table("The largest jobs", ["Work", "Seconds", "GB (target)"], rows)
