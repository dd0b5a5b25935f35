"""What the inversion game measures."""

from functools import partial
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric
from leakgrid.games.extraction.metrics import FIDELITY, M_GLOBAL

LIKENESS_GOAL = 0.5
"""Query cost is the number of queries after which likeness first reaches this."""

REMEDY = "Keep the weights private, serve labels only and limit queries. Differential privacy will not help."

_share = partial(Metric, decimals=0, percent=True)
LIKENESS = Metric(
    "likeness",
    "Likeness",
    chance=0,
    least=-1,
    drift=Drift(0.01, 0.2),
    meaning="How closely the attacker's pictures match the average picture of each class, from 0 "
    "(unrelated) to 1 (the same).",
    no_leak=0,
    attack="probe",
    remedy=REMEDY,
)
RECOGNISED = _share(
    "recognised",
    "Recognised",
    chance=0,
    drift=Drift(0.15, 0.5),
    meaning="The share of the attacker's pictures that an independent classifier reads as the right "
    "class. It is more lenient than the eye.",
    attack="probe",
    remedy=REMEDY,
)
COST = Metric(
    "queries_to_likeness",
    f"Queries to likeness {LIKENESS_GOAL}",
    0,
    meaning="The queries that the attacker had spent when its pictures first reached that likeness. More "
    "is safer.",
)
NEARER_TRAINING = _share(
    "nearer_training",
    "Nearest photo is a training one",
    optional=True,
    meaning="How often a picture is nearer to a training photo than to an unseen one of the same class. "
    "Chance gives 50%.",
)

# What an attacker with public photos gets by picking, for each class, the one that the model likes best.
PHOTO_LIKENESS = Metric(
    "public_photo_likeness",
    "Best public photo: likeness",
    least=-1,
    optional=True,
    meaning="The likeness of the public photo that the model scores highest for each class.",
)
PHOTO_RECOGNISED = _share(
    "public_photo_recognised",
    "Best public photo: recognised",
    optional=True,
    meaning="The share of those public photos that an independent classifier reads as the right class.",
)

# GAMIN's diagnostics of its own training.
AGREEMENT = _share(
    "agreement",
    "Agreement",
    meaning="The share of noise images to which GAMIN's surrogate gives the model's own label.",
)
COMBINED_ACCURACY = _share(
    "combined_accuracy",
    "Combined accuracy",
    meaning="The share of GAMIN's pictures that its own surrogate reads as the wanted class.",
)
QUERIES_TO_BEST = Metric(
    "queries_to_best",
    "Queries to best",
    0,
    meaning="The queries that GAMIN had spent at its lowest M-global.",
)

METRICS = (
    *(RECOGNISED, LIKENESS, FIDELITY, AGREEMENT, COMBINED_ACCURACY, M_GLOBAL, QUERIES_TO_BEST, COST),
    *(NEARER_TRAINING, PHOTO_LIKENESS, PHOTO_RECOGNISED),
)


class Details(TypedDict):
    classes: list[str]
    """Those that have rows to compare a picture with."""
    places: list[int]
    """Of those classes among all."""
    class_likeness: list[float]
    read_as: list[int]
    likeness_curve: list[tuple[int, float]]
    judge_accuracy: float
