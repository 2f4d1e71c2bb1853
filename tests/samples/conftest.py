import anndata
import numpy as np
import pandas as pd
import pytest

N_STATES, N_FEATURES = 5, 8


@pytest.fixture(scope="session")
def make_cohort():
    """Patients who all differ a little. The odd ones are cases, whose state `t2` is shifted, wider or more common."""

    def make(n_samples=16, shift=0.0, widening=1.0, log_fold=0.0, sizes=(300, 300), seed=0):
        rng = np.random.default_rng(seed)
        centres = rng.normal(0, 4, (N_STATES, N_FEATURES))
        cells, labels = [], []
        for sample in range(n_samples):
            is_case = sample % 2
            shares = np.geomspace(1, 0.05, N_STATES) * rng.lognormal(0, 0.2, N_STATES)
            shares[2] *= np.exp(log_fold * is_case)
            states = rng.choice(N_STATES, sizes[is_case], p=shares / shares.sum())
            noise = rng.normal(size=(len(states), N_FEATURES))
            if is_case:
                noise[states == 2, 0] = noise[states == 2, 0] * widening + shift
            cells.append(centres[states] + noise + rng.normal(0, 0.1, N_FEATURES))
            labels += [(f"s{sample}", f"t{state}", ("control", "case")[is_case]) for state in states]
        obs = pd.DataFrame(labels, columns=["sample", "cell_type", "condition"]).rename(index=str)
        return anndata.AnnData(obs=obs, obsm={"X_pca": np.concatenate(cells).astype(np.float32)})

    return make
