"""What the inversion game measures."""

from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

LIKENESS_GOAL = 0.5
"""Query cost is the number of queries after which likeness first reaches this."""

LIKENESS = Metric("likeness", "Likeness", chance=0, least=-1, drift=Drift(0.01, 0.2))
RECOGNISED = Metric("recognised", "Recognised", 0, percent=True, chance=0, drift=Drift(0.15, 0.5))
COST = Metric("queries_to_likeness", f"Queries to likeness {LIKENESS_GOAL}", 0)
NEARER_TRAINING = Metric("nearer_training", "Nearest photo is a training one", 0, percent=True, optional=True)

# What an attacker with public photos gets by picking, for each class, the one that the model likes best.
PHOTO_LIKENESS = Metric("public_photo_likeness", "Best public photo: likeness", least=-1, optional=True)
PHOTO_RECOGNISED = Metric(
    "public_photo_recognised", "Best public photo: recognised", 0, percent=True, optional=True
)

# GAMIN's diagnostics of its own training.
FIDELITY = Metric("fidelity", "Fidelity")
AGREEMENT = Metric("agreement", "Agreement", 0, percent=True)
COMBINED_ACCURACY = Metric("combined_accuracy", "Combined accuracy", 0, percent=True)
M_GLOBAL = Metric("m_global", "M-global", 3)
QUERIES_TO_BEST = Metric("queries_to_best", "Queries to best", 0)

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
