"""What the worst case measures."""

from leakgrid.core.metric import Drift, Metric

WORST_AUC = Metric(
    "worst_auc",
    "Worst AUC",
    3,
    chance=0.5,
    drift=Drift(0.02, 0.15),
    optional=True,
    meaning="The AUC on the kind of canary that leaks most: what an attacker can tell about a person "
    "whose row is unusual.",
)
WORST_TPR = Metric(
    "worst_tpr_at_1pct",
    "Worst found at 1% false",
    1,
    percent=True,
    chance=0,
    drift=Drift(0.05, 0.3),
    optional=True,
    meaning="Of the kind of canary that leaks most, the share of members that an attacker finds while "
    "wrongly accusing 1% of the others.",
)
WORST_METRICS = WORST_AUC, WORST_TPR
ORDINARY = "ordinary"
