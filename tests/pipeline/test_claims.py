"""What the findings claim of abundance, confounding and survival, against a planted truth."""

import numpy as np
import pandas as pd
import pytest

import pilot_dask
from pilot_dask import InputError
from pilot_dask.pipeline.commands.abundance import abundance

STATES = [f"type {letter}" for letter in "ABCDEFGH"]


def planted(sheet, log2_effects=0.0):
    """Counts for the sheet's samples. The effects, one for each sample, are on the first state."""
    rng = np.random.default_rng(1)
    rates = 200 * rng.lognormal(0, 0.2, (len(sheet), len(STATES)))
    rates[:, 0] *= 2.0 ** np.asarray(log2_effects, float)
    return pd.DataFrame(rng.poisson(rates), sheet.index, STATES)


def arms(n_samples, **columns):
    ids = pd.Index([f"s{at}" for at in range(n_samples)], name="sample")
    return pd.DataFrame({"arm": np.repeat(["ctrl", "ill"], n_samples // 2), **columns}, ids)


@pytest.fixture
def claims(tmp_path):
    """The findings of `abundance`, by topic."""

    def findings_of(counts, sheet, design="~ arm", **options):
        counts.to_csv(tmp_path / "counts.csv")
        results = abundance(str(tmp_path / "counts.csv"), output=None, samples=sheet, design=design, **options)
        return dict(list(results.tables["findings"].groupby("topic")))

    return findings_of


def test_one_expansion_is_not_less_of_all_the_others(claims):
    sheet = arms(24)
    found = claims(planted(sheet, 3 * (sheet["arm"] == "ill")), sheet)["abundance"]
    first = found.iloc[0]
    assert (first["verdict"], first["n_patients"]) == ("found", 24)
    assert first["low"] < np.log2(8 * 8 / 15) < first["high"]
    text = " ".join(found["text"])
    assert "in ill is" in text and "more of type A" in text and "lose share, but not clearly more" in text
    assert "less of" not in text and "type" not in text.split("more of type A")[1].split("Also,")[0]


def test_nothing_is_claimed_from_one_patient_or_a_handful_of_cells(claims):
    sheet = arms(120, dose=np.append(np.linspace(0, 4, 119), 60.5))
    found = claims(planted(sheet, 2 * (sheet["dose"] > 5)), sheet, "~ dose")["abundance"].iloc[0]
    assert found["verdict"] == "cannot tell" and "type A, comes from a single patient" in found["reason"]

    sheet = arms(24)
    rare = planted(sheet).assign(rare=(sheet["arm"] == "ill").astype(int))
    found = claims(rare, sheet)["abundance"].iloc[0]
    assert found["verdict"] == "cannot tell" and "handful of cells" in found["reason"]


def test_what_shuffles_often_give_is_not_claimed(claims):
    """One sample stands out, and one shuffle in eight gives it the one high dose."""
    sheet = arms(8, dose=[*np.linspace(1, 1.01, 7), 60.5])
    counts = planted(sheet, 3 * (sheet["dose"] > 5))
    table = pilot_dask.differential_abundance(counts, sheet, "~ dose")
    assert table["p_adj"].min() < 0.001 and table["p_shuffled"].iloc[0] > 0.05
    found = claims(counts, sheet, "~ dose")["abundance"].iloc[0]
    assert found["verdict"] == "not found" and "of shuffles" in found["reason"]


def test_three_pairs_cannot_show_that_nothing_changes(claims):
    sheet = arms(6, donor=list("abcabc"))
    for roles in ({"subject_key": "donor"}, {"design": "~ arm + (1|donor)"}):
        found = claims(planted(sheet), sheet, **roles)["abundance"].iloc[0]
        assert found["verdict"] == "cannot tell" and "p = 0.25" in found["reason"]
    assert claims(planted(arms(20)), arms(20))["abundance"]["verdict"].iloc[0] == "not found"


def test_slopes_trends_and_interactions_are_put_in_words(claims):
    sheet = arms(36, age=np.linspace(20, 80, 36), stage=np.repeat(["mild", "moderate", "bad"], 12))
    sheet = sheet.assign(time=["before", "later"] * 18, donor=[f"d{at // 2}" for at in range(36)])
    found = claims(planted(sheet, sheet["age"] / 30), sheet, "~ age")["abundance"]
    assert "for each unit of age" in found["text"].iloc[0]

    order = ["mild", "moderate", "bad"]
    found = claims(planted(sheet, np.arange(36) // 12), sheet, "~ stage", condition_order=order)["abundance"]
    assert found["text"].str.startswith("For each step along mild < moderate < bad, there is more of type A").any()

    responds = (sheet["arm"] == "ill") & (sheet["time"] == "later")
    found = claims(planted(sheet, 2 * responds), sheet, "~ arm * time + (1|donor)")["abundance"].iloc[0]
    assert "time (later vs before) in arm ill vs in arm ctrl" in found["text"]
    assert found["low"] < np.log2(4 * 8 / 11) < found["high"]


@pytest.mark.parametrize(
    ("batches", "words"),
    [
        ("a" * 12 + "b" * 12, "divide the samples in the same way"),
        ("ab" * 6 + "cd" * 6, "all have the same arm"),
        ("a" * 11 + "ba" + "b" * 11, "--adjust chip"),
    ],
)
def test_a_batch_that_follows_the_disease_is_named(claims, batches, words):
    sheet = arms(24, chip=list(batches), sex=list("mf") * 12)
    found = claims(planted(sheet, 2 * (sheet["arm"] == "ill")), sheet)["confounding"].iloc[0]
    assert found["verdict"] == "found" and words in found["text"] and "chip" in found["text"]


def test_a_balanced_batch_and_another_spelling_are_no_concern(claims):
    sheet = arms(24, chip=list("abc") * 8, arm_ontology_term_id=np.repeat(["T:1", "T:2"], 12))
    counts = planted(sheet, (sheet["arm"] == "ill") + 3 * (sheet["chip"] == "a"))
    assert claims(counts, sheet)["confounding"]["verdict"].tolist() == ["not found"]


@pytest.mark.parametrize("column", ["case", "block"])
def test_images_taken_as_samples_ask_for_the_patient(claims, column):
    patient = np.arange(60) // 10
    sheet = arms(60, **{column: [f"p{at}" for at in patient]})
    counts = planted(sheet, np.array([0, 0.5, 2, 1, 2.5, 3])[patient])
    found = claims(counts, sheet)
    assert found["confounding"]["verdict"].iloc[0] == "found"
    assert f"--subject-key {column}" in found["confounding"]["text"].iloc[0]
    assert found["abundance"]["verdict"].iloc[0] == ("cannot tell" if column == "case" else "found")
    assert claims(counts, sheet, subject_key=column)["confounding"]["verdict"].tolist() == ["not found"]


@pytest.fixture(scope="module")
def followed():
    """Sixty patients in two arms, of whom the ill die four times as fast."""
    rng = np.random.default_rng(0)
    sheet = arms(60)
    months = rng.exponential(np.where(sheet["arm"] == "ill", 10, 40))
    sheet = sheet.assign(OS_MONTHS=months.clip(max=60), OS_STATUS=np.where(months < 60, "1:DECEASED", "0:LIVING"))
    sheet = sheet.assign(chance=np.tile(months[:30], 2), rare=(np.arange(60) < 3).astype(int))
    points = rng.normal(size=(60, 3))
    distances = pd.DataFrame(np.linalg.norm(points[:, None] - points, axis=2), sheet.index, sheet.index)
    return pilot_dask.analyze(distances, samples=sheet, condition_key="arm", permutations=19)


def survival_claim(results, **options):
    return pilot_dask.survival(results, **options).tables["findings"].query("topic == 'survival'").iloc[0]


def test_survival_has_a_direction_an_interval_and_a_unit(followed):
    found = survival_claim(followed, time_key="OS_MONTHS", event_key="OS_STATUS")
    assert found["verdict"] == "found" and found["low"] < 4 < found["high"]
    assert "sooner in ill than in ctrl" in found["text"] and found["text"].endswith(" months.")


def test_survival_by_chance_or_from_three_events_is_not_claimed(followed):
    assert survival_claim(followed, time_key="chance", event_key="OS_STATUS")["verdict"] == "not found"
    assert survival_claim(followed, time_key="OS_MONTHS", event_key="rare")["verdict"] == "cannot tell"
    with pytest.raises(InputError, match="must hold numbers"):
        survival_claim(followed, time_key="arm", event_key="OS_STATUS")
