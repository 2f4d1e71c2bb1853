"""Sample sheets, count tables and distance matrices, as people save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pilot_dask import InputError
from pilot_dask.io.tables.grid import read_grid
from pilot_dask.io.tables.matrices import read_counts, read_square
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.labels import as_labels

IDS = ["007", "7", "NA"]
TABLES = {
    read_sheet: "sample,site,bmi\n007,Köln,22.5\n7,São Paulo,\nNA,Köln,1031.25\n",
    read_counts: "sample,T cell,B\n007,1200,0\n7,3,45\nNA,15400,7\n",
    read_square: "sample,007,7,NA\n007,0,0.25,1.5\n7,0.25,0,2.125\nNA,1.5,2.125,0\n",
}
EXPECTED = {
    read_sheet: {"site": ["Köln", "São Paulo", "Köln"], "bmi": [22.5, np.nan, 1031.25]},
    read_counts: {"T cell": [1200, 3, 15400], "B": [0, 45, 7]},
    read_square: {"007": [0, 0.25, 1.5], "7": [0.25, 0, 2.125], "NA": [1.5, 2.125, 0]},
}
SAVED = {
    "clean": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "title": lambda text: "Adjustment 12, final\n\n" + text,
    "separator line": lambda text: "sep=,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: "".join(f",{line},\n" for line in text.splitlines()),
    "units": lambda text: text.replace("\n", "\n,,(n)\n", 1),
    "total": lambda text: text + "Total,1,1\n",
    "footnote": lambda text: text + "\nSource: the clinic\n",
    "R": lambda text: text.removeprefix("sample,"),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "macOS": lambda text: text.replace("ö", "o\u0308").replace(" ", "\xa0"),
}


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return tmp_path / "a.csv"

    return write


def check(reader, path):
    table = reader(path, "the matrix") if reader is read_square else reader(path)
    assert list(table.index) == IDS
    np.testing.assert_equal(table.to_dict("list"), EXPECTED[reader])


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("reader", TABLES)
def test_text_files(file, reader, way):
    check(reader, file(SAVED[way](TABLES[reader])))


@pytest.mark.parametrize("reader", TABLES)
def test_a_workbook_with_a_cover_and_a_title(tmp_path, reader):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Title"], [], [None, "sample", *EXPECTED[reader]]):
        sheet.append(row)
    for name, *values in zip(["007", 7, "NA"], *EXPECTED[reader].values()):
        sheet.append([None, name, *(value if value == value else None for value in values)])
    book.save(tmp_path / "a.xlsx")
    check(reader, tmp_path / "a.xlsx")


@pytest.mark.parametrize("text", ['s,a,b\nx,"1,200",3\n', "s;a;b\nx;1.200;3\n", "s;a;b\nx;1\u202f200;3\n"])
def test_thousands_in_counts(file, text):
    assert read_counts(file(text)).to_numpy().tolist() == [[1200, 3]]


def test_a_column_of_totals_is_no_state(file):
    assert list(read_counts(file("a,b,Total,sample\n1,2,3,x\n4,5,9,y\n"))) == ["a", "b"]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_sheet, "s\tv\na\t1,234\nb\t2,500\n", "'1,234' could be a decimal or a number of thousands"),
        (read_sheet, "s;v\na;1.5\nb;2,5\n", "mixes decimal points and decimal commas"),
        (read_sheet, "s,v\na,1\na,2\n", "'a' stand in more than one row"),
        (read_sheet, "s,v,v\na,1,2\n", "more than one column named 'v'"),
        (read_sheet, "", "holds no table"),
        (read_counts, "s,a,b\nx,1,many\ny,1,2\n", "line 2, column 'b': 'many' is not a number"),
        (read_counts, "s,a,b\nx,1,ill\ny,1,well\n", "move it to the sample sheet"),
        (read_counts, "s,a,b\nx,0.25,0.75\n", "not proportions"),
        (read_counts, "s,a,b\nx,1,\ny,1,2\n", "'b' in sample 'x' is empty"),
    ],
)
def test_refusals_name_the_cause(file, reader, text, message):
    with pytest.raises(InputError, match=message):
        reader(file(text))


def test_other_encodings_are_named(file):
    with pytest.raises(InputError, match="not UTF-8"):
        read_sheet(file(TABLES[read_sheet], "cp1252"))


def test_likely_slips_are_pointed_out(file, caplog):
    sheet = read_sheet(file("s,age,group,bmi\na,30,case,#DIV/0!\nb,41,Case.,20.5\nc,about 50,well,31\n"))
    assert "'age' has 'about 50' among its numbers" in caplog.text
    assert "'case', 'Case.' are different levels" in caplog.text
    np.testing.assert_array_equal(sheet["bmi"], [np.nan, 20.5, 31])


def test_numeric_ids_match_and_missing_ones_are_named(file):
    sheet, notes = read_sheet(file("id,v\n2.0,b\n1,a\n3,c\n")), []
    assert list(join_sheet(sheet, as_labels([1.0, 2.0]).categories, notes)["v"]) == ["a", "b"]
    assert "'3'" in notes[0]
    with pytest.raises(InputError, match=r"no row for '03'.*rows for '3'"):
        join_sheet(sheet, pd.Index(["1", "2", "03"]), notes)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[0, 1, 2], [1, 0, 3]], "not square"),
        ([[0, 1], [2, 0]], "not symmetric"),
        ([[0, -1], [-1, 0]], "negative"),
        ([[0, np.nan], [np.nan, 0]], "missing"),
        ([[1, 0.5], [0.5, 1]], "similarity"),
    ],
)
def test_what_is_no_distance_matrix(values, message):
    with pytest.raises(InputError, match=message):
        read_square(np.array(values), "the matrix")


@pytest.mark.parametrize("name", ["Breast", "Lupus", "Kidney_Cancer"])
def test_published_distances_with_rounding_noise(shared, tmp_path, name):
    path = shared / f"data/distances/{name}.npy"
    values = np.load(path)
    np.testing.assert_array_equal(read_square(path, "the matrix"), values)
    noise = np.random.default_rng(0).normal(size=values.shape) * 1e-7 * values.max()
    pd.DataFrame(values + noise).iloc[:, ::-1].to_csv(tmp_path / "a.csv")
    found = read_square(tmp_path / "a.csv", "the matrix").to_numpy()
    np.testing.assert_allclose(found, values, atol=1e-6 * values.max())
    assert (found == found.T).all() and not found.diagonal().any()


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]], object))
    with pytest.raises(InputError, match="array of numbers"):
        read_square(tmp_path / "a.npy", "the matrix")


def test_a_hidden_worksheet_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    book.active.sheet_state = "hidden"
    for sheet, count in ((book.active, 1), (book.create_sheet("final"), 2), (book.create_sheet("draft"), 3)):
        sheet.append(["sample", "a", "b"])
        sheet.append(["x", count, 9])
    book.active = 1
    book.save(tmp_path / "a.xlsx")
    notes = []
    assert read_counts(tmp_path / "a.xlsx", notes).loc["x", "a"] == 2
    assert notes == ["In a.xlsx, read the worksheet 'final', the first of 2 with a table."]


@pytest.mark.parametrize(
    "top",
    [
        "#Patient\tStatus\n#Who\tWhat\n#STRING\tSTRING\n#1\t1\nID\tOS_STATUS\n",
        "# exported on Monday\nID\tOS_STATUS\n",
        "#ID\tOS_STATUS\n",
        "#ID\tOS_STATUS\n#q2:types\tcategorical\n",
    ],
)
def test_comment_lines_and_a_header_that_looks_like_one(file, top):
    cells = read_grid(file(top + "a\t1:DECEASED\nb\t0:LIVING\n")).cells
    assert cells["OS_STATUS"].tolist() == ["1:DECEASED", "0:LIVING"]


def test_rows_that_are_left_out_are_reported(file):
    notes = []
    counts = read_counts(
        file("Counts of May\ns,a,b,All\n,(n),(n),(n)\nx,1,2,3\ny,4,5,9\n\nSource: us\nSum,5,7,12\n"), notes
    )
    assert counts.shape == (2, 2)
    for note, words in zip(notes, ("line 1 ('Counts of May')", "line 3", "line 8", "line 7", "'All'"), strict=True):
        assert words in note


def test_a_level_named_total_is_kept(file):
    assert len(read_grid(file("sort,id\ntotal,a\nnaive,b\ntotal,c\n")).cells) == 3


def test_a_sheet_of_files(file):
    sheet = read_sheet(file("patient,tube\nP1,P1_pre.fcs\nP1,P1_post.fcs\n"))
    assert list(join_sheet(sheet, pd.Index(["P1_post", "P1_pre"]), [])["patient"]) == ["P1", "P1"]
    sheet, notes = read_sheet(file("patient,arm\nP1,a\nP2,b\n")), []
    assert list(join_sheet(sheet, pd.Index(["P2_pre", "P1_pre"]), notes)["arm"]) == ["b", "a"]
    assert "'P2' for 'P2_pre'" in notes[0]
    with pytest.raises(InputError, match="'P1' is the start of more than one"):
        join_sheet(sheet, pd.Index(["P1_pre"]), [], known=pd.Index(["P1_pre", "P1_post"]))


def test_numbers_beyond_the_integers_keep_their_value(tmp_path):
    (tmp_path / "sheet.csv").write_text("sample,particles,age\na,2e19,30\nb,5e20,41\n")
    sheet = read_sheet(tmp_path / "sheet.csv")
    assert list(sheet["particles"]) == [2e19, 5e20]
    assert sheet["age"].dtype == np.int64
