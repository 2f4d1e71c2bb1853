import doctest
import re
import runpy
import shlex
from pathlib import Path

import pytest

import pilot_dask

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def run_examples(page, cli):
    """Each `pilot-dask` line of the page's sh blocks, and its python blocks, in order."""
    names, n_run = {}, 0
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if kind == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("pilot-dask "):
                status, _, message = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, message
                n_run += 1
    return n_run


def test_the_tutorial_runs(shared, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Kidney_IgAN_G.h5ad").symlink_to(shared / "data/atlases/kidney_igan_glomeruli.h5ad")
    assert run_examples("docs/tutorial.md", cli) >= 8


def test_the_readme_runs(simulated, cli, tmp_path, monkeypatch):
    import anndata

    monkeypatch.chdir(tmp_path)
    adata = anndata.read_zarr(simulated)
    adata.obs = adata.obs.rename(columns={"sample": "donor", "condition": "disease"})
    adata.write_h5ad("atlas.h5ad")
    assert run_examples("README.md", cli) == 2


def test_the_docstrings_examples_run():
    runner = doctest.DocTestRunner()
    for name in set(pilot_dask.__all__) - {"pl", "InputError"}:
        function = getattr(pilot_dask, name)
        names = {name: function, "np": pytest.importorskip("numpy")}
        runner.run(doctest.DocTestParser().get_doctest(function.__doc__, names, name, None, 0))
    assert runner.tries >= 8 and not runner.failures


def test_the_reference_is_current():
    for name, page in runpy.run_path(str(ROOT / "docs/make_reference.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == page(), "run docs/make_reference.py"


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
