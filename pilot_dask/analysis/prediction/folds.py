"""Who is held out together, and how the labels may be shuffled. Patients are numbered from 0, and stay whole."""

import numpy as np

from pilot_dask.analysis.design import shuffles_within
from pilot_dask.analysis.prediction.ridge import samples_by_patient

# The folds are repeated until about this many patients have been held out: a large cohort's figure is steady anyway.
PATIENTS_HELD_OUT = 1_000
MAX_REPEATS = 10


def default_repeats(n_patients: int) -> int:
    return int(np.clip(round(PATIENTS_HELD_OUT / n_patients), 1, MAX_REPEATS))


def stratified_folds(labels: np.ndarray, patients: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each sample's fold. The patients are lined up by their labels, and dealt out like cards."""
    n_samples = np.bincount(patients)
    means = [np.bincount(patients, column) / n_samples for column in labels.T]
    lined_up = np.lexsort([rng.random(len(n_samples)), *reversed(means)])
    # Each round of the deal goes in an order of its own, or numbers without ties would always fall alike.
    n_rounds = -(-len(lined_up) // n_folds)
    deal = rng.permuted(np.tile(np.arange(n_folds), (n_rounds, 1)), axis=1).ravel()
    fold_of_patient = np.empty(len(lined_up), int)
    fold_of_patient[lined_up] = deal[: len(lined_up)]
    return fold_of_patient[patients]


def shuffled_labellings(
    labels: np.ndarray, patients: np.ndarray, sites: np.ndarray, n_shuffles: int, rng: np.random.Generator
) -> np.ndarray:
    """Samples x shuffles: whose label each sample gets. Labels move between whole patients of the same site."""
    first_sample = np.unique(patients, return_index=True)[1]
    if (labels == labels[first_sample[patients]]).all():
        donors = shuffles_within(sites[first_sample], n_shuffles, rng)
        return first_sample[donors.T[patients]]

    # Labels that vary within patients go to another with as many samples, and in any order.
    labellings = np.empty((len(patients), n_shuffles), np.intp)
    for samples in samples_by_patient(patients):
        donors = shuffles_within(sites[samples[:, 0]], n_shuffles, rng)
        labellings[samples] = rng.permuted(samples[donors], axis=2).transpose(1, 2, 0)
    return labellings
