import os
import subprocess
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Host:
    """A network namespace. `shell` goes before a command that is to run there."""

    name: str
    address: str

    @property
    def shell(self):
        return ["ip", "netns", "exec", self.name]


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture(scope="session")
def hosts():
    """Four hosts on a bridge in the first, with no route to anything else."""
    made = [Host(f"pilot-{os.getpid()}-{at}", f"10.77.0.{at}") for at in range(1, 5)]
    head = made[0].name
    try:
        for at, host in enumerate(made):
            ip(f"netns add {host.name}")
            if host.name == head:
                ip(f"-n {head} link add lan type bridge")
            else:
                ip(f"-n {head} link add port{at} type veth peer name lan netns {host.name}")
                ip(f"-n {head} link set port{at} master lan up")
            ip(f"-n {host.name} address add {host.address}/24 dev lan")
            for device in ("lo", "lan"):
                ip(f"-n {host.name} link set {device} up")
        yield made
    finally:
        for host in made:
            subprocess.run(["ip", "netns", "delete", host.name])
