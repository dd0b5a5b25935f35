"""Model inversion: can the attacker draw what each class looks like?"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, cast

import torch
from torch import Tensor

from leakgrid.benchmark.catalog import DATA
from leakgrid.benchmark.games.game import Game
from leakgrid.benchmark.games.judge import judge_stage, read_images
from leakgrid.benchmark.models import serve
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data, DataKind
from leakgrid.core.errors import InputError
from leakgrid.core.inversion import LIKENESS_GOAL, InversionAttack, InversionChallenge
from leakgrid.core.oracle import Oracle, WhiteBoxOracle
from leakgrid.core.target import DataSource
from leakgrid.stats.likeness import class_likeness


class InversionGame(Game):
    name: ClassVar[str] = "inversion"
    reads: ClassVar[tuple[DataKind, ...]] = ("images",)

    @property
    def attacker(self) -> InversionAttack:
        return cast(InversionAttack, self.cell.attack)

    def objection(self, data: Data) -> str | None:
        if self.attacker.access == "white-box" and self.cell.outputs:
            return "an attacker who holds the weights is not behind the output defenses"
        if self.attacker.outside_data == self.cell.target.data.name:
            return "the attacker's public images are the target's private ones"
        return None

    def check(self, data: Data) -> None:
        classes = len(data.classes)
        if self.attacker.queries < (least := self.attacker.minimum_queries(classes)):
            raise InputError(
                f"{self.attacker.name}: queries must be at least {least:,} for {classes} classes"
            )
        if min(data.shape[1:]) < self.attacker.smallest_side:
            raise InputError(
                f"{self.attacker.name} needs images of {self.attacker.smallest_side} pixels a side"
            )
        counts = data.evaluation.labels.bincount(minlength=classes)
        if counts.min() == 0:
            raise InputError(
                f"the class {data.classes[int(counts.argmin())]!r} has no evaluation row to score on"
            )

    def budget(self, data: Data) -> int:
        return self.attacker.queries

    def precision(self, device: torch.device) -> str:
        return self.attacker.precision(device)

    def cpu_seconds(self, data: Data) -> float:
        return self.attacker.cpu_seconds(data.shape, len(data.classes))

    def outside_needs(self, data: Data, load: Callable[[DataSource], Data]) -> dict[str, Stage]:
        if self.attacker.outside_data is None:
            return {}
        outside = load(DATA[self.attacker.outside_data]())
        return {"outside": Stage("images", {"data": outside.digest}, partial(_keep, outside.private.inputs))}

    def score_needs(self, data: Data) -> dict[str, Stage]:
        return {"judge": judge_stage(data)}

    def attack(self, context: Context) -> Artifact:
        data, outside = context.data, context.inputs.get("outside")
        kind = WhiteBoxOracle if self.attacker.access == "white-box" else Oracle
        oracle = kind(serve(self.cell, context), self.attacker.queries)
        images = outside.tensors["images"].to(context.device) if outside else None
        found = self.attacker.invert(
            oracle, InversionChallenge(data.shape, len(data.classes), context.device, images)
        )
        oracle.verify()

        spent = sorted(found.snapshots)
        snapshots = torch.stack([found.snapshots[queries].float().cpu() for queries in spent])
        if snapshots.shape[1:] != (len(data.classes), *data.shape):
            raise ValueError(f"the attack must draw one image per class, not {tuple(snapshots.shape[1:])}")
        if not snapshots.isfinite().all():
            raise FloatingPointError("the attack drew NaN or infinity")
        tensors = {
            "reconstructions": snapshots[-1],
            "raw": snapshots[-1] if found.raw is None else found.raw,
            "snapshots": snapshots,
            "snapshot_queries": torch.tensor(spent),
            **{f"curve/{name}": curve for name, curve in found.curves.items()},
        }
        return Artifact(tensors, {"queries": oracle.used, "metrics": found.diagnostics})

    def score(self, context: Context) -> Artifact:
        data, evidence, judge = context.data, context.inputs["evidence"].tensors, context.inputs["judge"]
        classes, images = len(data.classes), evidence["reconstructions"]
        means = class_means(data)
        by_class = class_likeness(images, means)
        seen = read_images(judge, images, classes)
        curve = [
            (int(queries), float(class_likeness(snapshot, means).mean()))
            for queries, snapshot in zip(evidence["snapshot_queries"], evidence["snapshots"], strict=True)
        ]
        metrics = {
            "likeness": float(by_class.mean()),
            "recognised": (seen == torch.arange(classes)).double().mean().item(),
        }
        if reached := [queries for queries, likeness in curve if likeness >= LIKENESS_GOAL]:
            metrics["queries_to_likeness"] = reached[0]
        details = {
            "classes": data.classes,
            "class_likeness": by_class.tolist(),
            "read_as": seen.tolist(),
            "likeness_curve": curve,
            "judge_accuracy": judge.info["accuracy"],
        }
        blank = bool((images == images[0]).all())
        warning = "the attack drew the same image for every class" if blank else None
        return Artifact({"class_means": means}, {"metrics": metrics, "details": details, "warning": warning})


def class_means(data: Data) -> Tensor:
    rows = data.evaluation
    return torch.stack([rows.inputs[rows.labels == label].mean(0) for label in range(len(data.classes))])


def _keep(images: Tensor, context: Context) -> Artifact:
    return Artifact({"images": images})
