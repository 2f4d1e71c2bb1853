"""Modules of genes whose curves have the same shape."""

import numpy as np
import pandas as pd

from pilot_dask.curves import TIMES, scaled_curves_of

# The curves of a module all correlate at least this well.
MIN_CORRELATION = 0.6


def gene_modules(trends: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From one state's significant trends: each gene's module, and each module's shape and switching time."""
    from scipy.cluster import hierarchy

    curves = scaled_curves_of(trends)
    # Scaled parabolas differ in one angle only, so rounding leaves a few hundred to cluster, however many genes.
    _, first, kind = np.unique(curves[:, [0, 50]].round(2) + 0.0, axis=0, return_index=True, return_inverse=True)
    labels = np.ones(1, int)
    if len(first) > 1:
        tree = hierarchy.linkage(curves[first], "complete", "correlation")
        labels = hierarchy.fcluster(tree, 1 - MIN_CORRELATION, "distance")
    labels = labels[kind.ravel()]

    summary = pd.DataFrame([_describe(curves[labels == label]) for label in np.unique(labels)], np.unique(labels))
    summary = summary.sort_values(["shape", "switching_time"], ascending=[False, True])
    summary.insert(0, "module", [f"M{at + 1}" for at in range(len(summary))])
    summary.insert(0, "state", trends["state"].iloc[0])
    members = trends[["state", "feature", "symbol"]].assign(
        **summary.loc[labels, ["module", "shape"]].set_axis(trends.index)
    )
    return members.iloc[np.lexsort([curves[:, 50], summary.index.get_indexer(labels)])], summary


def _describe(curves: np.ndarray) -> dict[str, object]:
    """A rise or fall switches where it is half done, and a transient module at its turn."""
    curve = curves.mean(axis=0)
    rise = curve[-1] - curve[0]
    if abs(rise) < np.ptp(curve) / 2:
        turn = np.abs(curve - curve[0]).argmax()
        shape, direction, time = "transient", "up" if curve[turn] > curve[0] else "down", TIMES[turn]
    else:
        shape = direction = "up" if rise > 0 else "down"
        time = TIMES[np.argmax((curve - curve[0]) / rise >= 0.5)]
    return {"shape": shape, "direction": direction, "switching_time": time, "n_genes": len(curves)}
