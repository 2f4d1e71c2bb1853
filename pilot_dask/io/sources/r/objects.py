"""R's values as NumPy, SciPy and pandas ones.

rdata parses the file into a tree. Its own conversion turns all of that into Python, and fails on parts that an atlas
does not need, so only the branches that are asked for are converted here.
"""

import bz2
import gzip
import lzma
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata.parser import DEFAULT_ALTREP_MAP, CharFlags, RObject, RObjectInfo, parse_data
from rdata.parser import RObjectType as Type
from scipy import sparse

from pilot_dask.engine.memory import available_memory
from pilot_dask.errors import InputError

# A file is in memory as bytes, as the parser's buffer and as arrays, and its layers are then joined.
COPIES_IN_MEMORY = 4
READ_BYTES = 2**24
OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
# R's portable binary format, its native one, and text.
FORMATS = (b"X\n", b"B\n", b"A\n", b"A\r")
# A slot cannot hold NULL, so R stores this symbol there.
NULL_SLOT = "\x01NULL\x01"
AS_H5AD = "write it as h5ad in R, with anndataR::write_h5ad() or zellkonverter::writeH5AD()"
SAVE_LESS = f"Save only the counts, cell columns and reductions (Seurat has DietSeurat()), or {AS_H5AD}."


@dataclass(frozen=True, eq=False)
class Value:
    """One R value. `value["name"]` is an attribute or S4 slot; an absent one is NULL, which is false."""

    node: RObject | None

    def __bool__(self) -> bool:
        return self.node is not None

    def __getitem__(self, name: str) -> "Value":
        return self._attributes.get(name, NULL)

    @cached_property
    def _attributes(self) -> dict[str, "Value"]:
        found = {}
        pair = self.node.attributes if self.node else None
        while pair is not None and pair.info.type == Type.LIST:
            head, tail = pair.value
            found[_text(_resolved(pair.tag).value)] = _value(head)
            pair = tail
        return found

    @property
    def type(self) -> Type:
        return self.node.info.type if self.node else Type.NILVALUE

    @property
    def classes(self) -> list[str]:
        return self["class"].texts()

    @property
    def kind(self) -> str:
        """For messages."""
        return self.classes[0] if self.classes else "list" if self.type == Type.VEC else "plain vector or matrix"

    def texts(self) -> list[Any]:
        """A character vector, with None for NA. Anything else has no texts."""
        return [_text(each) for each in self.node.value] if self.node and self.type == Type.STR else []

    def numbers(self) -> np.ndarray:
        """A numeric or logical vector. One with an NA comes as floats, with NaN."""
        if self.node is None or self.type not in (Type.LGL, Type.INT, Type.REAL):
            raise ValueError("a vector of numbers is missing")
        values = self.node.value
        return values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)

    def parts(self) -> list["Value"]:
        return [_value(each) for each in self.node.value] if self.node and self.type == Type.VEC else []

    def items(self) -> dict[str, "Value"]:
        """The parts of a list, a data frame or Bioconductor's kin of those, by name or else by number."""
        if self["listData"]:
            return self["listData"].items()
        parts = self.parts()
        names = self["names"].texts() or [None] * len(parts)
        return {name or str(at + 1): part for at, (name, part) in enumerate(zip(names, parts))}

    def item(self, name: str) -> "Value":
        return self.items().get(name, NULL)

    def axis_names(self, axis: int) -> list[str]:
        """A matrix's row or column names, if it has them."""
        names = (self["Dimnames"] or self["dimnames"]).parts()
        return names[axis].texts() if names else []

    def matrix(self) -> Any:
        """A dense or sparse matrix, without a copy."""
        if self["dim"] and self.type != Type.S4:
            return self.numbers().reshape(self["dim"].numbers(), order="F")
        if self.kind == "dgeMatrix":
            return self["x"].numbers().reshape(self["Dim"].numbers(), order="F")
        if self.kind not in ("dgCMatrix", "dgRMatrix", "dgTMatrix"):
            raise self._no_matrix()
        shape = tuple(self["Dim"].numbers())
        values = self["x"].numbers()
        if self.kind == "dgTMatrix":
            return sparse.csc_matrix((values, (self["i"].numbers(), self["j"].numbers())), shape)
        layout, places = (sparse.csc_matrix, "i") if self.kind == "dgCMatrix" else (sparse.csr_matrix, "j")
        matrix = layout((values, self[places].numbers(), self["p"].numbers()), shape)
        matrix.check_format(full_check=True)
        return matrix.tocsc()

    def column(self) -> Any:
        """A vector as a table's column, with a factor's levels in their order; None for anything nested."""
        if self.kind == "Rle":
            runs = self["values"].column()
            return None if runs is None else runs.repeat(self["lengths"].numbers())
        if self.type == Type.STR:
            return pd.Categorical(self.texts())
        if self.type not in (Type.LGL, Type.INT, Type.REAL):
            return None
        values = self.numbers()
        if "factor" in self.classes:
            return self._factor(values)
        if self.kind == "integer64":
            whole = values.view(np.int64)
            return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)
        if self.kind in ("Date", "POSIXct"):
            moments = pd.to_datetime(values, unit="D" if self.kind == "Date" else "s")
            return pd.Categorical(moments).rename_categories(lambda moment: str(moment).removesuffix(" 00:00:00"))
        return pd.array(values, "boolean") if self.type == Type.LGL and values.dtype != bool else values

    def table(self, n_rows: int) -> pd.DataFrame:
        """The plain columns of a data frame."""
        columns = {name: part.column() for name, part in self.items().items()}
        plain = {name: values for name, values in columns.items() if values is not None and len(values) == n_rows}
        return pd.DataFrame(plain, pd.RangeIndex(n_rows))

    def _factor(self, numbers: np.ndarray) -> pd.Categorical:
        """R counts levels from 1, and NA may be one of them."""
        codes, levels = pd.factorize(np.array([None, *self["levels"].texts()], object))
        chosen = codes[np.nan_to_num(numbers).astype(np.intp)]
        return pd.Categorical.from_codes(chosen, pd.Index(levels, dtype=object), "ordered" in self.classes)

    def _no_matrix(self) -> InputError:
        package = "".join(self["class"]["package"].texts())
        if package in ("BPCells", "HDF5Array", "DelayedArray", "TileDBArray"):
            return InputError(
                f"its matrix is a {package} {self.kind}, whose values stay on disk or are computed by R. In R, turn "
                f'it into a plain matrix with as(matrix, "dgCMatrix") and save the object again, or {AS_H5AD}.'
            )
        return InputError(f'its matrix is a {self.kind}. In R, replace it by as(matrix, "dgCMatrix"), or {AS_H5AD}.')


