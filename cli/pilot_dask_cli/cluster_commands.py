"""The commands that set up a cluster on plain hosts: Dask's own servers, with mutual TLS and no dashboard."""

import os
import sys
from typing import Annotated

import typer

from pilot_dask_cli.app import app

cluster = typer.Typer(help="Make certificates, and start a scheduler or a worker that uses them.", no_args_is_help=True)
app.add_typer(cluster, name="cluster")

Tls = Annotated[str, typer.Option("--tls", metavar="FOLDER", help="The cluster's certificates.")]
PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


@cluster.command()
def certificates(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to write them.")],
    days: Annotated[int, typer.Option(metavar="N", min=1, max=36_500, help="How long they are valid.")] = 365,
) -> None:
    """Make the certificates that admit a scheduler, workers and clients to one cluster."""
    from pilot_dask.engine.security import write_certificates

    path = write_certificates(folder, days)
    print(f"Wrote {path}. Whoever can read it can run code on the cluster. Give it to each member as --tls {path}")


@cluster.command(context_settings=PASS_ON)
def scheduler(context: typer.Context, tls: Tls) -> None:
    """Start a scheduler. Other options go to `dask scheduler`: --host, --port, --scheduler-file."""
    _become("scheduler", tls, context.args)


@cluster.command(context_settings=PASS_ON)
def worker(context: typer.Context, tls: Tls) -> None:
    """Start a worker. The address tls://HOST:8786 and other options go to `dask worker`: --nthreads, --memory-limit."""
    _become("worker", tls, context.args)


def _become(role: str, tls: str, arguments: list[str]) -> None:
    from pilot_dask.engine.security import NO_DASHBOARD, NO_ROUTES_ENVIRONMENT, tls_files

    secure = [f"--tls-{name}={file}" for name, file in tls_files(tls).items()]
    command = [sys.executable, "-m", "dask", role, "--protocol=tls", *secure, *NO_DASHBOARD]
    environment = {**os.environ, **NO_ROUTES_ENVIRONMENT, "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    os.execve(sys.executable, [*command, *arguments], environment)
