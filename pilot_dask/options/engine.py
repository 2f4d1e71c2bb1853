"""The options for where work runs."""

from dataclasses import dataclass

from pilot_dask.errors import InputError
from pilot_dask.options.base import Options, flag, option

WAIT_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    """Where it runs"""

    threads: int | None = option(None, "N", "Local threads. Default: the cores this process may use.", least=1)
    workers: int | None = option(None, "N", "Start a local cluster of N processes on loopback.", least=1)
    scheduler: str | None = option(None, "ADDRESS", "Use a running Dask cluster.")
    scheduler_file: str | None = option(None, "FILE", "Use the running cluster whose scheduler wrote this file.")
    slurm: str | None = option(None, "FILE.yaml", "Start workers as SLURM jobs, as this file describes them.")
    tls: str | None = option(None, "FOLDER", "The cluster's certificates, from `pilot-dask cluster certificates`.")
    tls_ca_file: str | None = option(None, "FILE", "Instead of --tls: the authority's certificate.")
    tls_cert: str | None = option(None, "FILE", "Instead of --tls: this client's certificate.")
    tls_key: str | None = option(None, "FILE", "Instead of --tls: this client's key.")
    wait: int = option(WAIT_SECONDS, "SECONDS", "How long a cluster may be without workers.", least=0)
    performance_report: str | None = option(None, "FILE.html", "Write Dask's performance report of the cluster.")
    memory: str | None = option(None, "SIZE", "Peak memory of the whole local run, as 4GB. Default: what is available.")
    quiet: bool = option(False, "", "Show no progress.")

    def __post_init__(self) -> None:
        super().__post_init__()
        places = [flag(name) for name in ("workers", "scheduler", "scheduler_file", "slurm") if getattr(self, name)]
        if len(places) > 1:
            raise InputError(f"Give either {places[0]} or {places[1]}, not both.")
        if self.performance_report and not places:
            raise InputError("--performance-report describes a cluster. Add --workers N, or name a --scheduler.")
        if self.has_tls and not self.is_remote:
            raise InputError("The TLS options go with --scheduler, --scheduler-file or --slurm.")

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self.scheduler_file or self.slurm)

    @property
    def has_tls(self) -> bool:
        return bool(self.tls or self.tls_ca_file or self.tls_cert or self.tls_key)
