"""Model inversion on a finished classifier of images."""

import numpy as np
import torch
from torch import Tensor

from leakgrid.attacks.gamin.shared import GaminShared
from leakgrid.benchmark.auditing.questioning import Witness
from leakgrid.benchmark.auditing.trials import Trial, attempt
from leakgrid.core.artifact import Artifact
from leakgrid.core.inversion import InversionAttack, InversionChallenge
from leakgrid.core.oracle import Oracle
from leakgrid.stats.intervals import mean_interval
from leakgrid.stats.likeness import class_likeness
from leakgrid.targets.own.arrays import channels_first
from leakgrid.targets.own.models import Local
from leakgrid.targets.own.scored import Scored

UNASKED_VALUES = 3 * 32 * 32
"""Larger images cost too much to invert unless the user asks for it."""


def inversion_trials(
    witness: Witness, images: np.ndarray, scored: Scored, queries: int | None, seed: int
) -> list[Trial]:
    attack = GaminShared(queries=queries) if queries else GaminShared()
    cheap = isinstance(witness.model, Local) and images[0].size <= UNASKED_VALUES
    if queries == 0 or (queries is None and not cheap):
        lacks = f"queries of its own: give --inversion-queries {attack.queries}"
    elif attack.queries < (least := attack.minimum_queries(len(scored.classes))):
        lacks = f"--inversion-queries of {least:,} or more"
    elif attack.queries > witness.meter.remaining:
        lacks = f"{attack.queries:,} queries, and {witness.meter.remaining:,} of the budget are left"
    elif len(np.unique(scored.labels)) < 2:
        lacks = "rows of two classes or more, to compare its pictures with"
    else:
        return [attempt(attack, lambda: _invert(attack, witness, images, scored), seed)]
    return [Trial(attack, lacks=lacks)]


def _invert(
    attack: InversionAttack, witness: Witness, images: np.ndarray, scored: Scored
) -> tuple[Artifact, Artifact]:
    upright = channels_first(images)
    low, half_span = float(images.min()), (float(images.max()) - float(images.min())) / 2 or 1.0
    predict, spent = witness.predictor(images), witness.meter.used

    def ask(drawn: Tensor) -> Tensor:
        """Attacks draw in [-1, 1] with channels first; the model takes the user's range and order."""
        rows = np.empty((len(drawn), *images.shape[1:]), np.float32)
        channels_first(rows)[...] = (drawn.float().numpy() + 1) * half_span + low
        return predict(torch.from_numpy(rows)).float()

    oracle = Oracle(ask, attack.queries)
    found = attack.invert(
        oracle, InversionChallenge(upright.shape[1:], len(scored.classes), torch.device("cpu"))
    )
    oracle.verify()
    present = np.unique(scored.labels)
    drawn = found.snapshots[max(found.snapshots)].detach().float()[present]
    if not drawn.isfinite().all():
        raise FloatingPointError("the attack drew NaN or infinity")
    means = np.stack([upright[scored.labels == label].mean(0, np.float64) for label in present])
    likeness = mean_interval(class_likeness(drawn, means))
    metrics = {
        "likeness": likeness.value,
        "likeness_low": max(likeness.low, -1.0),
        "likeness_high": min(likeness.high, 1.0),
    }
    warning = "the attack drew the same image for every class" if (drawn == drawn[0]).all() else None
    info = {
        "metrics": metrics,
        "details": {"classes": [scored.classes[c] for c in present]},
        "warning": warning,
    }
    answers = {"class_means": torch.from_numpy((means - low) / half_span - 1).float()}
    return Artifact({"reconstructions": drawn}, {"queries": witness.meter.used - spent}), Artifact(
        answers, info
    )
