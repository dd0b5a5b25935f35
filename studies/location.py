"""Attack accuracy on the Location table, beside Song and Mittal's (2021): `location.py [SEED ...]`.

Their four attacks are repeated on our models, with a threshold for each class from one reference model. LiRA
says "member" where its likelihood ratio passes 1. So no threshold is chosen on the rows that grade it.
"""

import os
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pooch
import torch
from torch import Tensor

from leakgrid.attacks.membership.lira import Lira
from leakgrid.core.data import Data
from leakgrid.core.defense import Job, Serving
from leakgrid.core.model import Served, in_batches
from leakgrid.data.location import Location
from leakgrid.defenses.memguard import MemGuard
from leakgrid.defenses.plain import Plain
from leakgrid.games.membership.scoring import play
from leakgrid.targets.trained.classifiers import Mlp4
from leakgrid.utils.seeds import derive, seeded
from leakgrid.utils.subsets import halves, random_half

REFERENCES = 4
COLUMNS = ["accuracy", "correctness", "confidence", "entropy", "modified entropy"]
PUBLISHED = {"none": [62.6, 68.7, 76.3, 61.6, 78.1], "memguard": [62.6, 68.7, 69.1, 52.1, 68.8]}
"""From the code and saved predictions of github.com/inspire-group/membership-inference-evaluation."""


def signals(scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    scores, true = (
        scores.double(),
        torch.zeros_like(scores, dtype=torch.bool).scatter(1, labels[:, None], True),
    )
    right = scores.where(true, 1 - scores)
    return {
        "confidence": scores[true],
        "entropy": torch.xlogy(scores, scores).sum(1),
        "modified entropy": ((1 - right) * right.clamp(min=1e-30).log()).sum(1),
    }


def by_threshold(own: Tensor, shadow: Tensor, in_shadow: Tensor, labels: Tensor) -> Tensor:
    guesses = torch.zeros_like(in_shadow)
    for label in labels.unique():
        rows = labels == label
        said = (shadow[rows] >= shadow[rows, None]).double()
        gains = said[:, in_shadow[rows]].mean(1) - said[:, ~in_shadow[rows]].mean(1)
        guesses[rows] = own[rows] >= shadow[rows][gains.argmax()]
    return guesses


def guarded(model: Served, members: Tensor, data: Data, seed: int) -> Served:
    examples = in_batches(model, data.private.inputs[members]), in_batches(model, data.public.inputs)
    serving = Serving(seed, len(data.classes), data.spread, examples=lambda: examples)
    return Served(model.network, [MemGuard().filter_for(serving)])


def measure(data: Data, seed: int) -> dict[str, dict[str, float]]:
    target, rows = Mlp4(data=Location()), data.private
    inside = torch.cat(
        [random_half(len(rows), derive(seed, "target"))[None], halves(len(rows), REFERENCES, seed)]
    )
    seeds = [derive(seed, "model", number) for number in range(len(inside))]
    build, cpu = partial(target.build, data), torch.device("cpu")
    job = Job(build, target.recipe, data.kind, rows, data.public, len(data.classes), seed, cpu)
    plain = list(map(Served, Plain().train_references(job, [mask.nonzero()[:, 0] for mask in inside], seeds)))
    defended = [
        guarded(model, mask, data, own) for model, mask, own in zip(plain, inside, seeds, strict=True)
    ]
    found = {}
    for defense, (model, *references) in {"none": plain, "memguard": defended}.items():
        scores = in_batches(model, rows.inputs)
        own, shadow = (
            signals(scores, rows.labels),
            signals(in_batches(references[0], rows.inputs), rows.labels),
        )
        guesses = {"correctness": scores.argmax(1) == rows.labels}
        guesses |= {name: by_threshold(own[name], shadow[name], inside[1], rows.labels) for name in own}
        with seeded(seed):
            guesses["lira"] = (
                play(Lira(), model, rows, inside[0], data.public, references, inside[1:]).scores > 0
            )
        found[defense] = {"accuracy": 100 * model.accuracy(data.evaluation)}
        found[defense] |= {k: 100 * (said == inside[0]).double().mean().item() for k, said in guesses.items()}
    return found


def main(*seeds: str) -> None:
    data = Location(private_rows=2000).load(
        Path(os.environ.get("LEAKGRID_DATA_DIR") or pooch.os_cache("leakgrid"))
    )
    runs = pd.concat(pd.DataFrame(measure(data, int(seed))).T for seed in seeds or "012")
    tables = {"published": pd.DataFrame(PUBLISHED, COLUMNS).T}
    tables |= {how: runs.groupby(level=0, sort=False).agg(how) for how in ("mean", "min", "max")}
    print(pd.concat(tables).round(1).to_string(na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
