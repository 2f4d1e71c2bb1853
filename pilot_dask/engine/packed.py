"""Sparse counts kept on the workers in three bytes each, where inflating the file again would take far longer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pilot_dask.engine.blocks import Blocks
from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.tasks import Step


@dataclass(frozen=True)
class _Packed:
    """A CSR block. Its values are those of `small`, except for the `odd_values` that no byte holds."""

    small: np.ndarray
    odd_places: np.ndarray
    odd_values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: tuple[int, int]

    def __sizeof__(self) -> int:
        return sum(each.nbytes for each in (self.small, self.odd_places, self.odd_values, self.indices, self.indptr))


def packed_bytes(cells: sparse.csr_matrix) -> int:
    return _pack(cells).__sizeof__()


def kept_packed(blocks: Blocks, engine: Engine, label: str) -> Blocks:
    """The same sparse matrix, read once."""
    return replace(blocks, steps=[Step(_unpack, kept) for kept in engine.persist(blocks.each(_pack), label)])


def _pack(block: sparse.csr_matrix) -> _Packed:
    with np.errstate(invalid="ignore"):
        small = block.data.astype(np.uint8)
    odd_places = np.flatnonzero(small != block.data)
    indices = block.indices.astype(np.min_scalar_type(block.shape[1]))
    return _Packed(small, odd_places, block.data[odd_places], indices, block.indptr, block.shape)


def _unpack(packed: _Packed) -> sparse.csr_matrix:
    values = packed.small.astype(packed.odd_values.dtype)
    values[packed.odd_places] = packed.odd_values
    return sparse.csr_matrix((values, packed.indices.astype(packed.indptr.dtype), packed.indptr), packed.shape)
