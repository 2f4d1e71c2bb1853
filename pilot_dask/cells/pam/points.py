"""Cells prepared for one metric, from which any tile of dissimilarities can be computed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pilot_dask.cells.pam.strips import FLOAT32_SUMS, PANEL_COLUMNS, ROUNDED_ONCE
from pilot_dask.engine import Block, dense
from pilot_dask.engine.block import column_sums, stored_values
from pilot_dask.engine.blocks import even_spans
from pilot_dask.errors import InputError
from pilot_dask.kernels import dissimilarity as kernels
from pilot_dask.kernels.slabs import ROWS, SLAB_COLUMNS

KINDS = {
    "l1": kernels.L1,
    "l2": kernels.L2,
    "cosine": kernels.COSINE,
    "centered-cosine": kernels.HALF_COSINE,
    "pearson": kernels.PEARSON,
}
# Up to this share of non-zeros, visiting only those beats a dense product.
SPARSE_SHARE, FEWEST_SPARSE_FEATURES = 0.3, 64
# Up to this chance that another cell has a cell's stored feature too, visiting only the shared ones beats that.
SHARED_CHANCE = 0.125
# Up to this width a slab fits the fastest cache, and BLAS would spend its time packing the operands.
MOST_NARROW_FEATURES = 128
# With so few features, many pairs are too close for products, and their differences cost hardly more.
MOST_FEATURES_TO_SUBTRACT = 16
# The origin is moved to the median of about this many cells.
ORIGIN_CELLS = 255
# A centred cell is empty if less than this share of its squared norm is left. A sparse cell is never really centred:
# its norm is found as a difference, which keeps fewer digits.
DENSE_ROUNDING, SPARSE_ROUNDING = 1e-28, 1e-13
# Squares of values outside this range overflow float32, or vanish in it.
SMALLEST_VALUE, LARGEST_VALUE = 1e-15, 1e17
CACHE_LINE_BYTES = 64
# How many values of cells may be held dense at once, as in a panel.
DENSE_VALUES = 2**22


@dataclass(frozen=True)
class Panel:
    """Some cells, laid out to be the columns of many tiles.

    `layout` is what the quick kernel reads, and `values` the same cells in float64. `on_centre` is each cell's
    product with the `centre` of sparse points.
    """

    cells: np.ndarray
    values: np.ndarray | None
    layout: Any
    sizes: np.ndarray
    on_centre: np.ndarray | None = None


class Points(ABC):
    """`sizes` are the cells' L1 or squared L2 norms, or zeros where a tile needs none. An `is_empty` cell has no
    direction: it is at a right angle to all others, and at no distance from its like. A tile's entries are right to
    `precision`, as a share."""

    precision = FLOAT32_SUMS
    values: Any
    kind: int
    sizes: np.ndarray
    is_empty: np.ndarray
    nbytes: int

    @property
    def panel_width(self) -> int:
        """A panel's cells are held dense, so with very many features it has fewer of them."""
        return int(np.clip(DENSE_VALUES // self.values.shape[1], 1, PANEL_COLUMNS))

    @property
    def terms(self) -> int:
        """What `_quick` sums."""
        return kernels.GAPS if self.kind == kernels.L1 else kernels.PRODUCTS

    @abstractmethod
    def panel(self, cells: np.ndarray, dtype: type = np.float32) -> Panel: ...

    @abstractmethod
    def _quick(self, rows: np.ndarray, panel: Panel, tile: np.ndarray) -> None:
        """Fill the tile with the sums of the `terms`."""

    @abstractmethod
    def _dense_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A float64 matrix, and where the rows are in it."""

    def fill(self, rows: np.ndarray, panel: Panel, tile: np.ndarray) -> np.ndarray:
        """The dissimilarities from the cells `rows` to those of the panel, in `tile`."""
        self._quick(rows, panel, tile)
        marked = kernels.finish(tile, self.sizes[rows], panel.sizes, self.kind, self.terms)
        if len(marked):
            kernels.repair(*self._dense_rows(rows[marked]), panel.values, self.kind, tile, marked)
        return self._settle_empty(rows, panel.cells, tile)

    def exact(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A tile in float64."""
        return self.fill(rows, self.panel(columns, np.float64), np.empty((len(rows), len(columns))))

    def _settle_empty(self, rows: np.ndarray, columns: np.ndarray, tile: np.ndarray) -> np.ndarray:
        if self.kind > kernels.L2:
            is_empty_row, is_empty_column = self.is_empty[rows], self.is_empty[columns]
            right_angle = 0.5 if self.kind == kernels.HALF_COSINE else 1
            tile[is_empty_row] = np.where(is_empty_column, 0, right_angle)
            tile[:, is_empty_column] = np.where(is_empty_row, 0, right_angle)[:, None]
        return tile

    def __sizeof__(self) -> int:
        return self.nbytes


class DensePoints(Points):
    def __init__(self, cells: np.ndarray, kind: int, gene_means: np.ndarray) -> None:
        values = cells.astype(float, order="C")
        self.is_empty = np.zeros(len(cells), bool)
        if kind > kernels.L2:
            # These metrics are functions of the Euclidean distance between cells of length 1.
            rounding = DENSE_ROUNDING * _squared_norms(values)
            if kind == kernels.HALF_COSINE:
                values -= gene_means
            elif kind == kernels.PEARSON:
                values -= values.mean(axis=1, keepdims=True)
            scales, self.is_empty = _unit_scales(_squared_norms(values), rounding)
            values *= scales[:, None]
        self.values = values
        self.kind = kind
        self.nbytes = values.nbytes
        if self.terms != kernels.PRODUCTS and np.array_equal(values, values.astype(np.float32)):
            # Differences of cells that need no rounding keep their digits, so no pair counts as too close.
            self.sizes = np.zeros(len(cells))
            return
        # A shift changes no distance, and near the origin few digits are lost.
        values -= np.median(values[:: math.ceil(len(cells) / ORIGIN_CELLS)], axis=0)
        self.sizes = np.abs(values).sum(axis=1) if kind == kernels.L1 else _squared_norms(values)

    @property
    def terms(self) -> int:
        subtracts = self.kind != kernels.L1 and self.values.shape[1] <= MOST_FEATURES_TO_SUBTRACT
        return kernels.SQUARED_GAPS if subtracts else super().terms

    def panel(self, cells: np.ndarray, dtype: type = np.float32) -> Panel:
        values = self.values[cells]
        is_for_blas = self.terms == kernels.PRODUCTS and (ROWS == 1 or values.shape[1] > MOST_NARROW_FEATURES)
        layout = values.astype(dtype).T if is_for_blas else _slabs(values, dtype)
        return Panel(cells, values, layout, self.sizes[cells].astype(dtype))

    def exact(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        tile = np.empty((len(rows), len(columns)))
        kernels.direct_tile(self.values, rows, self.values[columns], self.kind, tile)
        return self._settle_empty(rows, columns, tile)

    def _quick(self, rows: np.ndarray, panel: Panel, tile: np.ndarray) -> None:
        if panel.layout.ndim == 2:
            np.matmul(self.values.take(rows, axis=0).astype(tile.dtype), panel.layout, out=tile)
        else:
            kernels.dense_tile(self.values, rows, panel.layout, self.terms, tile)

    def _dense_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.values, rows


class SparsePoints(Points):
    """A transformed cell is its row of `values`, less its `weight` times the dense `centre`."""

    def __init__(self, cells: sparse.csr_matrix, kind: int, gene_means: np.ndarray) -> None:
        n, width = cells.shape
        values = sparse.csr_matrix((cells.data.astype(float), cells.indices, cells.indptr), cells.shape)

        def row_sums(data: np.ndarray) -> np.ndarray:
            return sparse.csr_matrix((data, values.indices, values.indptr), values.shape) @ np.ones(width)

        if kind == kernels.PEARSON:
            self.centre = np.ones(width)
            self.weights = row_sums(values.data) / width
        else:
            self.centre = gene_means if kind == kernels.HALF_COSINE else np.zeros(width)
            self.weights = np.ones(n)
        self.sizes = row_sums(np.abs(values.data) if kind == kernels.L1 else values.data**2)
        self.is_empty = np.zeros(n, bool)
        if kind > kernels.L2:
            # |x - w c|^2 = |x|^2 + w (w |c|^2 - 2 x.c)
            change = self.weights * (self.weights * (self.centre @ self.centre) - 2 * (values @ self.centre))
            scales, self.is_empty = _unit_scales(self.sizes + change, SPARSE_ROUNDING * self.sizes)
            values.data *= np.repeat(scales, np.diff(values.indptr))
            self.weights = self.weights * scales
            self.sizes = np.ones(n)
        self.values = values
        self.kind = kind
        self.nbytes = values.data.nbytes + values.indices.nbytes

    def panel(self, cells: np.ndarray, dtype: type = np.float32) -> Panel:
        values = self._dense_rows(cells)[0]
        slabs = _slabs(values, dtype)
        return Panel(cells, values, slabs, self.sizes[cells].astype(dtype), (values @ self.centre).astype(dtype))

    def _quick(self, rows: np.ndarray, panel: Panel, tile: np.ndarray) -> None:
        is_l1 = self.kind == kernels.L1
        assert panel.on_centre is not None
        # What the stored values leave out: a column's whole norm for L1, else the row's share of the centre.
        if is_l1:
            base, factors = panel.sizes, np.ones(len(rows))
        else:
            base, factors = panel.on_centre, -self.weights[rows]
        csr = self.values
        kernels.sparse_tile(csr.data, csr.indices, csr.indptr, rows, panel.layout, base, factors, is_l1, tile)

    def _dense_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self.values[rows].toarray()
        if self.kind > kernels.COSINE:
            values -= np.outer(self.weights[rows], self.centre)
        return values, np.arange(len(rows))


class IndexedPoints(SparsePoints):
    """Cells that share few features. Each feature lists the cells that have it, so a pair costs only what it shares.

    That leaves nothing to vectorise, so float64 costs no more, and a tile is rounded only as it is stored.
    """

    precision = ROUNDED_ONCE
    panel_width = PANEL_COLUMNS

    def __init__(self, cells: sparse.csr_matrix, kind: int, gene_means: np.ndarray) -> None:
        super().__init__(cells, kind, gene_means)
        self.on_centre = self.values @ self.centre - self.weights * (self.centre @ self.centre)
        self.all_cells = self.panel(np.arange(cells.shape[0]))
        self.nbytes *= 2

    def panel(self, cells: np.ndarray, dtype: type = np.float32) -> Panel:
        return Panel(cells, None, self.values[cells].tocsc(), self.sizes[cells])

    def fill(self, rows: np.ndarray, panel: Panel, tile: np.ndarray) -> np.ndarray:
        precise = np.empty(tile.shape)
        self._quick(rows, panel, precise)
        marked = kernels.finish(precise, self.sizes[rows], panel.sizes, self.kind, self.terms)
        for line in marked:
            self._repair(rows[line], panel.cells, precise[line])
        tile[:] = precise
        return self._settle_empty(rows, panel.cells, tile)

    def exact(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if len(rows) <= len(columns):
            return super().exact(rows, columns)
        # The columns are few, and looking their features up in the index touches far less than reading every row.
        return self.fill(columns, self.all_cells, np.empty((len(columns), len(self.sizes))))[:, rows].T

    def _quick(self, rows: np.ndarray, panel: Panel, tile: np.ndarray) -> None:
        is_l1 = self.kind == kernels.L1
        if is_l1:
            np.add.outer(self.sizes[rows], panel.sizes, out=tile)
        else:
            # (x - v c) . (y - w c) = x.y - w x.c - v (y - w c).c
            np.multiply.outer(self.values[rows] @ self.centre, -self.weights[panel.cells], out=tile)
            tile -= np.outer(self.weights[rows], self.on_centre[panel.cells])
        kernels.add_shared_features(_arrays(self.values), rows, _arrays(panel.layout), is_l1, tile)

    def _repair(self, cell: int, others: np.ndarray, line: np.ndarray) -> None:
        """Compute a line's marks again. Nearly always there is just one, of the cell against itself."""
        line[others == cell] = 0
        marks = np.flatnonzero(line == kernels.MARK)
        for some in even_spans(len(marks), super().panel_width):
            close_cells, _ = self._dense_rows(others[marks[some]])
            distances = np.empty((1, len(close_cells)))
            kernels.direct_tile(*self._dense_rows(np.array([cell])), close_cells, self.kind, distances)
            line[marks[some]] = distances[0]


def make_points(cells: Block, metric: str, gene_means: np.ndarray | None = None) -> Points:
    """`gene_means` are what `centered-cosine` subtracts; by default those of these cells."""
    require_finite(cells)
    kind = KINDS[metric]
    if gene_means is None:
        gene_means = column_sums(cells) / cells.shape[0] if kind == kernels.HALF_COSINE else np.zeros(0)
    n_stored = np.count_nonzero(stored_values(cells))
    if cells.shape[1] < FEWEST_SPARSE_FEATURES or n_stored > SPARSE_SHARE * cells.shape[0] * cells.shape[1]:
        return DensePoints(dense(cells), kind, gene_means)
    cells = sparse.csr_matrix(cells)
    share_of_cells = np.bincount(cells.indices) / cells.shape[0]
    if share_of_cells @ share_of_cells < SHARED_CHANCE * share_of_cells.sum():
        return IndexedPoints(cells, kind, gene_means)
    return SparsePoints(cells, kind, gene_means)


def require_finite(cells: Block) -> None:
    values = stored_values(cells)
    extreme = np.abs([values.min(initial=0), values.max(initial=0)]).max()
    if not np.isfinite(extreme):
        raise InputError("The cells hold NaN or infinite values. Remove those cells, or fill the values in.")
    if extreme > LARGEST_VALUE or 0 < extreme < SMALLEST_VALUE:
        raise InputError(f"The cells' largest value is {extreme:g}, whose square is beyond float32. Rescale them.")


def _arrays(matrix: sparse.csr_matrix | sparse.csc_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.data, matrix.indices, matrix.indptr


def _squared_norms(cells: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", cells, cells)


def _unit_scales(squares: np.ndarray, rounding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factor that gives each cell a length of 1, or 0 for an empty cell; and which those are."""
    is_empty = squares <= rounding
    return 1 / np.sqrt(np.where(is_empty, np.inf, squares)), is_empty


def _slabs(cells: np.ndarray, dtype: type) -> np.ndarray:
    """The cells as (slab, feature, column), starting on a cache line so that no vector straddles two."""
    shape = math.ceil(len(cells) / SLAB_COLUMNS), cells.shape[1], SLAB_COLUMNS
    size = math.prod(shape)
    padded = np.zeros(size + CACHE_LINE_BYTES, dtype)
    first = -padded.ctypes.data % CACHE_LINE_BYTES // padded.itemsize
    slabs = padded[first : first + size].reshape(shape)
    for slab, start in zip(slabs, range(0, len(cells), SLAB_COLUMNS)):
        slab[:, : len(cells) - start] = cells[start : start + SLAB_COLUMNS].T
    return slabs
