"""Membership attacks on a finished model."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from leakgrid.attacks.membership.lira import Lira
from leakgrid.attacks.membership.loss import Loss
from leakgrid.attacks.membership.rmia import Rmia
from leakgrid.benchmark.auditing.questioning import Witness
from leakgrid.benchmark.auditing.references import References, as_served, train_references
from leakgrid.benchmark.auditing.stand_ins import COUNT, StandIns, features_of, train_stand_ins
from leakgrid.benchmark.auditing.trials import Trial, attempt
from leakgrid.benchmark.games.membership import FEWEST_CANDIDATES, grade, run_attack
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Rows
from leakgrid.core.errors import InputError
from leakgrid.core.membership import MembershipAttack, MembershipChallenge
from leakgrid.core.oracle import Oracle, Predict
from leakgrid.models.models import Train
from leakgrid.models.scored import Scored
from leakgrid.readers.candidates import Candidates, are_images

NEEDS_TRAINING = (
    "reference models, trained as this one was: give --train FILE.py:FUNCTION (train= in Python), "
    "or audit a scikit-learn estimator itself, whose clones serve"
)
NEEDS_ROWS = "the model and its rows: give --members and --non-members"


@dataclass(frozen=True)
class Membership:
    scored: Scored
    seed: int

    def on_predictions(self) -> list[Trial]:
        lacking = [
            Trial(attack, lacks=f"{NEEDS_ROWS}, and --train for reference models")
            for attack in (Lira(), Rmia())
        ]
        return [self._loss(), *lacking, Trial(StandIns(references=COUNT), lacks=NEEDS_ROWS)]

    def on_model(
        self, witness: Witness, candidates: Candidates, train: Train | None, count: int, tensors: bool
    ) -> list[Trial]:
        lacks = None
        if count == 0:
            lacks = "reference models, and --references is 0"
        elif len(self.scored) < FEWEST_CANDIDATES:
            lacks = f"{FEWEST_CANDIDATES} rows to train reference models on; there are {len(self.scored)}"
        if lacks or train is None:
            trials = [Trial(attack, lacks=lacks or NEEDS_TRAINING) for attack in (Lira(), Rmia())]
        else:
            trials = self._calibrated(
                witness,
                candidates,
                count,
                lambda: train_references(train, candidates, self.scored, count, self.seed, tensors),
            )
        stand_ins = StandIns(references=COUNT, alter=False)
        last = Trial(stand_ins, lacks=lacks) if lacks else self._with_stand_ins(stand_ins, candidates)
        return [self._loss(), *trials, last]

    def _with_stand_ins(self, attack: StandIns, candidates: Candidates) -> Trial:
        try:
            features = features_of(candidates.inputs)
        except InputError as error:
            return Trial(attack, lacks=f"rows that a small network can take: {error}")
        return attempt(
            attack,
            lambda: self._on_known_answers(attack, train_stand_ins(features, self.scored, self.seed)),
            self.seed,
        )

    def _loss(self) -> Trial:
        return attempt(Loss(), lambda: self._on_known_answers(Loss(), None), self.seed)

    def _calibrated(
        self, witness: Witness, candidates: Candidates, count: int, make: Callable[[], References]
    ) -> list[Trial]:
        lira, rmia = Lira(references=count), Rmia(references=count, alter=False)
        affordable = witness.model.free and lira.budget(len(self.scored), 0) <= witness.meter.remaining
        if not (affordable and are_images(candidates.inputs)):
            lira = Lira(references=count, alter=False)
        start = time.perf_counter()
        try:
            references = make()
        except InputError as error:
            return [Trial(attack, failure=str(error)) for attack in (lira, rmia)]
        seconds, doubt = time.perf_counter() - start, references.doubt(self.scored)

        def play_lira() -> tuple[Artifact, Artifact]:
            if lira.alter:
                return self._on_images(lira, references, witness, np.asarray(candidates.inputs))
            return self._on_known_answers(lira, references)

        trials = [
            attempt(lira, play_lira, self.seed),
            attempt(rmia, lambda: self._on_known_answers(rmia, references), self.seed),
        ]
        return [replace(trial, seconds=trial.seconds + seconds, doubt=doubt) for trial in trials]

    def _on_known_answers(
        self, attack: MembershipAttack, references: References | None
    ) -> tuple[Artifact, Artifact]:
        """Each row was sent to the model once for all attacks, so here a row's input is just its number."""
        rows = Rows(torch.arange(len(self.scored)), torch.tensor(self.scored.labels))
        target, *others = (
            torch.from_numpy(np.require(table, requirements="W")).__getitem__
            for table in (self.scored.probabilities, *(references.probabilities if references else ()))
        )
        challenge = MembershipChallenge(rows, None, others, references.included if references else None)
        evidence = run_attack(attack, Oracle(target, len(rows)), challenge)
        return self._graded(replace(evidence, info={"queries": self.scored.queries}))

    def _on_images(
        self, attack: MembershipAttack, references: References, witness: Witness, images: np.ndarray
    ) -> tuple[Artifact, Artifact]:
        def served(reference: Witness) -> Predict:
            predict = reference.predictor(images)
            return lambda rows: torch.from_numpy(as_served(predict(rows).numpy(), self.scored))

        rows = Rows(torch.tensor(images, dtype=torch.float32), torch.tensor(self.scored.labels))
        challenge = MembershipChallenge(
            rows, None, list(map(served, references.witnesses)), references.included
        )
        return self._graded(
            run_attack(attack, Oracle(witness.predictor(images), attack.budget(len(rows), 0)), challenge)
        )

    def _graded(self, evidence: Artifact) -> tuple[Artifact, Artifact]:
        scored = self.scored
        graded = grade(
            evidence.tensors["scores"],
            torch.tensor(scored.members),
            torch.tensor(scored.labels),
            scored.classes,
        )
        for exposed in graded.info["details"]["most_exposed"]:
            exposed["place"] = scored.where(exposed["row"])
        return evidence, graded
