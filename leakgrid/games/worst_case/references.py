"""Were the reference models trained as the target was? If not, their turns would hide its leak."""

from collections.abc import Sequence

from torch import Tensor

from leakgrid.core.data import Rows
from leakgrid.core.model import Model, in_batches
from leakgrid.core.notice import Notice
from leakgrid.stats.intervals import Interval, rate_interval
from leakgrid.stats.roc import Roc

CONFIDENCE = 0.999
MOST_APART_IN_AUC, MOST_APART_IN_ACCURACY = 0.05, 0.15
"""Beyond their intervals. Noisy training, as by PATE, leaves honest models well apart in accuracy."""
UNLIKE = Notice(
    "unlike references",
    "the model and its reference models did not learn alike; a defense must train each one afresh, in the "
    "same way, on its job's own rows",
)


def own_scores(model: Model, rows: Rows) -> Tensor:
    return in_batches(model, rows.inputs).cpu().gather(1, rows.labels.cpu()[:, None])[:, 0].double()


def unlike_references(fits: Tensor, inside: Tensor, hits: Tensor) -> Notice | None:
    """Each has a row for each model: its canaries' `own_scores`, which it trained on, and its public hits."""
    memory = [Roc(fit, own).auc(CONFIDENCE) for fit, own in zip(fits, inside, strict=True)]
    accuracy = [rate_interval(float(right.sum()), len(right), CONFIDENCE) for right in hits]
    return UNLIKE if _gap(memory) > MOST_APART_IN_AUC or _gap(accuracy) > MOST_APART_IN_ACCURACY else None


def _gap(intervals: Sequence[Interval]) -> float:
    return max(each.low for each in intervals) - min(each.high for each in intervals)
