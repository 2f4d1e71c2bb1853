"""A scheduler, two workers and a client, each on a host of its own."""

import subprocess

import pytest

from pilot_dask.engine.security import write_certificates

pytestmark = pytest.mark.system
COMMANDS = {
    "pilot": ["run", "--cell-type-key", "cell_type"],
    "pam": ["pam", "-k", 4],
    "pilot-gm-vae": ["distances", "--method", "pilot-gm-vae", "-k", 4, "--epochs", 3],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A folder that the workers cannot see."""
    return tmp_path_factory.mktemp("results")


@pytest.fixture(scope="module")
def scheduler(hosts, servers, certificates, results):
    address = f"tls://{hosts[0].address}:8786"
    servers.pilot("cluster", "scheduler", "--tls", certificates, "--host", hosts[0].address, on=hosts[0].shell)
    hide = ["sh", "-c", f'mount -t tmpfs -o ro none {results} && exec "$@"', "sh"]
    workers = [
        servers.pilot("cluster", "worker", address, "--tls", certificates, "--nthreads", 1, on=host.shell + hide)
        for host in hosts[1:3]
    ]
    servers.until(lambda: all("Registered to" in worker.output for worker in workers))
    return address


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_results_as_threads(name, scheduler, hosts, certificates, results, job, programs, cli, tmp_path):
    command = [*COMMANDS[name], job.atlas, "--sample-key", "sample", "--chunk-size", 500]
    cluster = ["--scheduler", scheduler, "--tls", certificates]
    client = programs.pilot(*command, "-o", results / name, *cluster, on=hosts[3].shell)
    assert cli(*command, "-o", tmp_path)[0] == 0
    client.finish()
    job.check(results / name, tmp_path)


def test_a_client_without_the_certificate(scheduler, hosts, certificates, job, programs, tmp_path):
    stranger = ["--tls", write_certificates(tmp_path / "tls"), "--tls-ca-file", certificates / "ca.crt"]
    command = [*job.command(tmp_path / "results"), "--scheduler", scheduler]
    assert "refused" in programs.pilot(*command, *stranger, on=hosts[3].shell).finish(2)


def test_no_http_port_is_beyond_loopback(scheduler, hosts):
    # The scheduler has one port, and a worker has two with its nanny's.
    for host, n_ports in zip(hosts, [1, 2, 2]):
        sockets = subprocess.check_output([*host.shell, "ss", "-Hltn"], text=True).splitlines()
        addresses = [line.split()[3].rpartition(":") for line in sockets]
        assert len({port for address, _, port in addresses if address != "127.0.0.1"}) == n_ports
