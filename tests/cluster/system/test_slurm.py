"""Jobs on a real SLURM of one node."""

import os
import socket
import subprocess

import pytest

pytestmark = pytest.mark.system
CONFIGURATION = """
ClusterName=test
SlurmctldHost={node}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName={node} NodeAddr={address} CPUs=2 RealMemory=8000
PartitionName=normal Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm(hosts, servers):
    """What goes before a command that is to run on the login node."""
    folder, host = servers.folder, hosts[0]
    node = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(node=node, address=host.address, folder=folder))
    # Left to choose, slurmd insists on control groups, which a container may lack and these jobs do not use.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1")
    (folder / "spool").mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    servers.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    servers.until((folder / "munge.socket").exists)
    login = [*host.shell, "env", f"SLURM_CONF={folder}/slurm.conf"]
    servers.start(*login, "slurmctld", "-D")
    servers.start(*login, "slurmd", "-D")
    servers.until(lambda: ask(login, "sinfo", "-h", "-o", "%t") == "idle")
    yield login
    ask(login, "scancel", "--partition", "normal")
    servers.until(lambda: not ask(login, "squeue", "-h"))


def ask(login, *command):
    return subprocess.run([*login, *command], capture_output=True, text=True, timeout=120).stdout.strip()


@pytest.fixture
def submit(slurm, job, programs, tmp_path):
    def submit(settings, *options):
        (tmp_path / "slurm.yaml").write_text(f"cores: 1\nmemory: 2GB\ninterface: lan\nlog-directory: logs\n{settings}")
        command = job.command(tmp_path / "results")
        return programs.pilot(*command, "--slurm", "slurm.yaml", *options, on=slurm, cwd=tmp_path)

    return submit


def test_a_run_in_jobs(submit, slurm, job, programs, tmp_path):
    client = submit("jobs: 2")
    programs.until(lambda: (tmp_path / "results/manifest.json").exists() or client.poll() is not None)
    sockets = [line.split()[3] for line in ask(slurm, "ss", "-Hltn").splitlines()]
    assert "Traceback" not in client.finish()
    job.check(tmp_path / "results")
    # Only SLURM's own two ports are open on every interface.
    assert {each for each in sockets if each.startswith("0.0.0.0")} == {"0.0.0.0:6817", "0.0.0.0:6818"}
    assert any("Registered to" in log.read_text() for log in (tmp_path / "logs").iterdir())
    assert not any("tcp://" in log.read_text() for log in (tmp_path / "logs").iterdir())
    assert not [*tmp_path.glob(".pilot-dask*")]
    programs.until(lambda: not ask(slurm, "squeue", "-h"))


def test_a_job_that_slurm_refuses(submit):
    output = submit("queue: nowhere").finish(2)
    assert "SLURM refuses" in output and "Traceback" not in output


def test_jobs_that_end_without_a_worker(submit):
    assert "has no workers" in submit("job-script-prologue: exit 1", "--wait", 1).finish(2)


def test_an_interrupt_cancels_jobs_that_are_waited_for(submit, slurm, programs, tmp_path):
    client = submit("job-extra-directives: --hold", "--wait", 1)
    programs.until(lambda: "Waiting for workers" in client.output or client.poll() is not None)
    assert ask(slurm, "squeue", "-h")
    client.terminate()
    assert "Traceback" not in client.finish(1)
    assert not ask(slurm, "squeue", "-h") and not [*tmp_path.glob(".pilot-dask*")]
