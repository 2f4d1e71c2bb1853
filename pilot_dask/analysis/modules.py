"""Modules of genes whose curves have the same shape."""

import numpy as np
import pandas as pd

from pilot_dask.curves import COEFFICIENTS, TIMES, is_covered, patterns_of, powers

# The curves of a module all correlate at least this well.
MIN_CORRELATION = 0.6
SHAPES = {"up": "up", "down": "down", "peak": "transient", "dip": "transient"}
DIRECTIONS = {"up": "up", "down": "down", "peak": "up", "dip": "down"}


def gene_modules(trends: pd.DataFrame, sample_times: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From one state's significant trends: each gene's module, and each module's shape and switching time."""
    times = trends["start"].iloc[0] + TIMES * (trends["end"].iloc[0] - trends["start"].iloc[0])
    curves = trends[COEFFICIENTS].to_numpy(float) @ powers(times).T
    curves = (curves - curves.mean(axis=1, keepdims=True)) / curves.std(axis=1, keepdims=True)

    # Genes of different patterns never share a module, so that its shape is true of each of them.
    patterns = trends["pattern"].to_numpy()
    labels = np.zeros(len(trends), int)
    for pattern in SHAPES:
        if (patterns == pattern).any():
            labels[patterns == pattern] = labels.max() + _clusters(curves[patterns == pattern])

    kinds = np.unique(labels)
    summary = pd.DataFrame([_describe(curves[labels == label], times, sample_times) for label in kinds], kinds)
    summary = summary.sort_values(["shape", "switching_time", "direction"], ascending=[False, True, False])
    summary.insert(0, "module", [f"M{number}" for number in range(1, len(summary) + 1)])
    summary.insert(0, "state", trends["state"].iloc[0])

    own_module = summary.loc[labels, ["module", "shape"]].set_axis(trends.index)
    members = trends[["state", "feature", "symbol"]].join(own_module)
    return members.iloc[np.lexsort([curves[:, len(times) // 2], summary.index.get_indexer(labels)])], summary


def _clusters(curves: np.ndarray) -> np.ndarray:
    """Numbered from 1."""
    from scipy.cluster import hierarchy

    # Scaled parabolas differ in one angle only, so rounding leaves a few hundred to cluster, however many genes.
    # Adding zero makes -0.0 equal to 0.0.
    outlines = curves[:, [0, curves.shape[1] // 2]].round(2) + 0.0
    _, first, kind = np.unique(outlines, axis=0, return_index=True, return_inverse=True)
    if len(first) == 1:
        return np.ones(len(curves), int)
    tree = hierarchy.linkage(curves[first], "complete", "correlation")
    return hierarchy.fcluster(tree, 1 - MIN_CORRELATION, "distance")[kind.ravel()]


def _describe(curves: np.ndarray, times: np.ndarray, sample_times: np.ndarray) -> dict[str, object]:
    """A rise or fall switches where it is half done, and a transient module at its turn; unknown if in a gap."""
    curve = curves.mean(axis=0)
    pattern = patterns_of(curve[0], curve.min(), curve.max(), curve[-1]).item()
    if pattern == "peak":
        time = times[curve.argmax()]
    elif pattern == "dip":
        time = times[curve.argmin()]
    else:
        time = times[np.argmax((curve - curve[0]) / (curve[-1] - curve[0]) >= 0.5)]
    is_seen = is_covered(sample_times)[np.abs(TIMES - time).argmin()]
    return {
        "shape": SHAPES[pattern],
        "direction": DIRECTIONS[pattern],
        "switching_time": time if is_seen else np.nan,
        "n_genes": len(curves),
    }
