"""The options for where work runs."""

from dataclasses import dataclass

from pilot_dask.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    """Where it runs"""

    threads: int | None = option(None, "N", "Local threads. Default: the cores this process may use.", least=1)
    workers: int | None = option(None, "N", "Start a local cluster of N processes on loopback.", least=1)
    scheduler: str | None = option(None, "ADDRESS", "Use a running Dask cluster.")
    memory: str | None = option(None, "SIZE", "Peak memory of the whole local run, as 4GB. Default: what is available.")
    quiet: bool = option(False, "", "Show no progress.")
