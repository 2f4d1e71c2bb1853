import time

import numpy as np
import pytest

from pilot_dask.engine import Engine, as_blocks, progress


def slowly(parts, seconds):
    for _ in parts:
        time.sleep(seconds)


@pytest.fixture
def shown(monkeypatch):
    """The shares that each progress went through."""
    shares, advance = [], progress.Progress.advance

    def noted(self, *arguments):
        advance(self, *arguments)
        shares.append(self.done / self.total)

    monkeypatch.setattr(progress.Progress, "advance", noted)
    return shares


def test_one_long_task_shows_each_block_on_threads(shown):
    Engine().compute([as_blocks(np.zeros((10, 1)), 1).lane(slowly, 0)], "Work")
    np.testing.assert_allclose(shown, np.arange(11) / 10)


def test_one_long_task_shows_its_progress_from_a_worker(shown, two_workers):
    Engine(two_workers.client).compute([as_blocks(np.zeros((10, 1)), 1).lane(slowly, 0.5)], "Work")
    assert any(0 < share < 1 for share in shown)
    assert shown == sorted(shown)
