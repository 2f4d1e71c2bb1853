"""The memory limit: the option's, the machine's and a batch job's."""

import re

import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.engine import memory

GB = 10**9
UNLIMITED_V1 = "9223372036854771712"
JOBS = {
    "version 1, limited above the step": (
        "5:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/other\n0::/",
        {
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/slurm/job_7/memory.limit_in_bytes": GB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": UNLIMITED_V1,
        },
    ),
    "version 1, in a container": ("3:memory:/docker/abc", {"memory/memory.limit_in_bytes": GB}),
    "version 2": ("0::/jobs/7:a/step", {"jobs/7:a/memory.max": GB, "jobs/7:a/step/memory.max": "max"}),
    "version 2, in a container": ("0::/", {"memory.max": GB}),
}


@pytest.fixture(params=JOBS)
def job_of_1gb(request, tmp_path, monkeypatch):
    membership, limits = JOBS[request.param]
    for name, text in {"membership": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CONTROL_GROUPS", tmp_path)


@pytest.mark.parametrize(("size", "expected"), [(None, GB), ("64GB", GB), ("600MB", 0.6 * GB)])
def test_a_jobs_limit_holds_whatever_is_asked_for(job_of_1gb, size, expected):
    with pilot_dask.connect(memory=size) as engine:
        assert engine.memory == expected


def test_work_beyond_the_job_is_not_told_to_raise_the_option(job_of_1gb):
    with pytest.raises(InputError, match=r"needs about 2\.0GB .* has 1\.0GB\. Use a larger one, or sleep\."):
        memory.require_memory(2 * GB, GB, "Dreaming", "sleep")


def test_the_size_that_a_refusal_names_is_enough():
    needed = 1.01 * GB
    with pytest.raises(InputError) as refusal:
        memory.require_memory(needed, GB, "Dreaming")
    [size] = re.findall(r"--memory (\S+GB)", str(refusal.value))
    assert needed <= memory.memory_limit(size) < 1.1 * needed
