"""The files in deploy/, against the operator's schemas and the command line."""

import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.main import get_command

from pilot_dask.engine.slurm import read_settings
from pilot_dask_cli import app

DEPLOY = Path(__file__).parents[2] / "deploy"
MANIFESTS = [yaml.safe_load(file.read_text()) for file in sorted(DEPLOY.glob("kubernetes/*.yaml"))]
each_manifest = pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])


def strict(schema):
    """As the API server reads it: a field that is not declared is an error."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return closed | {name: strict(value) for name, value in schema.items()}


@each_manifest
def test_manifests_fit_the_operators_schemas(manifest):
    operator = Path(sys.prefix, "operator")
    if not operator.is_dir():
        pytest.skip("`make test` fetches the operator's schemas")
    [file] = operator.rglob(f"crds/{manifest['kind'].lower()}.yaml")
    definition = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]
    versions = {f"{definition['group']}/{version['name']}": version for version in definition["versions"]}
    schema = versions[manifest["apiVersion"]]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    validator = jsonschema.Draft4Validator(strict(schema))
    validator.validate(manifest["spec"])
    assert not validator.is_valid(yaml.safe_load(yaml.dump(manifest["spec"]).replace("mountPath", "mountpath")))


def parse(arguments):
    """The options that a container's arguments give to their command."""
    command, arguments = get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    return command.make_context("pilot-dask", arguments).params


@each_manifest
def test_manifests_use_tls_and_expose_only_the_scheduler(manifest):
    spec, name = manifest["spec"], manifest["metadata"]["name"]
    pods = {"job": spec["job"], **spec["cluster"]["spec"]} if "job" in spec else spec
    for pod in pods.values():
        [container] = pod["spec"]["containers"]
        assert parse(container["args"])["tls"] in [mount["mountPath"] for mount in container["volumeMounts"]]
    service = pods["scheduler"]["service"]
    assert [port["port"] for port in service["ports"]] == [8786]
    assert service["selector"]["dask.org/cluster-name"] == name
    assert pods["worker"]["spec"]["containers"][0]["env"][0]["value"] == f"tls://{name}-scheduler:8786"


def test_compose_uses_tls_and_publishes_no_port():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert not any("ports" in service for service in services.values())
    assert [parse(services[name]["command"])["tls"] for name in ("scheduler", "worker")] == ["/tls"] * 2


@pytest.mark.system
def test_docker_accepts_the_compose_file(programs, monkeypatch):
    for name, value in {"OWNER": "1000:1000", "TLS": "/a", "DATA": "/b", "RESULTS": "/c"}.items():
        monkeypatch.setenv(name, value)
    output = programs.start("docker-compose", "-f", DEPLOY / "compose.yaml", "--profile", "client", "config").finish()
    assert set(yaml.safe_load(output)["services"]) == {"scheduler", "worker", "client"}


def test_the_slurm_example_is_valid():
    assert read_settings(DEPLOY / "slurm.yaml")["jobs"] == 8
