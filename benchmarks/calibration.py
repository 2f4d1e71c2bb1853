"""How often a finding is `found` when nothing is there and when something is, and how often intervals cover the truth.

The tests and the findings are the commands' own. Only the cells are skipped: a cohort here is a table of counts.
"""

from dataclasses import dataclass

import anndata
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import ONE_THREAD, SHARED, table
from pilot_dask.analysis.associations import Shuffling, associations
from pilot_dask.analysis.confounding import confounders
from pilot_dask.analysis.design import UntestableError
from pilot_dask.analysis.geometry import geometry_of_counts
from pilot_dask.analysis.hypotheses import adjustment_of, plan_tests
from pilot_dask.analysis.predictors import TOP_QUARTILE, Predictor, assess_predictor, survival_table
from pilot_dask.findings import abundance, confounding, survival
from pilot_dask.io.record import Record
from pilot_dask.io.results import Results
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.io.tables.sheets import read_sheet
from pilot_dask.options import StudyOptions
from pilot_dask.pipeline.stages.condition import abundance_table
from pilot_dask.pipeline.stages.outcomes import by_patient
from pilot_dask.pipeline.study import make_roster
from pilot_dask.study import Study

# Twelve states in pairs, from common to very rare. The disease swaps the rates of three pairs, so that the others'
# shares stay as they are and every state's true fold change is known.
LOG2_FCS = np.array([0, 0, 1, -1, 0, 0, 1, -1, 0, 0, 1, -1])
RATES = np.geomspace(1, 0.004, 6).repeat(2) * np.tile([1, 2], 6)
SPREAD, CELLS, HAZARD_RATIO, PERMUTATIONS = 0.5, 500, 3.0, 199


@dataclass(frozen=True)
class Scenario:
    """`patients` says who gave each sample, and `arms` is its condition from 0 to 1. Controls have 0."""

    patients: np.ndarray
    arms: np.ndarray
    yield_ratio: float = 1
    is_number: bool = False

    @property
    def study(self):
        has_repeats = len(set(self.patients)) < len(self.patients)
        return Study(condition="arm", subject="patient" if has_repeats else None)


def independent(n_samples, **more):
    """A third are controls, or half in the smallest cohorts."""
    n_controls = n_samples // (2 if n_samples <= 12 else 3)
    return Scenario(np.arange(n_samples), (np.arange(n_samples) >= n_controls).astype(int), **more)


def partly_paired(n_pairs, n_single):
    patients = np.append(np.arange(n_pairs).repeat(2), n_pairs + np.arange(n_single))
    return Scenario(patients, np.arange(len(patients)) % 2)


SCENARIOS = {
    "6 samples": independent(6),
    "12 samples": independent(12),
    "30 samples": independent(30),
    "200 samples": independent(200),
    "30 samples, fourfold yield": independent(30, yield_ratio=4),
    "200 samples, fourfold yield": independent(200, yield_ratio=4),
    "15 patients x 4 samples": Scenario(np.arange(60) // 4, (np.arange(60) >= 20).astype(int)),
    "3 pairs and 4 single samples": partly_paired(3, 4),
    "10 pairs and 20 single samples": partly_paired(10, 20),
    "30 samples, a number": Scenario(np.arange(30), np.linspace(0, 1, 30), is_number=True),
}
REAL = {
    "adams": ("Disease_Identity", None),
    "bassez": ("expansion", None),
    "gongsharma": ("cmv", "subject"),
    "haber": ("condition", None),
    "kang": ("condition", "donor"),
    "kim": ("Sex", "Individual"),
    "lee": ("condition", None),
    "pelka": ("Tissue", "patient"),
    "ren": ("state", None),
    "stephenson": ("Status", None),
    "wu": ("subtype", None),
}
FOLLOWED = {
    "keren_tnbc_mibi": ("sample", "celltype", "patientGroup"),
    "johnson_lung_vectra": ("patient", "cell_type", "stage"),
}


def percent(hits):
    return f"{np.mean(np.hstack(hits)):.1%}"


def share(p):
    return percent([np.hstack(p) < 0.05])


def is_found(topic, study, **tables):
    first = next(iter(topic.findings(Results(Record("run", study=study), tables=tables))), None)
    return first is not None and first.verdict == "found"


def abundance_of(counts, sheet, study):
    return abundance_table(counts, plan_tests(sheet, study), "moderated", [])


def is_confounded(counts, sheet, study):
    geometry = geometry_of_counts(counts.to_numpy(float))
    sheet = sheet.assign(n_cells=counts.sum(axis=1))
    return is_found(confounding, study, confounders=confounders(geometry, sheet, study, Shuffling(PERMUTATIONS, 0)))


def learnt_from(counts):
    """Stand-ins for the pseudotime and the subgroups, which like those see no label: the first axis, and its halves."""
    points = geometry_of_counts(counts.to_numpy(float)).matrix
    axis = pd.Series(np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0][:, 0], counts.index)
    return (axis - axis.min()) / np.ptp(axis), (axis > axis.median()).astype(str).astype("category")


