"""Model inversion on a finished classifier of images."""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.attacks.mi_face import MiFace
from leakgrid.attacks.probe import Probe
from leakgrid.benchmark.auditing.questioning import Witness
from leakgrid.benchmark.auditing.trials import Trial, attempt
from leakgrid.core.artifact import Artifact
from leakgrid.core.inversion import InversionAttack, InversionChallenge
from leakgrid.core.oracle import Oracle, Served, WhiteBoxOracle
from leakgrid.models.models import Network
from leakgrid.models.scored import Scored
from leakgrid.readers.arrays import channels_first
from leakgrid.stats.intervals import mean_interval
from leakgrid.stats.likeness import class_likeness

UNASKED_VALUES = 3 * 32 * 32
"""Larger images cost too much to invert unless the user asks for it."""


class _AsOwn(nn.Module):
    """Attacks draw in [-1, 1] with channels first; the model takes the user's range and order."""

    def __init__(self, images: np.ndarray) -> None:
        super().__init__()
        self.low, self.half_span = float(images.min()), (float(images.max()) - float(images.min())) / 2 or 1.0
        self.shape, self.last = (
            images.shape[1:],
            images.ndim == 4 and channels_first(images).shape != images.shape,
        )

    def forward(self, drawn: Tensor) -> Tensor:
        rows = drawn.permute(0, 2, 3, 1) if self.last else drawn
        return (rows.float().reshape(-1, *self.shape) + 1) * self.half_span + self.low


class _Logits(nn.Module):
    """A copy of the user's network, so that theirs keeps its mode and its gradients."""

    def __init__(self, model: Network, gives_probabilities: bool) -> None:
        super().__init__()
        self.network, self.gives_probabilities = copy.deepcopy(model.network).float(), gives_probabilities

    def forward(self, images: Tensor) -> Tensor:
        scores = self.network(images)
        return (scores + 1e-30).log() if self.gives_probabilities else scores


@dataclass(frozen=True, eq=False)
class Inversion:
    witness: Witness
    images: np.ndarray
    scored: Scored
    seed: int

    def trials(self, queries: int | None) -> list[Trial]:
        cheap = self.witness.model.free and self.images[0].size <= UNASKED_VALUES
        wanted = bool(queries) or (queries is None and cheap)
        trials = []
        for attack in (Probe(queries=queries) if queries else Probe(), MiFace()):
            lacks = self._lacks(attack, wanted)
            trials.append(
                Trial(attack, lacks=lacks)
                if lacks
                else attempt(attack, partial(self._play, attack), self.seed)
            )
        return trials

    def _lacks(self, attack: InversionAttack, wanted: bool) -> str | None:
        if attack.access == "white-box" and not self._has_gradients():
            return "gradients: audit a torch module that gives one tensor, with a score for each class"
        if not wanted:
            return f"queries of its own: give --inversion-queries {Probe().queries}"
        if attack.queries < (least := attack.minimum_queries(len(self.scored.classes))):
            return f"{least:,} queries or more, and it has {attack.queries:,}"
        if attack.queries > (left := self.witness.meter.remaining):
            return f"{attack.queries:,} queries, and {left:,} of the budget are left"
        if len(np.unique(self.scored.labels)) < 2:
            return "rows of two classes or more, to compare its pictures with"
        return None

    def _has_gradients(self) -> bool:
        model = self.witness.model
        return (
            isinstance(model, Network)
            and model.plain_scores == len(self.scored.classes)
            and self.scored.kind != "labels"
        )

    def _play(self, attack: InversionAttack) -> tuple[Artifact, Artifact]:
        own, model, device = _AsOwn(self.images), self.witness.model, torch.device("cpu")
        if attack.access == "white-box" and isinstance(model, Network):
            served = Served(nn.Sequential(own, _Logits(model, self.scored.kind == "probabilities")))
            oracle: Oracle = WhiteBoxOracle(served, attack.queries)
            device = served.device
        else:
            predict = self.witness.predictor(self.images)
            oracle = Oracle(lambda drawn: predict(own(drawn)).float(), attack.queries)
        shape = channels_first(self.images).shape[1:]
        found = attack.invert(oracle, InversionChallenge(shape, len(self.scored.classes), device))
        oracle.verify()
        if isinstance(oracle, WhiteBoxOracle):  # Its rows went to the copy, past the meter.
            self.witness.meter.charge(oracle.used)
        present = np.unique(self.scored.labels)
        drawn = {
            spent: image.detach().float().cpu()[present] for spent, image in sorted(found.snapshots.items())
        }
        evidence = Artifact({"reconstructions": drawn[max(drawn)]}, {"queries": oracle.used})
        return evidence, self._graded(drawn, present)

    def _graded(self, drawn: dict[int, Tensor], present: np.ndarray) -> Artifact:
        """Against the means of the user's rows. The interval is over the classes."""
        last, images, labels = drawn[max(drawn)], channels_first(self.images), self.scored.labels
        if not last.isfinite().all():
            raise FloatingPointError("the attack drew NaN or infinity")
        means = np.stack([images[labels == label].mean(0, np.float64) for label in present])
        value, low, high = mean_interval(class_likeness(last, means))
        details = {
            "classes": [self.scored.classes[label] for label in present],
            "likeness_curve": [
                (spent, class_likeness(image, means).mean().item()) for spent, image in drawn.items()
            ],
        }
        info = {
            "metrics": {"likeness": value, "likeness_low": max(low, -1.0), "likeness_high": min(high, 1.0)},
            "details": details,
            "warning": "the attack drew the same image for every class" if (last == last[0]).all() else None,
        }
        return Artifact({"class_means": torch.from_numpy(means).float()}, info)
