"""Workers as SLURM jobs, through dask-jobqueue."""

import inspect
import logging
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from dask_jobqueue.core import Job
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Security

from pilot_dask.engine.security import (
    HTTP_ADDRESS,
    NO_DASHBOARD,
    NO_ROUTES_ENVIRONMENT,
    security_of,
    tls_files,
    write_certificates,
)
from pilot_dask.errors import InputError, require_known

JOB_SETTINGS = {name for job in (Job, SLURMJob) for name in inspect.signature(job.__init__).parameters}
OURS = {"self", "scheduler", "name", "protocol", "security", "config_name", "base_class_kwargs"}
SETTINGS = sorted(JOB_SETTINGS - OURS | {"jobs", "scheduler_options", "shared_temp_directory"})


class Cluster(SLURMCluster):
    def has_jobs(self) -> bool:
        """Whether any job is still queued or running."""
        ids = ",".join(job.job_id for job in self.workers.values() if job.job_id)
        listed = subprocess.run(["squeue", "--noheader", "--jobs", ids], capture_output=True, text=True)
        # A controller that is too busy to answer has not lost the jobs.
        is_busy = listed.returncode != 0 and "Invalid job id" not in listed.stderr
        return bool(listed.stdout.strip()) or is_busy


@contextmanager
def slurm_cluster(file: str, security: Security | None) -> Iterator[Cluster]:
    """A scheduler in this process and its jobs, over TLS: without `security`, on a certificate for this run alone."""
    settings = read_settings(file)
    if shutil.which("sbatch") is None:
        raise InputError("--slurm submits jobs, and there is no sbatch here. Run it on a login node, or in a job.")
    jobs = settings.pop("jobs")
    shared = Path(settings.pop("shared_temp_directory")).expanduser()
    with ExitStack() as stack:
        try:
            if security is None:
                folder = stack.enter_context(TemporaryDirectory(prefix=".pilot-dask-tls-", dir=shared))
                security = security_of(tls_files(str(write_certificates(folder))))
            cluster = Cluster(**settings, protocol="tls", security=security, silence_logs=logging.CRITICAL)
        except (ValueError, TypeError, OSError, RuntimeError) as error:
            raise InputError(f"Cannot start the cluster that {file} describes: {error}") from None
        stack.enter_context(cluster)
        # A refusal from sbatch would otherwise be logged from a background task, while the run waits for ever.
        script = cluster.job_script()
        trial = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
        if trial.returncode:
            raise InputError(f"SLURM refuses the job that {file} describes: {' '.join(trial.stderr.split())}")
        cluster.scale(jobs=jobs)
        yield cluster


def read_settings(file: str) -> dict[str, Any]:
    """The file's arguments for `SLURMCluster`, with ours added, and the number of `jobs`."""
    try:
        given = yaml.safe_load(Path(file).read_text())
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the SLURM settings in {file}: {' '.join(str(error).split())}") from None
    if not isinstance(given, dict):
        raise InputError(f"{file} must hold one setting a line, as `cores: 8`.")
    settings = {"jobs": 1, "job_name": "pilot-dask", "shared_temp_directory": "."}
    for name, value in given.items():
        settings[require_known(str(name).replace("-", "_"), SETTINGS, "SLURM setting")] = value
    if not {"cores", "memory"} <= set(settings):
        raise InputError(f"{file} must give each job's size, as `cores: 8` and `memory: 32GB`.")
    if not isinstance(settings["jobs"], int) or settings["jobs"] < 1:
        raise InputError(f"`jobs` in {file} must be a whole number of at least 1, not {settings['jobs']!r}.")

    if not isinstance(settings.get("walltime", ""), str):
        raise InputError(f'Put the `walltime` in {file} in quotes, as "4:00:00": without them it is read as a number.')

    def listed(name: str) -> list[str]:
        value: Any = settings.get(name) or []
        return [value] if isinstance(value, str) else [str(item) for item in value]

    exports = [f"export {name}='{value}'" for name, value in NO_ROUTES_ENVIRONMENT.items()]
    scheduler: Any = settings.get("scheduler_options") or {}
    return settings | {
        "job_script_prologue": listed("job_script_prologue") + exports,
        "job_extra_directives": listed("job_extra_directives"),
        "worker_extra_args": listed("worker_extra_args") + NO_DASHBOARD,
        "scheduler_options": {**scheduler, "dashboard": False, "dashboard_address": HTTP_ADDRESS},
    }
