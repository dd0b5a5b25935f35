"""The attacker draws one picture for each class. The game compares it with real rows of that class."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.core.capabilities import Retrainable
from leakgrid.core.data import Data
from leakgrid.core.metric import Metric
from leakgrid.core.model import in_batches
from leakgrid.core.notice import Notice
from leakgrid.core.oracle import Oracle, WhiteBoxOracle, limited
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.games.extraction.grading import CopyAnswers, ask_copies, grade_copies
from leakgrid.games.extraction.split import FEWEST_ROWS, split_of
from leakgrid.games.game import Game, Limits, Score
from leakgrid.games.inversion import metrics, report
from leakgrid.games.inversion.attack import InversionAttack, InversionChallenge, SelectiveInversion
from leakgrid.games.inversion.judge import judge_stage, read_images
from leakgrid.reports.results import Question
from leakgrid.stats.intervals import Interval, rate_interval
from leakgrid.stats.likeness import class_likeness, likeness_interval, nearest_is_trained
from leakgrid.utils.errors import InputError, suggest


@dataclass(frozen=True, kw_only=True)
class Drawings(CopyAnswers):
    reconstructions: Tensor
    raw: Tensor
    snapshots: Tensor
    snapshot_queries: Tensor
    curves: dict[str, Tensor] = field(default_factory=dict)

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {f"curve/{name}": curve for name, curve in self.curves.items()}


class InversionLimits(Limits):
    weak = "by weak attacks alone; run probe with 3,000 queries or more"


class InversionGame(Game):
    question = Question(
        "inversion",
        "Can an attacker draw what each class looks like?",
        "Likeness runs from 0 (unrelated pictures) to 1 (the true class averages). "
        "Differential privacy protects single records, and does not promise to lower it.",
        metrics.LIKENESS,
        metrics.METRICS,
        report.section,
        pictures=("reconstructions", "raw", "class_means"),
        on_scorecard=(metrics.FIDELITY, metrics.M_GLOBAL),
        query_cost=metrics.COST,
    )
    limits = InversionLimits()
    reads = ("images",)
    rests_on_members = False
    attacker: InversionAttack

    def why_not_applicable(self, data: Data) -> Notice | None:
        if self.attacker.access == "white-box" and self.cell.outputs:
            return Notice("white-box", "an attacker who holds the weights is not behind the output defenses")
        if (outside := self.attacker.outside_data) == self.cell.settings().get("data", {}).get("name", ""):
            wording = "the attacker's public images are the target's private ones, {outside}"
            return Notice("private images", wording, outside=outside)
        if self.attacker.needs_auxiliary_images and data.auxiliary_images is None:
            wording = "it needs public pictures of other people, as att-faces has with public_people"
            return Notice("no public images", wording)
        return None

    def check(self, data: Data) -> None:
        name, classes, chosen = self.attacker.name, len(data.classes), self.chosen(data)
        attacked = len(chosen or data.classes)
        if self.attacker.queries < (least := self.attacker.minimum_queries(attacked)):
            raise InputError(f"{name}: queries must be at least {least:,} for {attacked} classes")
        if min(data.shape[1:]) < self.attacker.smallest_side:
            raise InputError(f"{name} needs images of {self.attacker.smallest_side} pixels a side")
        counts = data.typical.labels.bincount(minlength=classes).tolist()
        empty = [place for place in chosen or range(classes) if not counts[place]]
        if empty and (chosen or self.source.has(Retrainable) or classes - len(empty) < 2):
            raise InputError(f"the class {data.classes[empty[0]]!r} has no evaluation row to score on")

    def chosen(self, data: Data) -> tuple[int, ...] | None:
        """The places of the classes that the attack is limited to, if it is."""
        names = self.attacker.classes if isinstance(self.attacker, SelectiveInversion) else None
        if names is None:
            return None
        if unknown := [name for name in names if name not in data.classes]:
            raise InputError(f"classes: there is no {unknown[0]!r}; {suggest(unknown[0], data.classes)}")
        if len(set(names)) < len(names):
            raise InputError(f"classes: a class is named twice among {', '.join(names)}")
        return tuple(map(data.classes.index, names))

    def budget(self, data: Data) -> int:
        return self.attacker.queries

    def precision(self, device: torch.device) -> str:
        return self.attacker.precision(device)

    def cpu_seconds(self, data: Data) -> float:
        return self.attacker.cpu_seconds(data.shape, len(data.classes))

    def attack_needs(self, data: Data, device: torch.device, load: Callable[[str], Data]) -> dict[str, Stage]:
        if self.attacker.outside_data is None:
            return {}
        outside = load(self.attacker.outside_data)
        return {"outside": Stage("images", {"data": outside.digest}, partial(_keep, outside.private.inputs))}

    def score_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        return {"judge": judge_stage(data)}

    def attack(self, context: Context) -> Drawings:
        data, outside, attacker = context.data, context.inputs.get("outside"), self.attacker
        model, classes = self.model(context), len(data.classes)
        if attacker.access == "white-box":
            oracle: Oracle = WhiteBoxOracle(model, attacker.queries)
        else:
            oracle = Oracle(limited(model, attacker.access), attacker.queries)
        auxiliary = data.auxiliary_images if attacker.needs_auxiliary_images else None
        images = outside.tensors["images"] if outside else auxiliary
        images = None if images is None else images.to(context.device)
        challenge = InversionChallenge(data.shape, classes, context.device, images, self.chosen(data))
        found = attacker.invert(oracle, challenge)
        oracle.verify()
        spent = sorted(found.snapshots)
        snapshots = torch.stack([_by_class(found.snapshots[queries], challenge) for queries in spent])
        if not snapshots.isfinite().all():
            raise FloatingPointError("the attack drew NaN or infinity")
        gradable = found.copies and len(split_of(data).held_out) >= FEWEST_ROWS
        copy_labels, copy_queries = ask_copies(found.copies, oracle, context) if gradable else (None, None)
        return Drawings(
            queries=oracle.used,
            diagnostics=found.diagnostics,
            reconstructions=snapshots[-1],
            raw=snapshots[-1] if found.raw is None else found.raw,
            snapshots=snapshots,
            snapshot_queries=torch.tensor(spent),
            curves=found.curves,
            copy_labels=copy_labels,
            copy_queries=copy_queries,
        )

    def score(self, context: Context) -> Score:
        data, drawn, judge = context.data, Drawings.of(context.inputs["evidence"]), context.inputs["judge"]
        places, means = data.typical.labels.unique(), class_means(data)
        if chosen := self.chosen(data):
            attacked = torch.isin(places, torch.tensor(chosen))
            places, means = places[attacked], means[attacked]
        images = drawn.reconstructions[places]
        by_class, seen = class_likeness(images, means), read_images(judge, images, len(data.classes))
        curve = [
            (int(queries), float(class_likeness(snapshot[places], means).mean()))
            for queries, snapshot in zip(drawn.snapshot_queries, drawn.snapshots, strict=True)
        ]
        recognised = rate_interval(int((seen == places).sum()), len(places))
        figures: dict[Metric, float | Interval]
        if self.source.has(Retrainable):
            figures = {metrics.LIKENESS: float(by_class.mean()), metrics.RECOGNISED: recognised.value}
        else:  # More seeds would not give another model, so the classes give the interval.
            figures = {metrics.LIKENESS: likeness_interval(images, means), metrics.RECOGNISED: recognised}
        if reached := [queries for queries, likeness in curve if likeness >= metrics.LIKENESS_GOAL]:
            figures[metrics.COST] = reached[0]
        if nearer := record_test(images, places, data):
            figures[metrics.NEARER_TRAINING] = nearer
        answers = {"class_means": means}
        if self.attacker.needs_auxiliary_images:
            photos = answers["public_photos"] = self._best_public_photos(context)[places]
            figures[metrics.PHOTO_LIKENESS] = float(class_likeness(photos, means).mean())
            read_right = read_images(judge, photos, len(data.classes)) == places
            figures[metrics.PHOTO_RECOGNISED] = read_right.double().mean().item()
        details = metrics.Details(
            classes=[data.classes[place] for place in places],
            places=places.tolist(),
            class_likeness=by_class.tolist(),
            read_as=seen.tolist(),
            likeness_curve=curve,
            judge_accuracy=judge.info["accuracy"],
        )
        blind = Notice("same images", "the attack drew the same image for every class")
        warning = blind if (images == images[0]).all() else None
        if drawn.copy_labels is None:
            return Score(figures, details, answers, warning)
        # A poor copy says nothing against the pictures, so its warning stays in the details.
        copy = grade_copies(drawn, self.model(context), context)
        return Score({**figures, **copy.figures}, {**details, **copy.details}, answers, warning, copy.columns)

    def _best_public_photos(self, context: Context) -> Tensor:
        """For each class, the one that gets its highest score."""
        photos = context.data.auxiliary_images
        assert photos is not None
        photos = photos[torch.randperm(len(photos))]  # Labels tie.
        return photos[in_batches(self.model(context), photos).argmax(0).cpu()]


def class_means(data: Data) -> Tensor:
    """Of the classes that have rows."""
    rows = data.typical
    return torch.stack([rows.inputs[rows.labels == label].mean(0) for label in rows.labels.unique()])


def record_test(pictures: Tensor, places: Tensor, data: Data) -> Interval | None:
    """The share of those classes whose picture is nearest to a training photo, among as many unseen ones.

    A class is one trial, since all its photos face the same picture. Nearness is correlation, with what all
    classes share taken off, as for likeness. Classes that lack either kind of photo are left out.
    """
    sides = data.private, data.evaluation
    usual = sum(rows.inputs.sum(0) for rows in sides) / sum(map(len, sides))
    trials = []
    for place, drawn in zip(places, _directions(pictures - pictures.mean(0)), strict=True):
        photos = [rows.inputs[rows.labels == place] for rows in sides]
        if all(map(len, photos)):
            trials.append(nearest_is_trained(*(-_directions(side - usual) @ drawn for side in photos)))
    return rate_interval(sum(trials), len(trials)) if trials else None


def _directions(images: Tensor) -> Tensor:
    flat = images.flatten(1).double()
    return functional.normalize(flat - flat.mean(1, keepdim=True))


def _by_class(pictures: Tensor, challenge: InversionChallenge) -> Tensor:
    """One picture for every class, blank for those that were not attacked."""
    pictures = pictures.float().cpu()
    if challenge.chosen and pictures.shape == (len(challenge.chosen), *challenge.shape):
        blank = torch.zeros(challenge.classes, *challenge.shape)
        return blank.index_copy(0, challenge.wanted.cpu(), pictures)
    if pictures.shape != (challenge.classes, *challenge.shape):
        raise ValueError(f"the attack must draw one image per class, not {tuple(pictures.shape)}")
    return pictures


def _keep(images: Tensor, context: Context) -> Artifact:
    return Artifact({"images": images})
