import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import pilot_dask
from pilot_dask.engine.security import write_certificates

PATIENCE = 120


class Process(subprocess.Popen):
    """A program in a session of its own, so that all that it starts can be found and ended."""

    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            super().__init__([str(each) for each in arguments], start_new_session=True, **streams, **options)

    @property
    def output(self):
        return self.log.read_text()

    def finish(self, status=0):
        assert self.wait(PATIENCE) == status, self.output
        return self.output

    def family(self):
        members = []
        for each in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getsid(each.pid) == self.pid and each.status() != psutil.STATUS_ZOMBIE:
                    members.append(each)
        return members

    def listening(self):
        addresses = set()
        for each in self.family():
            with suppress(psutil.Error):
                addresses |= {tuple(found.laddr) for found in each.net_connections() if found.status == "LISTEN"}
        return addresses

    def end(self):
        for each in self.family():
            with suppress(psutil.Error):
                each.send_signal(signal.SIGKILL)
        self.wait()


class Programs:
    """Starts programs, and ends them all with the test."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *arguments, **options):
        self.started.append(Process(arguments, self.folder / f"{len(self.started)}.log", **options))
        return self.started[-1]

    def pilot(self, *arguments, on=(), **options):
        return self.start(*on, sys.executable, "-m", "pilot_dask_cli", *arguments, **options)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, "\n".join(each.output[-2000:] for each in self.started)
            time.sleep(0.02)
        return found

    @staticmethod
    def free_ports(count):
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        ports = [each.getsockname()[1] for each in sockets]
        for each in sockets:
            each.close()
        return ports


@contextmanager
def _programs(tmp_path_factory):
    programs = Programs(tmp_path_factory.mktemp("logs"))
    try:
        yield programs
    finally:
        for process in reversed(programs.started):
            process.end()


@pytest.fixture
def programs(tmp_path_factory):
    with _programs(tmp_path_factory) as programs:
        yield programs


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """As `programs`, for all tests of a module."""
    with _programs(tmp_path_factory) as programs:
        yield programs


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return write_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def small_atlas(tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "atlas.zarr"
    return pilot_dask.simulate(path, cells=3000, samples=12, states=4, genes=60, dimensions=8)


class Job:
    """A command with several stages, and the answer that it gives on local threads."""

    def __init__(self, atlas, folder):
        self.atlas, self.answer = atlas, folder
        pilot_dask.run(atlas, sample_key="sample", k=4, condition_key="condition", control="healthy", output=folder)

    def command(self, output, atlas=None):
        study = ["--sample-key", "sample", "-k", "4", "--condition-key", "condition", "--control", "healthy"]
        return ["run", atlas or self.atlas, *study, "--chunk-size", "500", "-o", output]

    def check(self, folder, answer=None):
        found, expected = (pilot_dask.open_results(each) for each in (folder, answer or self.answer))
        assert found.manifest["status"] == "complete"
        assert set(found.tables) == set(expected.tables)
        for name, table in expected.tables.items():
            pd.testing.assert_frame_equal(found.tables[name], table, rtol=1e-5, atol=1e-8, obj=name)
        if expected.cells is not None:
            np.testing.assert_array_equal(found.cells.obs["state"], expected.cells.obs["state"])
        assert not [*Path(folder).rglob(".partial-*")]


@pytest.fixture(scope="session")
def job(small_atlas, tmp_path_factory):
    return Job(small_atlas, tmp_path_factory.mktemp("answer"))
