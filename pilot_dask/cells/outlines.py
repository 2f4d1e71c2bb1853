"""From landmarks back to cells: which landmarks share cells, and which cells lie in a region of landmarks."""

import numpy as np
from scipy import sparse

from pilot_dask.cells.landmarks import Landmarks
from pilot_dask.engine import Blocks, Engine, share

NO_REGION = -1
# A cell lies in a region that has more than this much of it: under half, since a region's faint rim is missed.
INSIDE = 0.4


def shared_cells(landmarks: Landmarks, cells: np.ndarray) -> np.ndarray:
    """Landmarks x landmarks: the sum, over some cells, of the products of their shares."""
    shares = _shares(landmarks.frame(cells), landmarks)
    return (shares.T @ shares).toarray()


def cells_in_regions(
    landmarks: Landmarks, region_of_landmark: np.ndarray, blocks: Blocks, engine: Engine
) -> np.ndarray:
    """Each cell's region, or `NO_REGION`, in one pass."""
    if (region_of_landmark == NO_REGION).all():
        return np.full(blocks.n_rows, NO_REGION, np.int16)
    members = (region_of_landmark[:, None] == np.arange(region_of_landmark.max() + 1)).astype(float)
    tasks = landmarks.frame.blocks(blocks).each(_regions, share(landmarks), members)
    return np.concatenate(engine.compute(tasks, "Outlining"))


def _regions(framed: np.ndarray, landmarks: Landmarks, members: np.ndarray) -> np.ndarray:
    inside = _shares(framed, landmarks) @ members
    return np.where(inside.max(axis=1) > INSIDE, inside.argmax(axis=1), NO_REGION).astype(np.int16)


def _shares(framed: np.ndarray, landmarks: Landmarks) -> sparse.csr_matrix:
    nearest, shares = landmarks.share(framed, np.zeros(len(framed), np.int8))
    starts = np.arange(len(framed) + 1) * nearest.shape[1]
    return sparse.csr_matrix((shares.ravel(), nearest.ravel(), starts), (len(framed), len(landmarks.centres)))