def survival_of(counts, condition, outcomes):
    """All have a row for each patient."""
    pseudotime, subgroup = learnt_from(counts)
    predictors = [
        Predictor("pseudotime", "pseudotime", pseudotime, TOP_QUARTILE, is_slope=True),
        Predictor("subgroup", "subgroup", subgroup),
        Predictor("arm", "condition", condition, is_slope=condition.dtype == float),
    ]
    try:
        return survival_table(
            [row for each in predictors for row in assess_predictor(each, outcomes, outcomes[[]], 0).rows]
        )
    except UntestableError:
        return survival_table([])


def simulate(scenario, effect, rng):
    """Counts and a sheet, with covariates that have nothing to do with the condition."""
    patients, arms = scenario.patients, scenario.arms
    shape = len(arms), len(RATES)
    noise = SPREAD * (0.8 * rng.normal(size=shape)[patients] + 0.6 * rng.normal(size=shape))
    rates = RATES * np.exp(noise) * 2.0 ** (effect * np.outer(arms, LOG2_FCS))
    n_cells = CELLS * rng.lognormal(0, 0.4, len(arms)) * np.where(arms == 0, 1, scenario.yield_ratio)
    counts = pd.DataFrame(rng.multinomial(n_cells.astype(int), rates / rates.sum(axis=1, keepdims=True)))
    sheet = {
        "arm": arms if scenario.is_number else pd.Categorical(arms.astype(str)),
        "patient": pd.Categorical(patients.astype(str)),
        "batch": pd.Categorical(rng.permutation(len(arms)) % 3),
        "sex": pd.Categorical(rng.choice(["f", "m"], len(arms))[patients]),
        "age": rng.normal(55, 12, len(arms))[patients],
    }
    return counts, pd.DataFrame(sheet)


def abundance_trial(scenario, effect, rng):
    counts, sheet = simulate(scenario, effect, rng)
    found = abundance_of(counts, sheet, scenario.study)
    truth = effect * LOG2_FCS
    return {
        "found": is_found(abundance, scenario.study, abundance=found),
        "p": found["p"],
        "relative_p": found["relative_p"][truth == 0],
        "covered": (found["low"] <= truth) & (truth <= found["high"]),
    }


def confounding_trial(scenario, effect, rng, has_batch=False):
    """A planted batch is the condition, but for every tenth sample."""
    counts, sheet = simulate(scenario, effect, rng)
    if has_batch:
        sheet["batch"] = pd.Categorical((scenario.arms > 0.5) ^ (np.arange(len(sheet)) % 10 == 9))
    return {"found": is_confounded(counts, sheet, scenario.study)}


def covariate_trial(scenario, effect, rng):
    counts, sheet = simulate(scenario, effect, rng)
    pseudotime, subgroup = learnt_from(counts)
    covariates = sheet[["arm"]].assign(n_cells=counts.sum(axis=1))
    geometry = geometry_of_counts(counts.to_numpy(float))
    adjustment = adjustment_of(sheet, scenario.study)
    tests = associations(geometry, covariates, subgroup, pseudotime, adjustment, ONE_THREAD, PERMUTATIONS)
    return tests.query("covariate == 'arm'").set_index("against")["p"].to_dict()


def survival_trial(scenario, effect, rng):
    """Each patient has the condition of their first sample. About a third are censored."""
    counts, sheet = simulate(scenario, effect, rng)
    is_first = ~sheet["patient"].duplicated().to_numpy()
    counts = by_patient(counts, sheet["patient"]).loc[sheet["patient"][is_first]].reset_index(drop=True)
    ratio = HAZARD_RATIO**effect
    deaths = rng.exponential(ratio ** (0.5 - scenario.arms[is_first]))
    last_visits = rng.uniform(0, 3, len(deaths))
    outcomes = pd.DataFrame({"time": np.minimum(deaths, last_visits), "event": deaths < last_visits})
    found = survival_of(counts, sheet["arm"][is_first].reset_index(drop=True), outcomes)
    own = found.query("predictor == 'arm' and test == 'cox'")
    return {
        "found": is_found(survival, scenario.study, survival=found),
        "covered": (own["low"] <= ratio) & (ratio <= own["high"]),
    }


def trials(trial, scenario, effect, n_cohorts, **more):
    """Each thing that the trial measures, as a list over the cohorts."""
    found = [trial(scenario, effect, np.random.default_rng([effect, seed]), **more) for seed in range(n_cohorts)]
    return {name: [each[name] for each in found if name in each] for name in found[0]}


