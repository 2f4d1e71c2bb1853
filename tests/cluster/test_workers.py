"""Workers that share the work, die, join late or are wrong."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import flowio
import fsspec
import numpy as np
import pytest
from dask.utils import key_split
from distributed import Client, LocalCluster, SchedulerPlugin, WorkerPlugin
from scipy import sparse

import pilot_dask
from pilot_dask import InputError
from pilot_dask.analysis.prediction.targets import Classes
from pilot_dask.analysis.prediction.validation import Labelled, cross_validate, fold_learners
from pilot_dask.cells.draw import draw_cells
from pilot_dask.cells.landmarks import learn_landmarks
from pilot_dask.cells.medians import grouped_medians
from pilot_dask.cells.moments import grouped_means, grouped_scatter
from pilot_dask.cells.neighbours import find_neighbours
from pilot_dask.cells.pca import principal_axes
from pilot_dask.cells.profiles import Labels, Pool, Reading, profile_passes
from pilot_dask.cells.variable_genes import variable_genes
from pilot_dask.engine import Engine, as_blocks, share, task
from pilot_dask.engine.block import column_sums
from pilot_dask.engine.packed import kept_packed

RNG = np.random.default_rng(0)
CELLS, GROUPS = RNG.normal(size=(4000, 8)), RNG.integers(0, 5, 4000)
COUNTS = RNG.poisson(RNG.gamma(2, 1, 200), (4000, 200))
PROPORTIONS, COST = RNG.dirichlet(np.ones(40), 300), 1 - np.eye(40)
BLOCKS = as_blocks(CELLS, 250)
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def gene_pass(engine):
    labels = Labels(np.arange(4000) % 7, 7, [GROUPS], [5])
    passes = profile_passes(as_blocks(COUNTS, 250), Reading("counts", 200), labels, [Pool("first", 0, (0,))], engine)
    return engine.compute([next(passes)["first"]])[0].means


def moments(engine):
    return grouped_scatter(BLOCKS, GROUPS, grouped_means(BLOCKS, GROUPS, 5, engine)[0], engine)


def soft_counts(engine):
    return learn_landmarks(draw_cells(BLOCKS, GROUPS, None, 1_000, Engine()), 40).soft_counts(BLOCKS, GROUPS, 5, engine)


def contacts(engine):
    images = np.arange(200_000) // 25_000
    positions = np.random.default_rng(0).random((len(images), 2))
    return find_neighbours(positions, images, images, np.resize(GROUPS, len(images)), 5, engine).observed


def shuffled_folds(engine):
    patients = np.arange(40)
    learners = fold_learners(CELLS[:40], patients, np.array([patients % 5]), Engine())
    labelled = Labelled(Classes(patients % 2, 2), patients, 0 * patients)
    return cross_validate(learners, CELLS[:40], labelled, 999, 0, engine).metrics["p"]


def packed_counts(engine):
    kept = kept_packed(as_blocks(sparse.csr_matrix(COUNTS), 250), engine, "Reading")
    return engine.reduce(kept.each(column_sums))


# Each heavy stage, and the name of the tasks that do its work.
STAGES = {
    "medians": ("survey", lambda engine: grouped_medians(BLOCKS, GROUPS, 5, engine)),
    "pca": ("gram", lambda engine: principal_axes(BLOCKS, 3, engine)[1]),
    "pam": ("revised", lambda engine: pilot_dask.pam(CELLS, 5, client=engine).labels),
    "moments": ("sum_groups", moments),
    "transport": ("emd_tile", lambda engine: pilot_dask.pairwise_emd(PROPORTIONS, COST, client=engine)),
    "gene pass": ("sum_lane", gene_pass),
    "variable genes": ("gene_sums", lambda engine: variable_genes(as_blocks(COUNTS, 250), 20, engine)),
    "landmarks": ("sum_groups", soft_counts),
    "neighbours": ("in_images", contacts),
    "folds": ("score_refitted", shuffled_folds),
    "kept counts": ("pack", packed_counts),
}


@pytest.fixture(scope="module")
def cluster():
    with (
        # Dask gives up a worker that is away 15 s after a death, as it is when a later test has killed it again.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **ON_LOOPBACK) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


class Witness(SchedulerPlugin):
    """Notes the worker that finished each task of one name."""

    name = "witness"

    def __init__(self, cluster, task_name):
        self.task_name, self.workers = task_name, []
        cluster.scheduler.plugins[self.name] = self

    def transition(self, key, start, finish, *_, worker=None, **__):
        if finish == "memory" and key_split(key) == self.task_name:
            self.workers.append(worker)


def arm(client, name, mark, nth=1):
    """The first worker to start its `nth` task of this name is killed, and leaves `mark`."""

    class Killer(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing" and key_split(key) == name
            if self.started == nth:
                try:
                    mark.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(Killer(), name="killer")


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_uses_all_workers_and_survives_one(stage, client, tmp_path):
    name, compute = STAGES[stage]
    expected = compute(Engine())

    def workers_used():
        witness = Witness(client.cluster, name)
        np.testing.assert_allclose(compute(Engine(client)), expected, atol=1e-9)
        return len(set(witness.workers))

    # These tasks are so short that one worker may finish them all while the other is still importing.
    assert any(workers_used() == 2 for _ in range(10))

    # From its second task on, a worker takes finished results with it; PAM's include its tiles and running sums.
    arm(client, name, tmp_path / "killed", 6 if stage == "pam" else 2)
    np.testing.assert_allclose(compute(Engine(client)), expected, atol=1e-9)
    assert (tmp_path / "killed").exists()


def test_the_genes_command_survives_a_worker(job, client, tmp_path):
    for name in ("threads", "cluster"):
        shutil.copytree(job.answer, tmp_path / name)
    pilot_dask.genes(tmp_path / "threads")
    arm(client, "sum_lane", tmp_path / "killed")
    pilot_dask.genes(tmp_path / "cluster", client=client)
    assert (tmp_path / "killed").exists()
    job.check(tmp_path / "cluster", tmp_path / "threads")


def test_reading_fcs_files_and_resampling_survive_a_worker(client, tmp_path):
    for sample in range(8):
        events = np.exp(CELLS[500 * sample : 500 * (sample + 1)] + 5 + sample % 2)
        with (tmp_path / f"{sample}.fcs").open("wb") as file:
            flowio.create_fcs(file, events.ravel().tolist(), [f"CD{marker}" for marker in range(8)])
    expected = pilot_dask.run(tmp_path, k=3, bootstrap=5).samples.obs["pseudotime_low"]
    for name, nth in {"finite_rows": 2, "chords": 4}.items():
        arm(client, name, tmp_path / f".{name}", nth)
        found = pilot_dask.run(tmp_path, k=3, bootstrap=5, client=client).samples.obs["pseudotime_low"]
        np.testing.assert_allclose(found, expected, atol=1e-6)
        assert (tmp_path / f".{name}").exists()


def test_an_atlas_that_workers_cannot_read(small_atlas, client, tmp_path):
    # Each process has a memory file system of its own.
    url, options = "memory://atlas.zarr", {"sample_key": "sample", "cell_type_key": "cell_type", "client": client}
    fsspec.filesystem("memory").put(str(small_atlas), url, recursive=True)
    with pytest.raises(InputError, match="2 of 2 workers cannot read memory://atlas"):
        pilot_dask.run(url, output=tmp_path / "results", **options)
    assert not (tmp_path / "results").exists()

    other = pilot_dask.simulate(tmp_path / "other.zarr", cells=100, samples=5)
    client.run(lambda: fsspec.filesystem("memory").put(str(other), url, recursive=True))
    with pytest.raises(InputError, match="2 of 2 workers see other data"):
        pilot_dask.run(url, **options)


def test_a_worker_with_another_version(job, client, cli, tmp_path):
    def pretend(version):
        __import__("pilot_dask").__version__ = version

    address = min(client.nthreads())
    client.run(pretend, "0.0.1", workers=[address])
    try:
        status, _, error = cli(*job.command(tmp_path), "--scheduler", client.scheduler.address)
        assert status == 2 and f"pilot-dask 0.0.1 on the worker {address}" in error
        common = share(-1)
        with pytest.raises(ChildProcessError, match=r"has pilot-dask 0\.0\.1"):
            Engine(client).compute([task(abs, common), task(abs, common)])
    finally:
        client.run(pretend, pilot_dask.__version__, workers=[address])


@pytest.fixture
def empty():
    """A scheduler without workers."""
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **ON_LOOPBACK) as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
    ):
        yield cluster, client


def test_no_workers(job, empty, cli, tmp_path):
    status, _, error = cli(*job.command(tmp_path), "--scheduler", empty[0].scheduler_address, "--wait", 0)
    assert status == 2 and "has no workers" in error
    with pytest.raises(ConnectionError, match="every worker has been gone"):
        Engine(empty[1], wait=0).compute([task(abs, -1)])


def test_an_adaptive_cluster_that_has_scaled_to_zero_is_woken(empty, programs):
    cluster, client = empty
    cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=10)
    expected = pilot_dask.pam(CELLS[:300], 3).medoids
    for _ in range(2):
        programs.until(lambda: not client.nthreads() and not cluster.workers)
        found = pilot_dask.pam(CELLS[:300], 3, client=Engine(client, wait=20))
        np.testing.assert_array_equal(found.medoids, expected)


def test_a_lost_scheduler(empty, programs):
    cluster, client = empty
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(Engine(client).compute, [task(abs, -1)])
        programs.until(lambda: cluster.scheduler.tasks)
        cluster.close()
        with pytest.raises(ConnectionError, match="scheduler was lost"):
            outcome.result(120)


def test_a_late_worker_gets_work(empty, programs, tmp_path):
    cluster, client = empty

    def work(at):
        """The first task to start holds its worker until another task has started elsewhere."""
        import time

        (tmp_path / f"started-{at}").touch()
        deadline = time.monotonic() + 120
        while len([*tmp_path.glob("started-*")]) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return __import__("distributed").get_worker().address

    cluster.scale(1)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(Engine(client).compute, [task(work, at) for at in range(12)])
        programs.until(lambda: [*tmp_path.glob("started-*")])
        cluster.scale(2)
        assert len(set(outcome.result(180))) == 2


def test_epochs_run_where_the_gpu_resource_is(empty):
    pytest.importorskip("torch")
    cluster, client = empty
    cluster.scale(3)
    client.wait_for_workers(3, timeout=120)
    chosen = cluster.workers[2]
    cluster.sync(chosen.set_resources, GPU=1)
    epochs = Witness(cluster, "epoch").workers
    pilot_dask.fit_gmvae(CELLS[:600], 3, epochs=4, patience=0, client=client)
    assert len(epochs) >= 4 and set(epochs) == {chosen.address}


def test_a_task_that_kills_every_worker(client, monkeypatch, cluster):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(ChildProcessError, match="lack of memory"):
        Engine(client).compute([task(os._exit, 1)])


def test_pam_keeps_within_small_workers():
    cells = RNG.normal(size=(20_000, 4))
    with pilot_dask.connect(workers=2, memory="2.1GB", quiet=True) as engine:
        before = set(engine.client.nthreads())
        # The matrix alone takes 1.6 GB, and the two workers have 1.4 GB.
        medoids = pilot_dask.pam(cells, 2, client=engine).medoids
        assert set(engine.client.nthreads()) == before
        peaks = engine.client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
        assert max(peaks.values()) < 700e6
    np.testing.assert_array_equal(medoids, pilot_dask.pam(cells, 2).medoids)
