"""Which genes, and which donors, of several inputs are the same."""

import anndata
import numpy as np
import pandas as pd
import pytest

from pilot_dask.io.sources.alignment import align
from pilot_dask.io.sources.joined import JoinedSource
from pilot_dask.io.sources.memory import MemorySource

pytestmark = pytest.mark.filterwarnings("ignore")


def genes(names, ids=None, column="gene_ids"):
    return pd.DataFrame({} if ids is None else {column: ids.split()}, names.split())


CASES = {
    "swapped twins": (genes("A T T", "ENSG1 ENSG2 ENSG3"), genes("T T A", "ENSG3 ENSG2 ENSG1"), [2, 1, 0], "A T T-1"),
    "renamed": (genes("MARCH1 B", "ENSG1 ENSG2"), genes("B MARCHF1", "ENSG2 ENSG1"), [1, 0], "MARCH1 B"),
    "versions": (genes("A B", "ENSG1.4 ENSG2.1"), genes("X Y", "ENSG2.2 ENSG1.4", "ensembl_id"), [1, 0], "A B"),
    "one symbol, two genes": (genes("A B", "ENSG1 ENSG2"), genes("A B", "ENSG1 ENSG9"), [0, 2], "A B B-1"),
    "ids as the index": (genes("A B", "ENSG1 ENSG2"), genes("ENSG2 ENSG3"), [1, 2], "A B ENSG3"),
    "no ids on one side": (genes("ENSG1 ENSG2", "A B", "feature_name"), genes("B C"), [1, 2], "ENSG1 ENSG2 C"),
    "ids of two kinds": (genes("A B", "ENSG1 ENSG2"), genes("B A", "71 72"), [1, 0], "A B"),
    "row numbers are no ids": (genes("A B C", "1 2 3"), genes("C A B", "1 2 3"), [2, 0, 1], "A B C"),
    "other ids": (genes("A B T T", "a b c d"), genes("T T A B", "d c a b"), [3, 2, 0, 1], "A B T T-1"),
}


@pytest.mark.parametrize("case", CASES)
def test_genes_meet_by_id_and_else_by_name(case):
    first, second, places, names = CASES[case]
    found = align({"one": first, "two": second}, inner=False)
    assert (list(found.places[1]), list(found.table.index), found.guessed) == (places, names.split(), [])


def test_twins_without_ids_are_a_guess():
    assert align({"one": genes("A T T"), "two": genes("T T A")}, inner=False).guessed == ["T"]


def test_a_later_input_brings_the_ids():
    tables = {"one": genes("A B"), "two": genes("B A", "ENSG2 ENSG1"), "three": genes("Z B", "ENSG1 ENSG2")}
    assert list(align(tables, inner=True).places[2]) == [0, 1]


def joined(first, second):
    parts = {"one": first, "two": second}
    return JoinedSource({name: MemorySource(anndata.AnnData(obs=obs)) for name, obs in parts.items()}, "sample")


@pytest.mark.parametrize(
    ("column", "first", "second", "are_two_people"),
    [
        ("sex", ["F", "F"], ["male", "male"], True),
        ("Age", [30, 61], [58, 60], True),
        ("sex", ["F", "M"], ["female", "male"], False),
        ("age", [30, 61], [32, 40], False),
        ("lane", ["a", "a"], ["b", "b"], False),
    ],
)
def test_donors_who_share_an_id(column, first, second, are_two_people):
    source = joined(
        pd.DataFrame({"sample": ["D0", "D1"], column: first}), pd.DataFrame({"sample": ["D0", "D2"], column: second})
    )
    expected = ["one_D0", "D1", "two_D0", "D2"] if are_two_people else ["D0", "D1", "D0", "D2"]
    np.testing.assert_array_equal(source.column("sample"), expected)
    [note] = source.notes
    assert "'D0'" in note and ("different people" in note) == are_two_people


def test_patients_who_share_an_id_are_not_paired():
    first = pd.DataFrame({"sample": ["a"], "patient": [1], "sex": ["F"]})
    source = joined(first, first.assign(sample="b", sex="M"))
    assert list(source.column("patient")) == ["one_1", "two_1"]
    assert list(source.column("sample")) == ["a", "b"]
