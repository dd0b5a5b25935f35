"""Membership attacks on a finished model."""

import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from leakgrid.attacks.membership.lira import Lira
from leakgrid.attacks.membership.loss import Loss
from leakgrid.attacks.membership.rmia import Rmia
from leakgrid.benchmark.auditing.questioning import Witness
from leakgrid.benchmark.auditing.references import References, as_served, train_references
from leakgrid.benchmark.auditing.trials import Trial, attempt
from leakgrid.benchmark.games.membership import FEWEST_CANDIDATES, grade, run_attack
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Rows
from leakgrid.core.errors import InputError
from leakgrid.core.membership import MembershipAttack, MembershipChallenge
from leakgrid.core.oracle import Oracle, Predict
from leakgrid.targets.own.candidates import Candidates, are_images
from leakgrid.targets.own.models import Local, Train
from leakgrid.targets.own.scored import Scored

NEEDS_TRAINING = (
    "reference models, trained as this one was: give --train FILE.py:FUNCTION (train= in Python), "
    "or audit a scikit-learn estimator itself, whose clones serve"
)
NEEDS_MODEL = (
    "the model, its data, and reference models that are trained as it was: see --members and --train"
)


def loss_trial(scored: Scored, seed: int) -> Trial:
    return _on_known_answers(Loss(), scored, None, seed)


def without_references(lacks: str) -> list[Trial]:
    return [Trial(attack, lacks=lacks) for attack in (Lira(), Rmia())]


def reference_trials(
    witness: Witness,
    candidates: Candidates,
    scored: Scored,
    train: Train | None,
    count: int,
    seed: int,
    tensors: bool,
) -> list[Trial]:
    if train is None:
        return without_references(NEEDS_TRAINING)
    if count == 0:
        return without_references("reference models, and --references is 0")
    if len(scored) < FEWEST_CANDIDATES:
        return without_references(
            f"{FEWEST_CANDIDATES} rows to train reference models on; there are {len(scored)}"
        )
    lira, rmia = (kind(references=count, alter=False) for kind in (Lira, Rmia))
    start = time.perf_counter()
    try:
        references = train_references(train, candidates, scored, count, seed, tensors)
    except InputError as error:
        return [Trial(attack, failure=str(error)) for attack in (lira, rmia)]
    seconds, doubt = time.perf_counter() - start, references.doubt(scored)

    altering = Lira(references=count)
    affordable = altering.budget(len(scored), 0) <= witness.meter.remaining
    if isinstance(witness.model, Local) and are_images(candidates.inputs) and affordable:
        first = _on_altered_images(altering, witness, np.asarray(candidates.inputs), scored, references, seed)
    else:
        first = _on_known_answers(lira, scored, references, seed)
    trials = first, _on_known_answers(rmia, scored, references, seed)
    return [replace(trial, seconds=trial.seconds + seconds, doubt=doubt) for trial in trials]


def _on_known_answers(
    attack: MembershipAttack, scored: Scored, references: References | None, seed: int
) -> Trial:
    """Each row is sent to the model once for all attacks, so here a row's input is just its number."""
    rows = Rows(torch.arange(len(scored)), torch.tensor(scored.labels))
    target, *others = (
        torch.from_numpy(np.require(table, requirements="W")).__getitem__
        for table in (scored.probabilities, *(references.probabilities if references else ()))
    )
    challenge = MembershipChallenge(rows, None, others, references.included if references else None)

    def play() -> tuple[Artifact, Artifact]:
        evidence = run_attack(attack, Oracle(target, len(rows)), challenge)
        return replace(evidence, info={"queries": scored.queries}), _graded(evidence, scored)

    return attempt(attack, play, seed)


def _on_altered_images(
    attack: MembershipAttack,
    witness: Witness,
    images: np.ndarray,
    scored: Scored,
    references: References,
    seed: int,
) -> Trial:
    def served(reference: Witness) -> Predict:
        predict = reference.predictor(images)
        return lambda rows: torch.from_numpy(as_served(predict(rows).numpy(), scored))

    def play() -> tuple[Artifact, Artifact]:
        rows = Rows(torch.tensor(images, dtype=torch.float32), torch.tensor(scored.labels))
        challenge = MembershipChallenge(
            rows, None, list(map(served, references.witnesses)), references.included
        )
        evidence = run_attack(
            attack, Oracle(witness.predictor(images), attack.budget(len(rows), 0)), challenge
        )
        return evidence, _graded(evidence, scored)

    return attempt(attack, play, seed)


def _graded(evidence: Artifact, scored: Scored) -> Artifact:
    scores: Tensor = evidence.tensors["scores"]
    graded = grade(scores, torch.tensor(scored.members), torch.tensor(scored.labels), scored.classes)
    for exposed in graded.info["details"]["most_exposed"]:
        exposed["place"] = scored.where(exposed["row"])
    return graded
