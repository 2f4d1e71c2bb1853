"""Each cell's nearest neighbours in its image, and how often each pair of states is side by side."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pilot_dask.cells.grouped import group_members
from pilot_dask.cells.surroundings import N_RINGS
from pilot_dask.engine import Engine, task

N_NEIGHBOURS = 10
# Cells as near as the tenth are neighbours too, up to this many. On a grid, a choice among them would follow the axes.
MAX_NEIGHBOURS = 16
TIE = 1e-4
# In a smaller image every cell is beside every other.
FEWEST_CELLS = N_NEIGHBOURS + 2
NOBODY = -1
CELLS_PER_TASK = 50_000


@dataclass(frozen=True)
class Neighbours:
    """Cells that have no place in a large enough image have `NOBODY` for every neighbour, and are in no sum.

    Attributes
    ----------
    states
        Cells x `MAX_NEIGHBOURS`: the neighbours' states, in falling order.
    rings
        Each cell's ring.
    observed, expected
        Rings x samples x pairs of states, as `np.triu_indices` lists them: the contacts, and as many as there would
        be if each image's cells traded places at random.
    """

    states: np.ndarray
    rings: np.ndarray
    observed: np.ndarray
    expected: np.ndarray

    @property
    def is_placed(self) -> np.ndarray:
        return self.states[:, 0] != NOBODY


def find_neighbours(
    positions: np.ndarray, images: np.ndarray, samples: np.ndarray, states: np.ndarray, n_states: int, engine: Engine
) -> Neighbours:
    """No image has cells of two samples. A cell whose image is -1 takes no part."""
    batches = _batches(images)
    tasks = [task(_in_images, positions[rows], images[rows], samples[rows], states[rows], n_states) for rows in batches]
    sums = np.zeros((2, N_RINGS, int(samples.max()) + 1, n_states * (n_states + 1) // 2))
    found = Neighbours(_nobody(len(samples)), np.zeros(len(samples), np.int8), *sums)
    for rows, part in zip(batches, engine.compute(tasks, "Neighbours")):
        own_samples = np.unique(samples[rows])
        found.states[rows] = part.states
        found.rings[rows] = part.rings
        found.observed[:, own_samples] += part.observed
        found.expected[:, own_samples] += part.expected
    return found


def neighbour_shares(states: np.ndarray, n_states: int) -> np.ndarray:
    """Cells x states, from rows of `Neighbours.states`."""
    # NOBODY lands in a spare first column.
    places = np.arange(len(states))[:, None] * (n_states + 1) + states + 1
    counts = np.bincount(places.ravel(), minlength=len(states) * (n_states + 1)).reshape(len(states), -1)[:, 1:]
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _batches(images: np.ndarray) -> list[np.ndarray]:
    """The rows of runs of whole images."""
    in_order = np.argsort(images, kind="stable")[np.count_nonzero(images < 0) :]
    if not len(in_order):
        return []
    sizes = np.bincount(images[in_order])
    batch_of_image = (sizes.cumsum() - sizes) // CELLS_PER_TASK
    return np.split(in_order, np.flatnonzero(np.diff(batch_of_image[images[in_order]])) + 1)


def _in_images(
    positions: np.ndarray, images: np.ndarray, samples: np.ndarray, states: np.ndarray, n_states: int
) -> Neighbours:
    own_samples = np.unique(samples, return_inverse=True)[1]
    sums = np.zeros((2, N_RINGS, own_samples.max() + 1, n_states, n_states))
    neighbours = _nobody(len(states))
    rings = np.zeros(len(states), np.int8)
    for _, rows in group_members(images):
        rows = rows[_is_apart(positions[rows])]
        if len(rows) < FEWEST_CELLS:
            continue
        own_states = states[rows].astype(np.intp)
        neighbours[rows] = _neighbour_states(positions[rows], own_states)
        rings[rows] = _rings(positions[rows])
        places = rings[rows] * np.intp(n_states) + own_states
        sums[0, :, own_samples[rows[0]]] += _observed(places, neighbours[rows], n_states)
        sums[1, :, own_samples[rows[0]]] += _expected(places, n_states)
    # Most neighbours are mutual, so a contact is counted half from either side.
    first, second = np.triu_indices(n_states)
    by_pair = (sums[..., first, second] + sums[..., second, first]) / np.where(first == second, 4, 2)
    return Neighbours(neighbours, rings, *by_pair)


def _nobody(n_cells: int) -> np.ndarray:
    return np.full((n_cells, MAX_NEIGHBOURS), NOBODY, np.int8)


def _is_apart(points: np.ndarray) -> np.ndarray:
    """More cells on one spot than a cell has neighbours: that spot stands for a missing position."""
    if len(np.unique(points[:, 0])) + N_NEIGHBOURS > len(points):
        return np.ones(len(points), bool)
    order = np.lexsort(points.T)
    spots = np.append(0, np.diff(points[order], axis=0).any(axis=1).cumsum())
    is_apart = np.empty(len(points), bool)
    is_apart[order] = np.bincount(spots)[spots] <= N_NEIGHBOURS
    return is_apart


def _neighbour_states(points: np.ndarray, states: np.ndarray) -> np.ndarray:
    tree = KDTree(points, balanced_tree=False)
    found = _nobody(len(points))
    # Each query also finds the cell itself. Only the cells whose eleventh neighbour ties with the tenth look further.
    rows = np.arange(len(points))
    for n_wanted in (N_NEIGHBOURS + 1, MAX_NEIGHBOURS):
        distances, nearest = tree.query(points[rows], min(n_wanted + 1, len(points)))
        is_near = distances <= distances[:, N_NEIGHBOURS, None] * (1 + TIE)
        near_states = np.where(is_near & (nearest != rows[:, None]), states[nearest], NOBODY).astype(np.int8)
        falling = np.sort(near_states, axis=1)[:, :0:-1]
        found[rows, : falling.shape[1]] = falling
        rows = rows[is_near[:, -1]]
    return found


def _rings(points: np.ndarray) -> np.ndarray:
    """With equally many cells in each. They stay as they are when the image is moved, turned or rescaled."""
    radii = np.linalg.norm(points - points.mean(axis=0), axis=1)
    return np.searchsorted(np.quantile(radii, np.arange(1, N_RINGS) / N_RINGS) * (1 + TIE), radii)


def _observed(places: np.ndarray, neighbours: np.ndarray, n_states: int) -> np.ndarray:
    """Rings x states x their neighbours' states. Every cell's neighbours together count as `N_NEIGHBOURS`."""
    is_somebody = neighbours != NOBODY
    n_neighbours = is_somebody.sum(axis=1)
    pairs = (places[:, None] * n_states + neighbours)[is_somebody]
    weights = np.repeat(N_NEIGHBOURS / n_neighbours, n_neighbours)
    return np.bincount(pairs, weights, N_RINGS * n_states**2).reshape(N_RINGS, n_states, n_states)


def _expected(places: np.ndarray, n_states: int) -> np.ndarray:
    counts = np.bincount(places, minlength=N_RINGS * n_states).reshape(N_RINGS, n_states)
    # A cell is not its own neighbour.
    others = (counts.sum(axis=0) - np.eye(n_states)).clip(0) / (len(places) - 1)
    return N_NEIGHBOURS * counts[:, :, None] * others
