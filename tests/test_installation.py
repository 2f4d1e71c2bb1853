"""The caches of a fresh installation, wherever it may write."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pilot_dask import installation
from pilot_dask.engine import Engine

EMD = "import pilot_dask; print(pilot_dask.pairwise_emd([[1, 0], [0, 1]], [[0, 3], [3, 0]])[0, 1])"
COMPILED_HERE = """
import sys, pilot_dask
from pilot_dask.kernels.ahead import KERNELS
pilot_dask.run(sys.argv[1], sample_key="sample", cell_type_key="cell_type", condition_key="condition", method="clr")
print([(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses)) for kernel, _ in KERNELS[1:]])
"""


def python(code, *arguments, cwd=None, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=inherited | environment, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def copy(tmp_path):
    """A folder with its own copy of the package, which Python imports when it starts there."""
    shutil.copytree(installation.PACKAGE, tmp_path / "pilot_dask", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.mark.skipif(Engine().threads < 2, reason="needs a second core")
def test_a_first_run_finds_its_later_kernels_compiled(simulated, tmp_path):
    assert python(COMPILED_HERE, simulated, NUMBA_CACHE_DIR=str(tmp_path)) == str([(1, 0)] * 3)


@pytest.mark.parametrize("has_home", [True, False])
def test_it_runs_where_the_package_cannot_be_written_to(copy, has_home):
    # A file in the way stops root too, which permissions would not.
    (copy / "pilot_dask/kernels/__pycache__").touch()
    home = copy / "home"
    home.mkdir() if has_home else home.touch()
    assert python(EMD, cwd=copy, XDG_CACHE_HOME=str(home)) == "3.0"
    assert {path.relative_to(copy).parts[0] for path in copy.rglob("*.nbi")} == ({"home"} if has_home else set())


def test_a_change_in_a_kernel_reaches_the_kernels_that_call_it(copy):
    weighed = """
import numpy as np
from pilot_dask.kernels.trends import fit_cells
print(fit_cells(np.array([1.0, 3]), np.ones(2), np.zeros(2, int), np.array([2.0]), np.zeros((0, 1)), 9.0)[0])
"""
    assert python(weighed, cwd=copy) == "1.0"
    callee = Path(copy, "pilot_dask/kernels/regression.py")
    callee.write_text(callee.read_text().replace("return clipped * (", "return 10 * clipped * ("))
    assert python(weighed, cwd=copy) == "10.0"
