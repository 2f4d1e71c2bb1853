"""How well the samples of the panel keep their order when a fifth of the patients is left out, and all is run again."""

import tomllib

import anndata
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import pilot_dask
from benchmarks.common import HERE, ONE_THREAD, table

LEFT_OUT = 0.2
QUICK = {"bootstrap": 0, "permutations": 19, "client": ONE_THREAD}


def opened(description):
    """A function from the ids of some samples, or None for all, to their results."""
    options = {name: value for name, value in description.items() if name not in ("atlas", "cost", "k")}
    options = {name: value for name, value in options.items() if not name.startswith(("condition", "control"))}
    path = HERE / description["atlas"]
    if path.suffix == ".csv":
        data = pd.read_csv(path, index_col=0)
        samples = data.index.astype(str)
        options["samples"] = HERE / options["samples"]
    else:
        data = anndata.read_h5ad(path)
        samples = data.obs[options["sample_key"]].astype(str)
    return lambda ids: pilot_dask.run(data if ids is None else data[samples.isin(ids)].copy(), **options, **QUICK)


def panel_rows(n_repeats):
    rng = np.random.default_rng(0)
    means = []
    for name, description in tomllib.loads((HERE / "datasets.toml").read_text()).items():
        run_on = opened(description)
        whole = run_on(None)
        obs = whole.samples.obs
        patients = obs[whole.study.subject] if whole.study.subject else obs.index.to_series()
        kept = []
        for _ in range(n_repeats):
            left_out = rng.choice(sorted(set(patients)), max(1, round(LEFT_OUT * patients.nunique())), replace=False)
            time = run_on(obs.index[~patients.isin(left_out)]).samples.obs["pseudotime"]
            kept.append(abs(spearmanr(time, obs["pseudotime"][time.index])[0]))
        means.append(np.mean(kept))
        facts = whole.facts.trajectory
        yield name, len(obs), facts.shape, f"{means[-1]:.2f}", facts.check.verdict, obs["subgroup"].nunique()
    yield "**Mean**", "", "", f"{np.mean(means):.3f}", "", ""


def run(quick):
    header = ["Cohort", "Samples", "Shape", "Spearman", "Trajectory", "Subgroups"]
    table("Without a fifth of the patients", header, panel_rows(3 if quick else 20))
