"""The `pate` defense, from the teachers' votes to a student and its epsilon, and its baseline."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, Trained, TrainingDefense
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Recipe
from leakgrid.core.record import SEEDED_CAVEAT, Guarantee
from leakgrid.defenses.pate.answers import NoisyLabels, ask, within_budget
from leakgrid.defenses.pate.features import PublicFeatures, fit_ridge
from leakgrid.defenses.pate.students import Student, fit_student
from leakgrid.defenses.pate.teachers import MAX_POOL, Teacher, Teachers, pool_of, refuse_without_pool
from leakgrid.stats.pate import Aggregator, ConsensusCheck, GNMax, LNMax
from leakgrid.stats.renyi import ORDERS, Floats, epsilon_at
from leakgrid.stats.smooth_sensitivity import Release, total_by_distance
from leakgrid.utils.errors import InputError
from leakgrid.utils.noise import NOISE_SETTING, Noise, NoiseKind, noise_kind
from leakgrid.utils.seeds import derive, generator

QUESTIONS = 640
MAX_SANITISED_VOTES = 20_000_000
CONSENSUS_BINS = 20
TEACHER_SETTING = "Ridge regression on public features or raw inputs, or the target's network."
APPLIES_WHEN = {
    "scale": ("aggregator", ["lnmax"]),
    "sigma2": ("aggregator", ["gnmax", "confident-gnmax"]),
    "sigma1": ("aggregator", ["confident-gnmax"]),
    "threshold": ("aggregator", ["confident-gnmax"]),
    "teacher_epochs": ("teacher", ["network"]),
    "order": ("accounting", ["sanitised"]),
    "beta": ("accounting", ["sanitised"]),
    "sigma_ss": ("accounting", ["sanitised"]),
}


class Pate(TrainingDefense):
    """Train a student on public inputs that private teachers label with noise (Papernot et al., 2018)."""

    name = "pate"
    version = 2
    gives_guarantee = True

    teachers: int = Field(250, ge=2, le=10_000, description="Each trains on its own shard of the rows.")
    teacher: Teacher = Field("features", description=TEACHER_SETTING)
    teacher_epochs: int = Field(
        30, ge=1, le=10_000, description="Passes of a network teacher over its shard."
    )

    aggregator: Literal["confident-gnmax", "gnmax", "lnmax"] = Field(
        "confident-gnmax", description="Gaussian noise with or without the consensus check, or Laplace noise."
    )
    threshold: float | None = Field(
        None, ge=0, description="Votes that pass the check. Unset: 0.8 x teachers."
    )
    sigma1: float | None = Field(None, gt=0, description="Noise of the check. Unset: 0.6 x teachers.")
    sigma2: float | None = Field(None, gt=0, description="Gaussian noise on votes. Unset: 0.16 x teachers.")
    scale: float | None = Field(None, gt=0, description="Laplace noise on votes. Unset: 0.08 x teachers.")
    noise: NoiseKind | None = Field(None, description=NOISE_SETTING)

    questions: int | None = Field(
        None,
        ge=1,
        le=MAX_POOL,
        description=f"Public rows to ask about. Unset: {QUESTIONS}, or as epsilon allows.",
    )
    epsilon: float | None = Field(
        None, gt=0, description="Stop asking before the worst case would pass this."
    )
    delta: float = Field(1e-5, gt=0, lt=1, description="The guarantee's delta.")
    choice: Literal["representative", "random"] = Field(
        "representative", description="Which rows to ask about."
    )

    accounting: Literal["data-dependent", "data-independent", "sanitised"] = Field(
        "data-dependent", description="A data-dependent epsilon is itself private until it is sanitised."
    )
    order: float = Field(14, gt=1, le=500, description="Renyi order of a sanitised epsilon.")
    beta: float = Field(0.0329, gt=0, description="Smoothness of its sensitivity; below 1 / (2 x order).")
    sigma_ss: float = Field(6.23, gt=0, description="Its noise, in units of the smooth sensitivity.")

    student: Student = Field("spreading", description="How the student uses the unlabelled public rows.")
    steps: int = Field(5000, ge=1, le=1_000_000, description="The student's training steps.")
    learning_rate: float = Field(3e-3, gt=0, description="The student's initial rate.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, (switch, values) in APPLIES_WHEN.items():
            if getattr(self, key) != Pate.model_fields[key].default and getattr(self, switch) not in values:
                raise ValueError(f"{key} applies only when {switch} is {' or '.join(values)}")
        if self.accounting == "sanitised" and self.epsilon is not None:
            raise ValueError(
                "a sanitised epsilon is noisy, so no budget can hold it: set questions instead of epsilon"
            )
        worst_cost = self.mechanism.independent_costs([1])[0]
        least = self._epsilon(worst_cost if self.accounting == "data-independent" else np.zeros_like(ORDERS))
        if self.epsilon is not None and self.epsilon < least:
            raise ValueError(f"epsilon {self.epsilon:g} cannot pay for one question, which needs {least:.3g}")
        return self

    @property
    def mechanism(self) -> Aggregator:
        """Unset values are the published ones for 250 teachers, in proportion."""

        def setting(given: float | None, published: float) -> float:
            return published * self.teachers / 250 if given is None else given

        if self.aggregator == "lnmax":
            return Aggregator(LNMax(setting(self.scale, 20)))
        check = ConsensusCheck(setting(self.threshold, 200), setting(self.sigma1, 150))
        return Aggregator(GNMax(setting(self.sigma2, 40)), None if self.aggregator == "gnmax" else check)

    def why_not_applicable(self, data: Data) -> Notice | None:
        return _why_not(self.name, data)

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        refuse_without_pool(self.name, data)
        if self.teachers > rows:
            raise InputError(f"pate has more teachers ({self.teachers:,}) than private rows ({rows:,})")
        if len(data.public) < (needed := self.questions or 1):
            raise InputError(
                f"pate needs {needed:,} public rows to ask about, but the data has {len(data.public):,}"
            )
        if self.accounting != "sanitised":
            return
        if self._most_questions(len(data.public)) * self.teachers > MAX_SANITISED_VOTES:
            raise InputError(f"pate can sanitise at most {MAX_SANITISED_VOTES:,} questions x teachers")
        try:
            Release(self.order, self.beta, self.sigma_ss)
            total_by_distance(self.mechanism, self.teachers * np.eye(1, len(data.classes)), self.order)
        except ValueError as error:
            raise InputError(f"pate: {error}") from error

    def baseline(self) -> "PateBaseline":
        # A spreading student uses the public features, whatever its teachers do.
        teacher = "features" if self.student == "spreading" else self.teacher
        epochs = {"teacher_epochs": self.teacher_epochs} if teacher == "network" else {}
        return PateBaseline(teacher=teacher, steps=self.steps, learning_rate=self.learning_rate, **epochs)

    def preparation(self) -> Teachers:
        return Teachers(count=self.teachers, kind=self.teacher, epochs=self.teacher_epochs)

    def train(self, job: Job) -> Trained:
        votes = (job.prepared or self.preparation().run(job)).tensors["votes"]
        pool = pool_of(job)
        noise = Noise(noise_kind(self.noise, job.published), derive(job.seed, "pate noise"))
        features = cache(partial(PublicFeatures, pool.inputs, job.classes))  # slow, and not always needed
        questions = self._questions(features, len(pool), job.seed)
        answers = ask(self.mechanism, votes[questions].double().numpy(), noise)
        if self.epsilon is not None:
            answers = within_budget(self.mechanism, answers, self.epsilon, self.delta)

        labelled = questions[answers.answered.nonzero()[0]].to(job.device)
        labels = torch.from_numpy(answers.labels).to(job.device)
        network = job.network()
        if len(labels):
            rows = Rows(pool.inputs[labelled], labels)
            if self.student == "spreading":
                points = features()(pool.inputs)
                guessed = fit_ridge(points[labelled], labels, job.classes)(points).argmax(1)
                rows = Rows(pool.inputs, guessed.index_put((labelled,), labels))
            fit_student(network, self.student, rows, pool.inputs, self.steps, self.learning_rate, job.seed)

        metrics, details = _grade_teachers(votes, pool.labels.cpu())
        metrics |= {
            "questions": len(answers.answered),
            "answered": len(labels),
            "epsilon_expected": self._epsilon(self.mechanism.total(answers.votes)),
            "epsilon_independent": self._independent_epsilon(len(answers.answered), len(questions)),
        }
        if len(labels):
            metrics["label_accuracy"] = (labels == pool.labels[labelled]).double().mean().item()
        guarantee = self._guarantee(answers, metrics["epsilon_independent"], noise)
        return Trained(network.eval(), guarantee, metrics, details, _too_few_answers(answers, job.classes))

    def _most_questions(self, pool: int) -> int:
        return min(pool, self.questions or (QUESTIONS if self.epsilon is None else MAX_POOL))

    def _questions(self, features: Callable[[], PublicFeatures], pool: int, seed: int) -> Tensor:
        if self.choice == "representative":
            return features().representatives()[: self._most_questions(pool)]
        return torch.randperm(pool, generator=generator(seed, "questions"))[: self._most_questions(pool)]

    def _guarantee(self, answers: NoisyLabels, independent: float, noise: Noise) -> Guarantee:
        epsilon, caveats = independent, []
        if self.accounting == "sanitised":
            cost = self.mechanism.costs(answers.votes, answers.answered, [self.order]).sum()
            sensitivity = total_by_distance(self.mechanism, answers.votes, self.order, answers.answered)
            release = Release(self.order, self.beta, self.sigma_ss)
            epsilon = release.epsilon(cost, sensitivity, self.delta, noise.gaussian(1).item())
            caveats.append(Notice("sanitised", "data-dependent, sanitised"))
        elif self.accounting == "data-dependent":
            epsilons = epsilon_at(self.mechanism.total(answers.votes, answers.answered), self.delta)
            epsilon = float(epsilons.min())
            caveats.append(Notice("not sanitised", "data-dependent, not sanitised"))
            if epsilons.argmin() in (0, len(ORDERS) - 1):
                caveats.append(Notice("loose", "may be loose"))
        if noise.generator is not None:
            caveats.append(SEEDED_CAVEAT)
        total = "worst case" if self.accounting == "data-independent" else "realised"
        accountant = f"pate-rdp, {self.accounting}, {total}"
        return Guarantee(epsilon=epsilon, delta=self.delta, accountant=accountant, caveat=tuple(caveats))

    def _independent_epsilon(self, asked: int, most: int) -> float:
        """What holds whatever the votes. Which checks pass depends on them, so every one counts as passed."""
        worst = self.mechanism.independent_costs([1])[0]
        if self.epsilon is not None and self.mechanism.check:
            # So does the place where asking stopped: only the budget itself was fixed beforehand.
            return min(self.epsilon, self._epsilon(most * worst))
        return self._epsilon(asked * worst)

    def _epsilon(self, cost: Floats) -> float:
        return float(epsilon_at(cost, self.delta).min())


def _grade_teachers(votes: Tensor, truth: Tensor) -> tuple[dict[str, float], dict[str, Any]]:
    shares = votes.double() / votes.sum(1, keepdim=True)
    metrics = {
        "teacher_accuracy": shares.gather(1, truth[:, None]).mean().item(),
        "plurality_accuracy": (shares.argmax(1) == truth).double().mean().item(),
        "consensus": shares.amax(1).mean().item(),
    }
    histogram = shares.amax(1).histc(CONSENSUS_BINS, 0, 1) / len(votes)
    return metrics, {"consensus": histogram.tolist(), "classes": votes.shape[1]}


def _too_few_answers(answers: NoisyLabels, classes: int) -> Notice | None:
    asked, answered = len(answers.answered), len(answers.labels)
    if answered == 0:
        return Notice(
            "too few answers",
            "no question was answered ({asked:,} asked), so the student is untrained",
            asked=asked,
        )
    if answered < classes:
        return Notice(
            "too few answers",
            "only {answered:,} of {asked:,} questions were answered, fewer than the {classes:,} classes",
            answered=answered,
            asked=asked,
            classes=classes,
        )
    return None


class PateBaseline(TrainingDefense):
    """PATE's features and student with no privacy: one teacher sees every row, and adds no noise."""

    name = "pate-baseline"

    teacher: Teacher = Field("features", description=TEACHER_SETTING)
    teacher_epochs: int = Field(30, ge=1, le=10_000, description="Passes of a network teacher over the rows.")
    steps: int = Field(5000, ge=1, le=1_000_000, description="The student's training steps.")
    learning_rate: float = Field(3e-3, gt=0, description="The student's initial rate.")

    def why_not_applicable(self, data: Data) -> Notice | None:
        return _why_not(self.name, data)

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        refuse_without_pool(self.name, data)

    def baseline(self) -> TrainingDefense:
        return self

    def preparation(self) -> Teachers:
        return Teachers(count=1, kind=self.teacher, epochs=self.teacher_epochs)

    def train(self, job: Job) -> Trained:
        votes = (job.prepared or self.preparation().run(job)).tensors["votes"]
        pool, network = pool_of(job).inputs, job.network()
        rows = Rows(pool, votes.argmax(1).to(job.device))
        fit_student(network, "supervised", rows, pool, self.steps, self.learning_rate, job.seed)
        return Trained(network)


def _why_not(name: str, data: Data) -> Notice | None:
    wording = "{name} needs a classifier of images, of a table or of frozen features, not a text model"
    return Notice("other data", wording, name=name) if data.kind in ("text", "documents") else None
