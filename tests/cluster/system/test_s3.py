"""Atlases in a real S3 server."""

import json
import os
import socket

import anndata
import fsspec
import pytest

from pilot_dask.io.sources.fingerprint import fingerprint_of

pytestmark = pytest.mark.system
KEY, SECRET = "testkey4711", "testsecret0815"


@pytest.fixture(scope="module")
def s3(servers, small_atlas):
    """The file system, with the atlas in both formats. The environment leads to it."""
    folder, names = servers.folder, ("master", "volume", "filer", "s3")
    ports = dict(zip([f"{name}.port{kind}" for name in names for kind in ("", ".grpc")], servers.free_ports(8)))
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    servers.start(
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=16", "-volume.max=30", "-volume.minFreeSpace=0"),
        *("-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
        cwd=folder,
    )

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    servers.until(is_up)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
        settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "DEFAULT_REGION": "us-east-1"}
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        filesystem = fsspec.filesystem("s3", config_kwargs={"signature_version": "s3v4"})
        filesystem.mkdir("atlases")
        filesystem.put(str(small_atlas), "atlases/atlas.zarr", recursive=True)
        with anndata.settings.override(allow_write_nullable_strings=True):
            anndata.read_zarr(small_atlas).write_h5ad(folder / "atlas.h5ad")
        filesystem.put(str(folder / "atlas.h5ad"), "atlases/atlas.h5ad")
        yield filesystem


@pytest.fixture(scope="module")
def cluster(s3, servers, certificates):
    """The options that lead to a scheduler with two workers."""
    options = ["--tls", certificates, "--scheduler-file", servers.folder / "scheduler.json"]
    servers.pilot("cluster", "scheduler", *options, "--host", "127.0.0.1", "--port", 0)
    workers = servers.pilot("cluster", "worker", *options, "--host", "127.0.0.1", "--nworkers", 2, "--nthreads", 1)
    servers.until(lambda: workers.output.count("Registered to") == 2)
    return options


@pytest.mark.parametrize("kind", ["zarr", "h5ad", "signed"])
def test_workers_read_the_atlas_and_no_credential_is_kept(kind, s3, cluster, servers, job, cli, tmp_path):
    url = s3.sign("atlases/atlas.h5ad", 3600) if kind == "signed" else f"s3://atlases/atlas.{kind}"
    command = [*job.command(tmp_path / "results", url), *cluster, "--performance-report", tmp_path / "dask.html"]
    status, output, error = cli(*command)
    assert status == 0, error
    job.check(tmp_path / "results")
    logs = [process.log for process in servers.started[1:]]
    written = b"".join(file.read_bytes() for file in [*tmp_path.rglob("*"), *logs] if file.is_file())
    for secret in (KEY, SECRET, "X-Amz-Signature"):
        assert secret.encode() not in written and secret not in output + error


def test_fingerprints(s3, small_atlas, monkeypatch):
    assert fingerprint_of("s3://atlases/atlas.zarr") == fingerprint_of(str(small_atlas))
    monkeypatch.setattr("pilot_dask.io.sources.fingerprint.READ_WHOLE_BYTES", 0)
    assert fingerprint_of("s3://atlases/atlas.zarr").content == fingerprint_of(str(small_atlas)).content

    # An edit between the probes is found by the object's tag.
    content = bytearray(2**22)
    s3.pipe("atlases/large", bytes(content))
    before = fingerprint_of("s3://atlases/large")
    content[2**15] = 1
    s3.pipe("atlases/large", bytes(content))
    after = fingerprint_of("s3://atlases/large")
    assert after.content == before.content and after.version != before.version


def test_addresses_that_cannot_be_read(s3, job, cli, programs, tmp_path):
    for url in ("s3://atlases/other.zarr", s3.sign("atlases/atlas.h5ad") + "0"):
        status, _, error = cli(*job.command(tmp_path, url))
        assert status == 2 and "no file or folder" in error and KEY not in error
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrongsecret"}
    output = programs.pilot(*job.command(tmp_path, "s3://atlases/atlas.zarr"), env=wrong).finish(2)
    assert "credentials" in output and "wrongsecret" not in output and "Traceback" not in output


def test_a_worker_with_wrong_credentials(cluster, job, cli, programs, tmp_path):
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrongsecret"}
    worker = programs.pilot("cluster", "worker", *cluster, "--host", "127.0.0.1", "--no-nanny", env=wrong)
    programs.until(lambda: "Registered to" in worker.output)
    status, _, error = cli(*job.command(tmp_path, "s3://atlases/atlas.zarr"), *cluster)
    assert status == 2 and "1 of 3 workers cannot read s3://atlases/atlas.zarr" in error
