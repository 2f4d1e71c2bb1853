"""The curves that a table of trends describes, from its columns of coefficients."""

import numpy as np
import pandas as pd

COEFFICIENTS = ["intercept", "linear", "quadratic"]
TIMES = np.linspace(0, 1, 101)


def curves_of(trends: pd.DataFrame) -> np.ndarray:
    """Each row's value at `TIMES`."""
    return trends[COEFFICIENTS].to_numpy(float) @ TIMES ** np.arange(3)[:, None]


def scaled_curves_of(trends: pd.DataFrame) -> np.ndarray:
    curves = curves_of(trends)
    return (curves - curves.mean(axis=1, keepdims=True)) / curves.std(axis=1, keepdims=True)
