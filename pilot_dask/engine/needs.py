"""Keeping a command within its memory: what it needs, against what it is allowed, before any work starts."""

from dataclasses import dataclass, replace

from pilot_dask.engine.memory import BASELINE_BYTES, process_memory, require_memory
from pilot_dask.engine.scheduler import ClientLike, Engine, engine_for

MB = 10**6
# A first command on a tiny atlas and one thread, and the part of that which is imported as its input is opened.
SMALLEST_COMMAND, IMPORTED_EARLY = 700 * MB, 250 * MB
# The blocks that one more thread has in hand.
THREAD_BYTES = 50 * MB
# With a second thread comes a second process, which draws figures.
PAINTER_BYTES = 100 * MB
# A cell's name as a Python string, with the tables that pandas and zarr make of all names to check and store them.
NAME_BYTES = 170


@dataclass(frozen=True)
class Need:
    """The bytes that some work needs beyond those of the smallest command.

    Attributes
    ----------
    work
        What it is, to start a sentence: "Comparing 9,000 samples".
    held
        What the command's own process holds.
    in_tasks
        The least that the tasks of its largest stage hold together. Given more room, they may use it to be faster.
    per_thread
        What each task at work holds besides.
    remedy
        How the user can make the work smaller: "use fewer states".
    """

    work: str = ""
    held: float = 0
    in_tasks: float = 0
    per_thread: float = 0
    remedy: str = ""

    def plus(self, other: "Need") -> "Need":
        """With another stage of the same command. What they hold adds up, but their tasks never run together."""
        return Need(
            self.work,
            self.held + other.held,
            max(self.in_tasks, other.in_tasks),
            max(self.per_thread, other.per_thread),
            max(self, other, key=lambda need: need.total if need.remedy else -1).remedy,
        )

    @property
    def total(self) -> float:
        return self.held + self.in_tasks + self.per_thread


def engine_within_memory(client: ClientLike, need: Need) -> Engine:
    """The engine for this work: with as many of its threads as fit, and knowing what is left for its tasks.

    Work that does not fit on one thread is refused, with the size that it needs.
    """
    engine = engine_for(client)
    # Some formats cannot be read in parts, and are in memory by now.
    loaded = max(process_memory() - engine.memory_at_start - IMPORTED_EARLY, 0)
    held = need.held + loaded
    working = 0.0
    if engine.client is None:
        working = need.in_tasks + need.per_thread
    elif engine.n_local_workers:
        working = engine.n_local_workers * BASELINE_BYTES + need.in_tasks + engine.slots * need.per_thread
    # The report's libraries come only when the tasks are done.
    least = held + max(SMALLEST_COMMAND, BASELINE_BYTES + working)
    require_memory(least, engine.memory, need.work, need.remedy)

    # A cluster's threads are its own business; this process then starts none.
    thread_bytes = THREAD_BYTES + need.per_thread if engine.client is None else 0
    threads = engine.threads
    while threads > 1 and least + PAINTER_BYTES + (threads - 1) * thread_bytes > engine.memory:
        threads -= 1
    for_threads = PAINTER_BYTES + (threads - 1) * thread_bytes if threads > 1 else 0
    return replace(engine, threads=threads, reserved=int(held + for_threads))


def need_to_write_atlas(n_cells: int, n_columns: int) -> Need:
    """The matrices are streamed, but the table of cells is written whole."""
    # Each column is there as it was read and as it is stored, at up to eight bytes a cell but mostly two.
    return Need(f"Writing an atlas of {n_cells:,} cells", held=n_cells * (NAME_BYTES + 8 * n_columns))
