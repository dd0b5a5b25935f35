"""Grade copies of a model on held-out rows. Any game whose attacks leave a copy uses this."""

import math
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.metric import Metric
from leakgrid.core.model import Model, in_batches
from leakgrid.core.notice import Notice
from leakgrid.core.oracle import Oracle
from leakgrid.core.stage import Context
from leakgrid.games.extraction import metrics
from leakgrid.games.extraction.attack import Copies
from leakgrid.games.extraction.split import split_of
from leakgrid.games.game import Evidence, Score
from leakgrid.stats.intervals import Interval, kappa_interval, rate_interval

NEARLY_ALL = 0.99


@dataclass(frozen=True, kw_only=True)
class CopyAnswers(Evidence):
    copy_labels: Tensor | None = None
    """Shaped (copies, held-out rows)."""
    copy_queries: Tensor | None = None


def ask_copies(copies: Copies, oracle: Oracle, context: Context) -> tuple[Tensor, Tensor]:
    """Each copy's label for each held-out row, and its queries. Call it once the attack is over."""
    oracle.budget = oracle.used  # Or a copy could pass the rows on to the model.
    inputs, spent = split_of(context.data).held_out.inputs, sorted(copies)
    if not spent or spent[0] < 1 or spent[-1] > oracle.used:
        raise ValueError(f"the attack must give copies by the queries spent, from 1 to {oracle.used:,}")
    order = torch.randperm(len(inputs))  # Files are often sorted by class.
    shuffled, labels = inputs[order].to(context.device), []
    for queries in spent:
        scores = in_batches(copies[queries], shuffled)
        if scores.shape != (len(inputs), len(context.data.classes)):
            raise ValueError(f"a copy must give a score for each row and class, not {tuple(scores.shape)}")
        if not scores.isfinite().all():
            raise FloatingPointError("the attack's copy answered with NaN or infinity")
        labels.append(scores.argmax(1).cpu()[order.argsort()])
    return torch.stack(labels), torch.tensor(spent)


def grade_copies(answers: CopyAnswers, model: Model, context: Context) -> Score:
    """Against the model's own labels, from before the output defenses."""
    assert answers.copy_labels is not None
    assert answers.copy_queries is not None
    split, spent = split_of(context.data), answers.copy_queries.tolist()
    inputs, truth = split.for_model(split.held_out.inputs).to(context.device), split.held_out.labels.numpy()
    own = in_batches(model.probabilities, inputs).argmax(1).numpy(force=True)
    copied = answers.copy_labels.numpy()
    agreements = [rate_interval(int((labels == own).sum()), len(own)) for labels in copied]
    kappas = [kappa_interval(labels, own) for labels in copied]
    figures: dict[Metric, float | Interval] = {metrics.AGREEMENT: agreements[-1], metrics.KAPPA: kappas[-1]}
    figures[metrics.ACCURACY] = rate_interval(int((copied[-1] == truth).sum()), len(truth))
    agreement_curve, kappa_curve = ([found.value for found in each] for each in (agreements, kappas))
    warning = _warning(copied[-1], own)
    details = metrics.Details(
        copy_agreement_curve=list(zip(spent, agreement_curve, strict=True)),
        copy_kappa_curve=list(zip(spent, kappa_curve, strict=True)),
        copy_warning=asdict(warning) if warning else None,
        copy_answers_vary=model.is_randomised(inputs),
    )
    shuffled = sum((copied[-1] == label).mean() * (truth == label).mean() for label in np.unique(truth))
    columns = {metrics.ACCURACY.by_chance: float(shuffled)}
    if cost := query_cost(spent, agreement_curve, kappa_curve):
        figures[metrics.COST], columns[metrics.COST_IS_UPPER_BOUND] = cost, float(cost == spent[0])
    return Score(figures, details, {}, warning, columns)


def query_cost(spent: list[int], agreements: list[float], kappas: list[float]) -> int | None:
    """Where the copies first reach both goals, interpolated on a logarithmic scale of queries.

    >>> query_cost([100, 400], [0.85, 0.95], [0.8, 0.9])
    200
    """
    pairs = zip(agreements, kappas, strict=True)
    margins = [min(a - metrics.AGREEMENT_GOAL, k - metrics.KAPPA_GOAL) for a, k in pairs]
    if margins[0] >= 0:
        return spent[0]
    for (fewer, short), (more, spare) in pairwise(zip(spent, margins, strict=True)):
        if spare >= 0:
            return round(fewer * math.pow(more / fewer, short / (short - spare)))
    return None


def _warning(copied: np.ndarray, own: np.ndarray) -> Notice | None:
    if np.bincount(own).max() >= NEARLY_ALL * len(own):
        wording = "the model gives nearly every held-out row one class, so any copy agrees with it"
        return Notice("one class", wording)
    return Notice("constant copy", "the copy gives every row the same class") if np.ptp(copied) == 0 else None
