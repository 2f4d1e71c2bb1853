"""A disk that really fills."""

import json
import subprocess

import pytest

pytestmark = pytest.mark.system


@pytest.fixture
def disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "none", tmp_path], check=True)
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", tmp_path], check=True)
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def used(folder):
    return sum(-(-file.stat().st_size // 4096) * 4096 for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("during", ["stages", "data", "report"])
def test_a_full_disk(during, disk, job, programs, cli, tmp_path):
    stages, total = used(job.answer / ".stages"), used(job.answer)
    disk({"stages": stages // 2, "data": stages + 2**16, "report": total - 2**16}[during])
    output = programs.pilot(*job.command(tmp_path), "--quiet").finish(1)
    assert output.startswith("Error: The disk is full") and output.count("\n") == 1
    finished = {stage.name.rpartition("-")[0] for stage in tmp_path.glob(".stages/[!.]*") if stage.is_dir()}

    disk(100 * total)
    assert cli(*job.command(tmp_path))[0] == 0
    job.check(tmp_path)
    stages = json.loads((tmp_path / "manifest.json").read_text())["stages"]
    assert finished and all(stages[name]["status"] == "reused" for name in finished)
