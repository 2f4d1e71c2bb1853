import numpy as np
import pytest
from scipy import sparse

from pilot_dask.engine import Engine, as_blocks
from pilot_dask.engine.packed import kept_packed


@pytest.mark.parametrize("width", [255, 256, 257, 70_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_value_comes_back(width, dtype):
    values = np.zeros((9, width), dtype)
    values[:8, -1] = [1, 255, 256, 0.5, -3, np.nan, np.inf, 2**24 - 1]
    values[::2, 0] = 7
    [found] = Engine().compute([kept_packed(as_blocks(sparse.csr_matrix(values), 4), Engine(), "").whole()])
    np.testing.assert_array_equal(found.toarray(), values, strict=True)
