"""What a sample column means: a number, levels, or a gap."""

import anndata
import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.io.record import Record
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical
from pilot_dask.options import StudyOptions
from pilot_dask.pipeline.study import load_sheet, make_roster, revised_roster, with_sheet

N = 48
IDS = pd.Index([f"s{at}" for at in range(N)])
RNG = np.random.default_rng(0)
DISEASE = np.tile(["healthy", "sick"], N // 2)
AGES = RNG.integers(20, 85, N)
ROLES = {
    "adjust": lambda name: {"condition_key": "disease", "adjust": name},
    "term": lambda name: {"design": f"~ {name} + disease"},
    "tested": lambda name: {"design": f"~ disease + {name}"},
    "condition": lambda name: {"condition_key": name},
    "none": lambda name: {"condition_key": "disease"},
}


def groups(*values):
    return np.repeat(values, N // len(values))


def text(values, pattern="{}"):
    return [pattern.format(value) for value in values]


def roster_of(columns, sheet=None, remove=None, **given):
    table = pd.DataFrame({"disease": DISEASE, **columns}, IDS)
    if sheet is not None:
        table.to_csv(sheet)
    options = StudyOptions(samples=table if sheet is None else sheet, **given)
    covariates = with_sheet(pd.DataFrame(index=IDS), load_sheet(options, None, []), [])
    return make_roster(covariates, options, remove=remove)


def reading_of(name, values, **given):
    """L for levels, N for a number, R for a refusal."""
    try:
        roster = roster_of({name: values}, **given)
    except InputError as error:
        assert f"--numeric {name}" in str(error) and f"--categorical {name}" in str(error)
        return "R"
    reading = "L" if is_categorical(roster.covariates[name]) else "N"
    if name in (*roster.study.numeric, *roster.study.categorical):
        overruling = f"--numeric {name}" if reading == "L" else f"--categorical {name}"
        assert any(overruling in note for note in roster.notes)
    return reading


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("age", AGES, "NNNNN"),
        ("age", text(AGES), "NNNNN"),
        ("age", pd.Categorical(AGES), "NNNNN"),
        ("alter", text(AGES), "NNNNN"),
        ("age_at_sample", AGES, "NNNNN"),
        ("crp_sample", RNG.integers(1, 300, N), "NNNNN"),
        ("age", text(AGES, "{} years"), "NNNNN"),
        ("development_stage", text(AGES, "{}-year-old human stage"), "NNNNN"),
        ("ratio", text(AGES, "{},5"), "NNNNN"),
        ("age", AGES[:24].repeat(2), "NNNNN"),
        ("smoked", np.where(AGES < 60, 0, AGES), "NNNNN"),
        ("age", [">89", *text(AGES[1:])], "RRRRL"),
        ("dose", groups(0, 1, 2, 3), "LNNNN"),
        ("dose", groups(0.1, 0.5, 2.5), "NNNNN"),
        ("dose", text(groups(0, 10, 100)), "LLLLL"),
        ("chip", groups(1, 2, 3, 4), "LLNLL"),
        ("chip", groups(3, 7, 12, 15), "LLNNN"),
        ("stage", groups(2, 3, 4), "LLNLN"),
        ("stage", groups("1", "2", "3", "4a"), "LLLLL"),
        ("donor", groups(*range(105, 129)), "LLLLL"),
        ("seq_run", groups(*RNG.permutation(40)[:12]), "LLLLL"),
        ("who", groups(*range(101, 125)), "RRNRN"),
        ("who", text(groups(*range(1, 25))), "LLLLL"),
        ("who", text(groups(*range(5, 29)), "{:03}"), "LLLLL"),
        ("who", groups(*text(range(1, 13), "1.{}")), "LLLLL"),
        ("date", np.repeat(20190101 + 100 * np.arange(12) + AGES[:12] % 28, [2, 6] * 6), "RRNNN"),
    ],
)
def test_a_column_is_read_by_its_values_and_its_role(name, values, expected):
    assert "".join(reading_of(name, values, **role(name)) for role in ROLES.values()) == expected


@pytest.mark.parametrize(("name", "values", "expected"), [("chip", groups(1, 2, 3, 4), "L"), ("age", AGES, "N")])
def test_a_file_and_a_removed_column_are_read_alike(name, values, expected, tmp_path):
    assert reading_of(name, values, sheet=tmp_path / "s.csv", adjust=name) == expected
    assert reading_of(name, values, remove=name) == expected


