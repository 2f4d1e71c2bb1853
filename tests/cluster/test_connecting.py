"""Options, certificates, and a scheduler and worker as the command line starts them."""

import json
import os
import socket
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from distributed import Client, Security
from threadpoolctl import threadpool_info

import pilot_dask
from pilot_dask import InputError
from pilot_dask.engine import Engine, running, task
from pilot_dask.engine.security import write_certificates
from pilot_dask.engine.slurm import read_settings


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(running, "ANSWER_SECONDS", 0.5)


@pytest.fixture(scope="module")
def secure(servers, certificates):
    """The scheduler's file and address, and both servers."""
    file = servers.folder / "scheduler.json"
    common = ["--tls", certificates, "--host", "127.0.0.1", "--scheduler-file", file]
    scheduler = servers.pilot("cluster", "scheduler", *common, "--port", 0)
    # Without a nanny, nothing in Dask holds the worker's BLAS back.
    greedy = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    worker = servers.pilot("cluster", "worker", *common, "--nthreads", 1, "--no-nanny", env=greedy)
    servers.until(lambda: "Registered to" in worker.output)
    return file, json.loads(file.read_text())["address"], [scheduler, worker]


def refusal(**options):
    with pytest.raises(InputError) as error, pilot_dask.connect(**options):
        pass
    return str(error.value)


def test_a_run_over_tls(secure, certificates, job, cli, tmp_path):
    assert cli(*job.command(tmp_path), "--scheduler-file", secure[0], "--tls", certificates)[0] == 0
    job.check(tmp_path)


def blas_threads(pools):
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


@pytest.mark.skipif(Engine().threads < 2, reason="needs a second core")
def test_a_lent_cluster_gets_its_blas_limit_back(secure, certificates):
    with pilot_dask.connect(scheduler=secure[1], tls=certificates) as engine:
        [in_task] = engine.compute([task(threadpool_info)])
        afterwards = engine.client.submit(threadpool_info).result()
    assert blas_threads(in_task) == {1}
    assert blas_threads(afterwards) == {2}


def test_a_workers_address_is_refused(secure, certificates):
    with pilot_dask.connect(scheduler=secure[1], tls=certificates) as engine:
        [worker] = engine.client.nthreads()
    assert "not a worker" in refusal(scheduler=worker, tls=certificates)


def test_certificates_as_three_files(secure, certificates):
    names = {"tls_ca_file": "ca.crt", "tls_cert": "tls.crt", "tls_key": "tls.key"}
    files = {option: certificates / name for option, name in names.items()}
    with pilot_dask.connect(scheduler=secure[1].removeprefix("tls://"), **files) as engine:
        assert engine.compute([task(abs, -2)]) == [2]


def test_clients_without_the_certificate_are_refused(secure, certificates, tmp_path):
    address, other = secure[1], write_certificates(tmp_path)
    assert "Add --tls" in refusal(scheduler=address)
    assert "refused" in refusal(scheduler=address, tls=other)
    assert "TLS" in refusal(scheduler=address.replace("tls", "tcp")).upper()
    # This one trusts the scheduler, so it is the scheduler that says no.
    assert address in refusal(scheduler=address, tls=other, tls_ca_file=certificates / "ca.crt")
    stranger = Security(
        tls_ca_file=str(certificates / "ca.crt"),
        tls_client_cert=str(other / "tls.crt"),
        tls_client_key=str(other / "tls.key"),
    )
    with pytest.raises(OSError):
        Client(address, security=stranger, timeout=1, set_as_default=False)


def test_the_servers_have_no_web_pages(secure):
    statuses, browser = [], build_opener(ProxyHandler({}))
    for _, port in set().union(*(server.listening() for server in secure[2])):
        for page in ("status", "metrics", "health"):
            try:
                statuses.append(browser.open(f"http://127.0.0.1:{port}/{page}", timeout=60).status)
            except HTTPError as error:
                statuses.append(error.code)
            except OSError:
                pass
    assert statuses == [404] * 6


def test_a_scheduler_that_does_not_answer(short_patience, job, cli, programs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (silent.getsockname()[1], *programs.free_ports(1)):
            status, _, error = cli(*job.command(tmp_path), "--scheduler", f"127.0.0.1:{port}")
            assert status == 2 and "No scheduler answered" in error


def test_new_certificates_are_private_and_never_replace_others(cli, tmp_path):
    assert cli("cluster", "certificates", tmp_path / "tls")[0] == 0
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "tls").iterdir()} == {0o600}
    assert cli("cluster", "certificates", tmp_path / "tls")[0] == 2


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_servers_need_certificates(role, programs):
    assert "--tls" in programs.pilot("cluster", role, "--host", "127.0.0.1").finish(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2, "slurm": "jobs.yaml"}, "either --workers or --slurm"),
        ({"performance_report": "page.html"}, "Add --workers"),
        ({"workers": 1, "performance_report": "atlas.h5ad"}, "must end in .html"),
        ({"tls": "tls"}, "go with --scheduler"),
        ({"workers": 4, "memory": "1GB"}, "4 workers needs about 2.7GB"),
        ({"scheduler": "127.0.0.1"}, "no scheduler address"),
        ({"scheduler": "127.0.0.1:1", "tls": "nowhere"}, "no file"),
        ({"scheduler": "127.0.0.1:1", "tls_cert": "tls.crt"}, "--tls-ca-file is missing"),
        ({"scheduler_file": "nowhere.json"}, "no scheduler file"),
        ({"slurm": "nowhere.yaml"}, "Cannot read the SLURM settings"),
    ],
)
def test_bad_options(options, message, short_patience):
    assert message in refusal(**options)


def test_certificates_that_do_not_fit(certificates, tmp_path):
    key = write_certificates(tmp_path) / "tls.key"
    assert "the key that of the certificate" in refusal(scheduler="127.0.0.1:1", tls=certificates, tls_key=key)
    assert "not encrypted" in refusal(scheduler="tcp://127.0.0.1:1", tls=certificates)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cores: 1\nmemory: 1GB\nwall-time: 1h", "Did you mean 'walltime'"),
        ("cores: 1\nmemory: 1GB\nprotocol: tcp", "no SLURM setting 'protocol'"),
        ("cores: 1\nmemory: 1GB\njobs: 0", "at least 1"),
        ("cores: 1\nmemory: 1GB\nwalltime: 4:00:00", "in quotes"),
        ("cores: 1", "each job's size"),
        ("- cores", "one setting a line"),
    ],
)
def test_bad_slurm_settings(text, message, tmp_path):
    (tmp_path / "slurm.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_settings(tmp_path / "slurm.yaml")
