"""GMT files, and the names by which an atlas knows its genes."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError

SYMBOL_COLUMN = re.compile(r"(gene|feature|hgnc|mgi)?[ _.]?(symbol|name)s?", re.IGNORECASE)
VERSION = re.compile(r"(?<=^ENS)([A-Z]*G\d+)\.\d+$")


def read_gene_sets(paths: Sequence[str]) -> dict[str, set[str]]:
    """Each line has a name, a description and genes, parted by tabs. Genes are spelt as by `gene_key`."""
    sets: dict[str, set[str]] = {}
    for path in map(Path, paths):
        try:
            lines = [line.split("\t") for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read the gene sets {path} as UTF-8 text ({error}).") from None
        rows = [(line[0].strip(' "'), {gene_key(gene) for gene in line[2:]} - {""}) for line in lines]
        if not any(genes for _, genes in rows):
            raise InputError(f"{path} is not a GMT file: no line has a name, a description and genes, parted by tabs.")
        for name, genes in rows:
            # Two collections may give one name to different sets.
            is_taken = name in sets and sets[name] != genes
            if genes:
                sets[f"{name} ({path.stem}, {len(sets) + 1})" if is_taken else name] = genes
    return sets


def gene_key(name: str) -> str:
    """Upper case, and without an Ensembl id's version or the weight that some collections add after a comma."""
    return VERSION.sub(r"\1", name.strip(' "').partition(",")[0].upper())


def spellings(var: pd.DataFrame) -> list[pd.Series]:
    """The index and each column that could name the genes."""
    columns = [column for _, column in var.items() if column.dtype.kind in "OUiu" and column.nunique() > len(var) / 2]
    return [
        each.astype(object).fillna("").astype(str).reset_index(drop=True) for each in (var.index.to_series(), *columns)
    ]


def symbols(var: pd.DataFrame) -> np.ndarray:
    """The names to show: a column of symbols if there is one, else the index."""
    ids, *columns = spellings(var)
    shown = next((column for column in columns if SYMBOL_COLUMN.fullmatch(str(column.name))), ids)
    return shown.where(shown != "", ids).to_numpy(object)


def keys_for(var: pd.DataFrame, wanted: Iterable[str]) -> np.ndarray:
    """Each gene's key, in the spelling of the atlas that has most of the wanted keys."""
    known = set(wanted)
    choices = [each.map(gene_key) for each in spellings(var)]
    return max(choices, key=lambda keys: keys.isin(known).sum()).to_numpy(object)
