"""Where work runs: tasks, row blocks, schedulers and progress. No biology."""

from pilot_dask.engine.block import Block, dense
from pilot_dask.engine.blocks import Blocks, as_blocks
from pilot_dask.engine.scheduler import ClientLike, Engine, engine_for
from pilot_dask.engine.tasks import Step, Task, share, task

__all__ = [
    "Block",
    "Blocks",
    "ClientLike",
    "Engine",
    "Step",
    "Task",
    "as_blocks",
    "dense",
    "engine_for",
    "share",
    "task",
]
