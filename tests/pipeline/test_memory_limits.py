"""A command keeps its memory limit, or is refused at the start with the size that it needs."""

import re
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.engine import Engine
from pilot_dask.engine.needs import Need, engine_within_memory
from pilot_dask.options import MAX_SAMPLES

GB = 10**9
COMMANDS = "run distances evaluate pam predict project combine genes survival subpopulations abundance simulate convert"
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def size_named(message):
    [size] = re.findall(r"--memory\s+([\d.]+)GB", message)
    return float(size)


def count_table(n_samples):
    counts = np.random.default_rng(0).integers(1, 99, (n_samples, 4))
    return pd.DataFrame(counts, pd.Index([f"s{at}" for at in range(n_samples)], name="sample"), list("ABCD"))


@pytest.mark.parametrize("command", COMMANDS.split())
def test_every_command_is_refused_before_it_writes(command, cli, simulated, flags, finished, tmp_path):
    results = shutil.copytree(finished.path, tmp_path / "results")
    output = ["-o", tmp_path / "new.zarr"]
    arguments = {
        "pam": [simulated, "-k", 3, *output],
        "genes": [results],
        "subpopulations": [results],
        "abundance": [results, *output],
        "predict": [simulated, *flags, "--target", "condition", *output],
        "simulate": output,
        "convert": [simulated, *output],
        "survival": [results, "--time-key", "time", "--event-key", "event"],
        "project": [results, simulated, *output],
        "combine": [results, results, *output],
    }
    status, _, message = cli(command, *arguments.get(command, [simulated, *flags, *output]), "--memory", "530MB")
    assert status == 2 and 0.6 <= size_named(message) < 1.5
    assert not (tmp_path / "new.zarr").exists()
    assert pilot_dask.open_results(results).record == finished.record


def test_ten_thousand_samples_do_not_fit_a_gigabyte():
    with pytest.raises(InputError, match="10,000 samples") as refusal:
        pilot_dask.run(count_table(10_000), client=Engine(memory=GB))
    assert size_named(str(refusal.value)) > 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's unit")
def test_the_size_named_is_kept(cli, tmp_path):
    count_table(2_500).to_csv(tmp_path / "counts.csv")
    arguments = ["distances", str(tmp_path / "counts.csv"), "--method", "clr", "-o", str(tmp_path / "results")]
    size = size_named(cli(*arguments, "--memory", "530MB")[2])
    command = [sys.executable, "-c", PEAK, sys.executable, "-m", "pilot_dask_cli", *arguments, "--memory", f"{size}GB"]
    kilobytes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
    assert size / 2 < int(kilobytes) * 1024 / GB <= size


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_analyze_refuses_too_many_samples_unread(suffix, tmp_path):
    side, path = MAX_SAMPLES + 1, tmp_path / f"matrix.{suffix}"
    if suffix == "npy":
        np.lib.format.open_memmap(path, "w+", np.uint8, (side, side))
    else:
        # Its end is damaged, which only reading it all would show.
        rows = ["id" + ",s" * side, *["s" + ",0.5" * side] * 100]
        path.write_bytes("\n".join(rows).encode() + b"\xff")
    tracemalloc.start()
    with pytest.raises(InputError, match="20,001 samples; the limit is 20,000"):
        pilot_dask.analyze(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < GB / 10


def test_threads_give_way_before_the_work_is_refused():
    need = Need("Summing", held=0.1 * GB, per_thread=0.2 * GB)
    engines = [engine_within_memory(Engine(threads=64, memory=size * GB), need) for size in (1, 4, 20)]
    assert engines[0].threads == 1 < engines[1].threads < 4 / 0.2 and engines[2].threads == 64
    assert all(engine.worker_memory <= engine.memory - need.held for engine in engines)
