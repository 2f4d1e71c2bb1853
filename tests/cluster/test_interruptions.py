"""A client that is killed, interrupted, out of space, or not alone."""

import os
import resource
import signal
import sys
import time

import numpy as np
import pytest

from pilot_dask.io.folder import lock_folder


def finished_stages(folder):
    return {stage.name for stage in (folder / ".stages").glob("[!.]*") if stage.is_dir()}


def resume(cli, job, folder):
    """The same command again: it gives the answer, and repeats no finished stage."""
    made = {stage: (folder / ".stages" / stage).stat().st_mtime_ns for stage in finished_stages(folder)}
    assert cli(*job.command(folder))[0] == 0
    job.check(folder)
    assert made == {stage: (folder / ".stages" / stage).stat().st_mtime_ns for stage in made}


@pytest.mark.parametrize("moment", range(10))
def test_killed_client(moment, job, programs, cli, tmp_path):
    # Moments are counted in stages, then a random part of one, so that they fall mid-run on any machine.
    n_stages = round(moment / 9 * len(finished_stages(job.answer)))
    client = programs.pilot(*job.command(tmp_path), *["--workers", 2] * (moment in (1, 4)))
    programs.until(lambda: (tmp_path / "manifest.json").exists() and len(finished_stages(tmp_path)) >= n_stages)
    time.sleep(np.random.default_rng(moment).uniform(0, 0.5 if moment == 9 else 0.05))
    client.kill()
    programs.until(lambda: not client.family())
    resume(cli, job, tmp_path)


@pytest.mark.parametrize(("stop", "where"), [(signal.SIGINT, ["--workers", 2]), (signal.SIGTERM, [])])
def test_ctrl_c(stop, where, job, programs, cli, tmp_path):
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    client = programs.pilot(*job.command(tmp_path), *where, **heed)
    programs.until(lambda: finished_stages(tmp_path))
    os.killpg(client.pid, stop)
    output = client.finish(1)
    programs.until(lambda: not client.family())
    assert "Interrupted" in output and "Traceback" not in output
    resume(cli, job, tmp_path)


def test_an_interrupt_that_python_drops_is_repeated(programs):
    script = """
import signal, time
from pilot_dask_cli.interrupts import interruptible
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
with interruptible():
    Finalised()
    for _ in range(1000):
        time.sleep(0.02)
"""
    assert programs.start(sys.executable, "-c", script).finish(1).endswith("InterruptedError\n")


def test_a_write_that_fails(job, programs, cli, tmp_path):
    size = (job.answer / "report.html").stat().st_size // 2
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}
    output = programs.pilot(*job.command(tmp_path), **limit).finish(1)
    assert output.count("Error:") == 1 and "Traceback" not in output
    assert finished_stages(tmp_path)
    resume(cli, job, tmp_path)


def test_a_folder_in_use_is_refused(job, programs, tmp_path):
    with lock_folder(tmp_path):
        assert "Another run is writing" in programs.pilot(*job.command(tmp_path)).finish(2)


def test_two_runs_at_once(job, programs, tmp_path):
    runs = [programs.pilot(*job.command(tmp_path)) for _ in range(2)]
    for run in runs:
        assert run.wait(180) == 0 or "Another run is writing" in run.finish(2)
    job.check(tmp_path)


def test_a_default_run_opens_no_socket(job, programs, tmp_path):
    hook = "import os, sys\nsys.addaudithook(lambda event, _: event == 'socket.bind' and os._exit(9))"
    (tmp_path / "sitecustomize.py").write_text(hook)
    watched = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    programs.pilot(*job.command(tmp_path / "results"), **watched).finish()
    programs.pilot(*job.command(tmp_path / "results"), "--workers", 1, **watched).finish(9)


def test_local_workers_listen_on_loopback_and_report(job, programs, tmp_path):
    page, results = tmp_path / "performance.html", tmp_path / "results"
    client, addresses = programs.pilot(*job.command(results), "--workers", 2, "--performance-report", page), set()
    programs.until(lambda: addresses.update(client.listening()) or client.poll() is not None)
    client.finish()
    assert len(addresses) >= 3 and {host for host, _ in addresses} == {"127.0.0.1"}
    assert "Dask Performance Report" in page.read_text() and "revised" in page.read_text()
    job.check(results)