def test_the_options_overrule_and_numbers_keep_their_values():
    columns = {"chip": groups(1, 2, 3, 4), "age": [">89", *text(AGES[1:], "{} y")], "day": groups(0, 7, 14)}
    read = roster_of(columns, adjust="chip,age", numeric="chip,age", categorical="day").covariates
    assert read["chip"].tolist() == columns["chip"].tolist()
    np.testing.assert_array_equal(read["age"], [np.nan, *AGES[1:]])
    assert read["day"].cat.categories.tolist() == ["0", "7", "14"]


def test_a_surprising_reading_is_stated_even_without_a_role():
    notes = " ".join(roster_of({"age": text(AGES), "onset": ["none yet", *text(AGES[1:])], "height": AGES}).notes)
    assert "'age' is read as a number" in notes and "--numeric onset" in notes and "height" not in notes


def test_a_patient_counts_once():
    columns = {"crp": np.repeat([3, 17, 40, 41, 90, 200], 8), "who": groups(*"abcdef")}
    assert is_categorical(roster_of(columns, adjust="crp").covariates["crp"])
    assert not is_categorical(roster_of(columns, adjust="crp", subject_key="who").covariates["crp"])


def test_a_later_command_decides_a_guess_again_and_keeps_what_was_said():
    def later(earlier, **options):
        roster = roster_of({"chip": groups(1, 2, 3, 4)}, **earlier)
        results = Results(Record("run", study=roster.study), anndata.AnnData(obs=roster.covariates))
        return is_categorical(revised_roster(results, StudyOptions(**options)).covariates["chip"])

    assert later({"adjust": "chip"}, condition_key="disease")
    assert not later({"adjust": "chip"}, design="~ chip")
    assert later({"design": "~ chip"}, design="~ chip + disease")
    assert later({"adjust": "chip", "categorical": "chip"}, design="~ chip")
    assert not later({"numeric": "chip"}, adjust="chip")


@pytest.mark.parametrize("gap", ["NA", "None", "<NA>", "nan", "Not_known", "N/A", "[Not Evaluated]"])
def test_a_placeholder_is_no_condition(gap):
    roster = roster_of({"disease": [gap, gap, *DISEASE[2:]]}, condition_key="disease")
    assert roster.condition.cat.categories.tolist() == ["healthy", "sick"]
    assert any("'s0', 's1'" in note for note in roster.notes)


@pytest.mark.parametrize("gap", [-(2**31), -999, 999, "-999", "NA", "-", "None", "unknown"])
def test_a_placeholder_is_no_age(gap):
    ages = [gap, *(text(AGES[1:]) if isinstance(gap, str) else AGES[1:])]
    np.testing.assert_array_equal(roster_of({"age": ages}, adjust="age").covariates["age"], [np.nan, *AGES[1:]])


def test_values_that_only_look_like_placeholders_stay():
    columns = {"days": [999, *(AGES[1:] * 20)], "change": [-99, *(AGES[1:] - 50)], "drug": groups("None", "A")}
    assert roster_of(columns | {"sign": groups("+", "-")}, condition_key="drug").covariates.notna().all(axis=None)
    arms = {"drug": groups("None", "A", "B")}
    with pytest.raises(InputError, match="--categorical drug"):
        roster_of(arms, condition_key="drug")
    for said in ({"categorical": "drug"}, {"control": "None"}):
        assert roster_of(arms, condition_key="drug", **said).condition.nunique() == 3


def test_unknown_patients_are_not_one_patient():
    with pytest.raises(InputError, match=r"'s0', 's1'.*unknown"):
        roster_of({"who": groups("unknown", *text(range(23), "p{}"))}, subject_key="who")


def test_droplets_without_a_sample_are_left_out(make_atlas):
    names = ["a", "b", "NA", "Doublet", "Negative"]
    atlas = make_atlas([np.eye(4)] * 5, [list("xxyy")] * 5, hashed=names, site=["nan", "x", "x", "x", "x"])

    def samples(**options):
        keys = {"sample_key": "hashed", "cell_type_key": "cell_type"}
        return set(pilot_dask.sample_distances(atlas, "clr", **keys, **options).index)

    assert samples() == {"a", "b"}
    sheet = pd.DataFrame({"hashed": names[:3], "n": 1})
    assert samples(samples=sheet) == {"a", "b", "NA"}
    assert samples(samples=sheet, exclude="site=nan") == {"b", "NA"}
    assert samples(subset="hashed=a,Negative") == {"a", "Negative"}