NULL = Value(None)


def read_rds(path: Path) -> Value:
    data = _unpacked(path)
    if data.startswith(b"RD"):
        raise InputError(
            f"{path} is a workspace, written by save(). In R, load() it and write the object with saveRDS()."
        )
    if not data.startswith(FORMATS):
        raise InputError(f"{path} is no .rds file as saveRDS() writes it, with gzip, bzip2, xz or no compression.")
    compact_forms = {**DEFAULT_ALTREP_MAP, b"deferred_string": _numbers_as_text}
    try:
        return _value(parse_data(data, altrep_constructor_dict=compact_forms, extension=".rds").object)
    except (NotImplementedError, KeyError, RecursionError) as error:
        raise InputError(f"{path} holds something that only R can read ({error}). {SAVE_LESS}") from None
    except (ValueError, IndexError, AssertionError, AttributeError, TypeError):
        raise InputError(f"{path} is truncated or damaged, or only R can read it. Copy it again. {SAVE_LESS}") from None


def _unpacked(path: Path) -> bytes:
    """Unpacked in pieces, so that a file that is too large is refused before it fills the memory."""
    limit = available_memory() // COPIES_IN_MEMORY
    data = BytesIO()
    try:
        with path.open("rb") as file:
            opener = OPENERS.get(file.read(2), open)
        with opener(path, "rb") as file:
            while piece := file.read(READ_BYTES):
                if data.tell() + len(piece) > limit:
                    raise InputError(
                        f"{path} is too large: an .rds file is read whole, and unpacked it may take a quarter of the "
                        f"free memory, {limit / 1e9:.2g} GB here. {SAVE_LESS} An h5ad file may have any size."
                    )
                data.write(piece)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy or save it again.") from None
    return data.getvalue()


def _numbers_as_text(state: RObject) -> tuple[RObjectInfo, Any]:
    """R saves `as.character(numbers)` as the numbers. rdata spells them out, but cannot where one is NA."""
    numbers, style = state.value
    values = np.ma.masked_invalid(numbers.value)
    whole = replace(state, value=(replace(numbers, value=values.filled(0)), style))
    info, texts = DEFAULT_ALTREP_MAP[b"deferred_string"](whole)
    for at in np.flatnonzero(np.ma.getmaskarray(values)):
        texts[at].value = None
    return info, texts


def _resolved(node: Any) -> RObject:
    return node.referenced_object if node.info.type == Type.REF else node


def _value(node: RObject) -> Value:
    node = _resolved(node)
    is_null = node.info.type == Type.NILVALUE or (node.info.type == Type.SYM and _text(node.value) == NULL_SLOT)
    return NULL if is_null else Value(node)


def _text(node: RObject) -> Any:
    if node.value is None:
        return None
    return node.value.decode("latin-1" if node.info.gp & CharFlags.LATIN1 else "utf-8", errors="replace")