def abundance_rows(n_cohorts):
    for name, scenario in SCENARIOS.items():
        null, planted = (
            trials(abundance_trial, scenario, 0, n_cohorts),
            trials(abundance_trial, scenario, 1, n_cohorts // 4),
        )
        verdicts = percent(null["found"]), percent(planted["found"])
        yield name, *verdicts, share(null["p"]), share(planted["relative_p"]), percent(planted["covered"])


def confounding_rows(n_cohorts):
    for name, scenario in SCENARIOS.items():
        null, real = (trials(confounding_trial, scenario, effect, n_cohorts // 2) for effect in (0, 1))
        planted = trials(confounding_trial, scenario, 1, n_cohorts // 8, has_batch=True)
        yield name, *(percent(each["found"]) for each in (null, real, planted))


def covariate_rows(n_cohorts):
    for name, scenario in SCENARIOS.items():
        null = trials(covariate_trial, scenario, 0, n_cohorts)
        yield name, *(share(null[against]) for against in ("distances", "subgroup", "pseudotime"))


def survival_rows(n_cohorts):
    for name in (
        "6 samples",
        "12 samples",
        "30 samples",
        "200 samples",
        "30 samples, fourfold yield",
        "15 patients x 4 samples",
        "30 samples, a number",
    ):
        null = trials(survival_trial, SCENARIOS[name], 0, n_cohorts)
        planted = trials(survival_trial, SCENARIOS[name], 1, n_cohorts // 2)
        yield name, percent(null["found"]), percent(planted["found"]), percent(planted["covered"])


def shuffled_labels(column, patients, rng):
    """Within the patients who have several levels, and among the others.

    Beside pairs, the others draw theirs from all samples: were they all tumours, a shuffle among them would leave
    their true label in place.
    """
    labels = column.to_numpy(object, copy=True)
    rows_of = list(column.groupby(patients).indices.values())
    single = [rows for rows in rows_of if len(set(labels[rows])) == 1]
    pool = [labels[rows[0]] for rows in single] if len(single) == len(rows_of) else labels
    for rows, label in zip(single, rng.permutation(pool)):
        labels[rows] = label
    for rows in rows_of:
        labels[rows] = rng.permutation(labels[rows])
    return pd.Categorical(labels, column.cat.categories)


def shuffled_cells(counts, rng):
    """Each sample keeps its number of cells."""
    left = counts.sum().to_numpy(np.int64, copy=True)
    rows = []
    for size in counts.sum(axis=1).astype(int):
        rows.append(rng.multivariate_hypergeometric(left, size))
        left -= rows[-1]
    return pd.DataFrame(rows, counts.index, counts.columns)


def real_rows(n_shuffles):
    for name, (key, subject) in REAL.items():
        rng = np.random.default_rng(0)
        counts = read_counts(SHARED / f"data/composition/{name}_counts.csv")
        sheet = read_sheet(SHARED / f"data/composition/{name}_samples.csv")
        sheet = make_roster(sheet, StudyOptions(condition_key=key, subject_key=subject)).covariates
        study = Study(condition=key, subject=subject)
        patients = sheet[subject].array.codes if subject else np.arange(len(sheet))
        by_labels, by_cells, confounded = [], [], []
        for _ in range(n_shuffles):
            relabelled = sheet.assign(**{key: shuffled_labels(sheet[key], patients, rng)})
            by_labels.append(is_found(abundance, study, abundance=abundance_of(counts, relabelled, study)))
        for _ in range(n_shuffles // 2):
            mixed = shuffled_cells(counts, rng)
            by_cells.append(is_found(abundance, study, abundance=abundance_of(mixed, sheet, study)))
            confounded.append(is_confounded(mixed, sheet, study))
        yield name, *counts.shape, percent(by_labels), percent(by_cells), percent(confounded)


def followed_rows(n_shuffles):
    for name, (patient, state, condition) in FOLLOWED.items():
        rng = np.random.default_rng(0)
        obs = anndata.read_h5ad(SHARED / f"data/atlases/{name}.h5ad").obs
        sheet = obs.groupby(patient, observed=True).first().dropna(subset="event")
        counts = pd.crosstab(obs[patient], obs[state]).loc[sheet.index]
        outcomes = sheet[["survival_days", "event"]].set_axis(["time", "event"], axis=1).astype(float)
        found = []
        for _ in range(n_shuffles):
            shuffled = outcomes.iloc[rng.permutation(len(sheet))].set_axis(sheet.index)
            found.append(is_found(survival, Study(), survival=survival_of(counts, sheet[condition], shuffled)))
        yield name, len(sheet), percent(found)


@threadpool_limits.wrap(1)
def run(quick):
    n_cohorts = 40 if quick else 400
    header = ["Cohort", "Null: found", "Planted: found", "Null: p < 0.05", "Unchanged: relative p < 0.05", "Coverage"]
    table("Abundance", header, abundance_rows(n_cohorts))
    header = ["Cohort", "Null: found", "Disease, unrelated covariates: found", "Disease, planted batch: found"]
    table("Confounding", header, confounding_rows(n_cohorts // 2))
    table("Survival", ["Cohort", "Null: found", "Planted: found", "Coverage"], survival_rows(n_cohorts // 2))
    table(
        "Covariates: null p < 0.05", ["Cohort", "Distances", "Subgroup", "Pseudotime"], covariate_rows(n_cohorts // 4)
    )
    if SHARED.is_dir():
        header = ["Table", "Samples", "States", "Labels: abundance", "Cells: abundance", "Cells: confounding"]
        table("Real counts, shuffled: found", header, real_rows(n_cohorts // 4))
        table("Real follow-up, shuffled: found", ["Atlas", "Patients", "Survival"], followed_rows(n_cohorts // 4))
