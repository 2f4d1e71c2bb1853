"""Simulated count tables with and without a trajectory or subgroups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

N_STATES = 20
# The standard deviation of a state's log abundance between patients. Planted effects are multiples of it.
PATIENT_SD = 0.3


@dataclass(frozen=True)
class Scenario:
    """`course` draws each patient's place along the disease, in standard deviations of what else varies."""

    course: str = "none"
    patient_sd: float = PATIENT_SD
    cells: int = 2000
    cell_spread: float = 0.4
    yield_ratio: float = 1
    rarest: float = 0.3
    visits: int = 1

    def draw(self, n_samples, rng):
        """The counts, and each sample's patient. Of patients with several visits, a third came only once."""
        n_visits = rng.choice([1, self.visits, self.visits], n_samples)
        patients = np.repeat(np.arange(n_samples), n_visits)[:n_samples]
        n_patients = patients.max() + 1
        directions = np.linalg.qr(np.column_stack([np.ones(N_STATES), rng.normal(size=(N_STATES, 2))]))[0][:, 1:]
        of_patient = rng.normal(size=(n_patients, N_STATES)) + places(self.course, n_patients, rng) @ directions.T
        of_visit = rng.normal(0, 0.3, (n_samples, N_STATES))
        logs = np.log(np.geomspace(1, self.rarest, N_STATES)) + self.patient_sd * (of_patient[patients] + of_visit)
        sizes = self.cells * rng.lognormal(0, self.cell_spread, n_samples)
        sizes[::2] /= self.yield_ratio
        counts = rng.multinomial(np.ceil(sizes).astype(int), special.softmax(logs, axis=1))
        return pd.DataFrame(counts).rename(index="s{}".format, columns="state {}".format), patients


def places(course, n, rng):
    """In a plane: most courses use only its first axis."""
    if course == "arc":
        angle = rng.uniform(0, np.pi, n)
        return 8 * np.column_stack([np.cos(angle), np.sin(angle)])
    if course == "three groups":
        angle = 2 * np.pi / 3 * np.arange(n)
        return 6 * np.column_stack([np.cos(angle), np.sin(angle)])
    along = {
        "none": np.zeros(n),
        "outlier": np.where(np.arange(n) == 0, 20, 0),
        "even": rng.uniform(-8, 8, n),
        "normal": rng.normal(0, 5, n),
        "skewed": rng.exponential(4, n),
        "two groups": np.where(rng.permutation(n) < n / 2, 5, -5),
        "small group": np.where(np.arange(n) < max(3, n / 10), 10, 0),
    }[course]
    return np.column_stack([along, np.zeros(n)])


# Neither a trajectory nor subgroups.
NOTHING = {
    "Shuffled cells": Scenario(patient_sd=0, rarest=0.003),
    "Shuffled cells, few and uneven": Scenario(patient_sd=0, cells=60, cell_spread=1, rarest=0.003),
    "Shuffled cells, eightfold yield": Scenario(patient_sd=0, cells=500, cell_spread=0.2, yield_ratio=8, rarest=0.003),
    "Patients differ in every direction": Scenario(),
    "The same, with one outlier": Scenario("outlier"),
    "The same, with repeated samples": Scenario(visits=3),
}
# A trajectory, and no subgroups.
CONTINUA = {
    "An even gradient": Scenario("even"),
    "A bell-shaped gradient": Scenario("normal"),
    "A skewed gradient": Scenario("skewed"),
    "A half circle": Scenario("arc"),
    "An even gradient, repeated samples": Scenario("even", visits=3),
}
GROUPS = {
    "Two groups": Scenario("two groups"),
    "Three groups": Scenario("three groups"),
    "A tenth of the patients apart": Scenario("small group"),
}
