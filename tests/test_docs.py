import doctest
import inspect
import re
import runpy
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask.schema.tables import TABLES

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
PUBLIC = {name: getattr(pilot_dask, name) for name in pilot_dask.__all__}
# For each tutorial: the names under which it has its data, and where they lie among the shared data
TUTORIALS = {
    "docs/tutorial.md": {"Kidney_IgAN_G.h5ad": "atlases/kidney_igan_glomeruli.h5ad"},
    "docs/tutorial-paired.md": {
        "bcells.h5ad": "atlases/kang_8donors_bcells.h5ad",
        "ReactomePathways.gmt": "formats/reactome_human.gmt",
    },
    "docs/tutorial-cytometry.md": {"davis_dataset": "formats/fcs_ball_cytof"},
    "docs/tutorial-tissue.md": {"tnbc.h5ad": "atlases/keren_tnbc_mibi.h5ad"},
}


def run_examples(page, cli):
    """Each `pilot-dask` line of the page's sh blocks, and its python blocks, in order. Gives what each line printed."""
    names, printed = {}, []
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        if kind == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("pilot-dask "):
                status, output, message = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, message
                printed.append(output + message)
    return printed


def quotations(page):
    """The page's block quotes, each on one line."""
    blocks = re.findall(r"(?:^> .*\n)+", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE)
    return [" ".join(line.removeprefix("> ") for line in block.splitlines()) for block in blocks]


@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorial_runs_and_prints_what_it_quotes(page, shared, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in TUTORIALS[page].items():
        Path(name).symlink_to(shared / "data" / source)
    printed = "".join(run_examples(page, cli))
    quoted = quotations(page)
    assert quoted
    assert not [quotation for quotation in quoted if quotation not in printed], printed


@pytest.mark.parametrize("page", ["README.md", "docs/reading.md"])
def test_findings_that_are_quoted_elsewhere_come_from_a_tutorial(page):
    checked = {quotation for tutorial in TUTORIALS for quotation in quotations(tutorial)}
    quoted = set(quotations(page))
    assert quoted
    assert quoted <= checked


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert linked == {page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")}


def test_the_readme_runs(simulated, cli, tmp_path, monkeypatch):
    import anndata

    monkeypatch.chdir(tmp_path)
    adata = anndata.read_zarr(simulated)
    adata.obs = adata.obs.rename(columns={"sample": "donor", "condition": "disease"})
    adata.write_h5ad("atlas.h5ad")
    assert len(run_examples("README.md", cli)) == 2


def modules_with_examples():
    paths = [path for path in sorted((ROOT / "pilot_dask").rglob("*.py")) if ">>> " in path.read_text(encoding="utf-8")]
    return [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths]


@pytest.fixture(scope="module")
def small_atlas(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples") / "atlas.zarr"
    return pilot_dask.simulate(path, cells=1_500, samples=24, states=4, genes=120, dimensions=5)


@pytest.mark.parametrize("name", modules_with_examples())
def test_every_example_in_a_docstring_runs(name, small_atlas, tmp_path, monkeypatch):
    module = import_module(name)
    examples = [test for test in doctest.DocTestFinder().find(module, globs={}) if test.examples]
    assert sum(len(test.examples) for test in examples) == inspect.getsource(module).count(">>> ")
    for test in examples:
        assert not any(example.options.get(doctest.SKIP) for example in test.examples)
        shutil.copytree(small_atlas, tmp_path / test.name / "atlas.zarr")
        monkeypatch.chdir(tmp_path / test.name)
        # A private function's example may name that function.
        own = test.name.removeprefix(f"{name}.").split(".")[0]
        test.globs = {own: getattr(module, own, None), "np": np, "pd": pd, **PUBLIC}
        assert not doctest.DocTestRunner().run(test).failed


def test_every_public_function_has_an_example_and_names_its_keywords():
    for name, function in PUBLIC.items():
        if inspect.isfunction(function):
            assert ">>> " in function.__doc__, name
            assert all(each.kind is not each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())


def test_the_stub_has_the_signatures_that_the_functions_have():
    stub = {}
    source = (ROOT / "pilot_dask/__init__.pyi").read_text(encoding="utf-8")
    exec("from __future__ import annotations\n" + source.replace("from . import", "from pilot_dask import"), stub)

    def described(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    for name, function in PUBLIC.items():
        if inspect.isfunction(function):
            assert described(stub[name]) == described(function)


def test_the_reference_is_current():
    for name, page in runpy.run_path(str(ROOT / "docs/make_reference.py"))["PAGES"].items():
        assert (ROOT / name).read_text(encoding="utf-8") == page(), "run docs/make_reference.py"


def test_the_page_on_results_lists_every_table():
    rows = (ROOT / "docs/results.md").read_text(encoding="utf-8").split("| Table | From |")[1].split("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\|([^|]+)", rows, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(TABLES)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
