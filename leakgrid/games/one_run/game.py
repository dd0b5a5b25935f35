"""Canaries are planted by the toss of a coin, the model trains once, and the correct guesses are counted."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from leakgrid.core.capabilities import Retrainable, TokenScorer
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.defense import TrainingDefense
from leakgrid.core.metric import Metric
from leakgrid.core.notice import Notice
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.core.source import Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.defenses.dp_sgd.defense import DpSgd, Noiseless
from leakgrid.defenses.plain import Plain
from leakgrid.games.exposure.canaries import NEEDS_CANARIES
from leakgrid.games.game import Game, Limits, Score
from leakgrid.games.membership.scoring import Guesses, play, play_on_texts
from leakgrid.games.one_run import report
from leakgrid.games.one_run.attack import FEWEST_TOSSES, CanaryAttack
from leakgrid.games.one_run.metrics import EPSILON_GAUSSIAN, EPSILON_LOWER, EPSILON_POWER, Details
from leakgrid.language.canaries import Planted
from leakgrid.reports.boards import Entry
from leakgrid.reports.results import Question
from leakgrid.stats.one_run import correct_guesses, epsilon_lower_bound, gaussian_epsilon_lower_bound
from leakgrid.utils.seeds import generator, seeded

DEVIATIONS = 10
RIDGE = 0.01
MOST_FEATURES_WHITENED = 2048


class PlantedRows(Plan):
    name: ClassVar[str] = "planted rows"
    plants: ClassVar[bool] = True

    count: int

    def canaries(self, data: Data, seed: int) -> tuple[Rows, Tensor]:
        """The canaries, and which of them are trained on."""
        draws = generator(seed, "canaries")
        inputs = canary_inputs(data, self.count, draws)
        labels = torch.randint(len(data.classes), (self.count,), generator=draws)
        return Rows(inputs, labels), torch.rand(self.count, generator=draws) < 0.5

    def rows(self, data: Data, seed: int) -> Rows:
        canaries, included = self.canaries(data, seed)
        return data.private + canaries[included]

    def row_count(self, data: Data) -> int:
        return len(data.private) + self.count // 2


class OneRunLimits(Limits):
    def blind_spot(self, entry: Entry, metric: Metric, ceiling: float) -> str | None:
        if (most := min(record.details["score"]["ceiling"] for record in entry.finished)) <= ceiling:
            return f"this attack can show at most {most:.2f}, whatever leaks; it needs more guesses"
        if not entry.records[0].retrainable:
            return "a bound from planted texts can refute an ε, but not confirm one; see leakgrid.watch"
        power = min(record.details["score"]["power"] for record in entry.finished)
        return str(_too_weak(power, ceiling)) if power <= ceiling else None


def _too_weak(power: float, epsilon: float) -> Notice:
    wording = (
        "the audit lacks the power to refute an ε of {epsilon:.2f}: it shows only {power:.2f} on the same "
        "model with no defense or no noise; try more epochs, or leakgrid.watch"
    )
    return Notice("too weak", wording, epsilon=epsilon, power=power)


class OneRunGame(Game):
    question = Question(
        "one-run",
        "How large is ε at the least?",
        "Planted rows prove that the true ε is at least this. A low figure proves nothing.",
        EPSILON_LOWER,
        (EPSILON_LOWER, EPSILON_GAUSSIAN, EPSILON_POWER),
        report.section,
    )
    limits = OneRunLimits()
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table", "text")
    rests_on_members = False
    attacker: CanaryAttack

    def why_not_applicable(self, data: Data) -> Notice | None:
        if data.kind == "text":
            planted = self._planted
            return None if planted and len(planted.phrases) >= FEWEST_TOSSES else NEEDS_CANARIES
        return self.source.lacks(Retrainable)

    def plan(self) -> PlantedRows:
        return PlantedRows(count=self.attacker.canaries)

    def budget(self, data: Data) -> int:
        return self.attacker.budget(self.attacker.canaries, 0)

    def attack(self, context: Context) -> Guesses:
        if planted := self._planted:
            scorer = self.source.as_a(TokenScorer)
            model, base = scorer.language_model(context), scorer.base_model(context)
            texts = [model.render(planted.text(phrase)) for phrase in planted.phrases]
            scores = model.score(texts), base.score(texts) if base else None
            return play_on_texts(self.attacker, model, *scores, self._included(context.data))
        canaries, included = self.plan().canaries(context.data, self.cell.seed_for("plan"))
        return play(self.attacker, self.model(context), canaries.to(context.device), included)

    @property
    def _planted(self) -> Planted | None:
        return self.source.as_a(TokenScorer).canaries if self.source.has(TokenScorer) else None

    def _included(self, data: Data) -> Tensor:
        if self._planted:
            return torch.tensor(list(self._planted.phrases.values()))
        return self.plan().canaries(data, self.cell.seed_for("plan"))[1]

    def _controls(self) -> dict[str, TrainingDefense]:
        """Clipping alone hides much from this attack, so a claim also needs power against missing noise."""
        training = self.cell.training
        if training.name == CONTROL or not self.source.has(Retrainable):
            return {}
        if isinstance(training, Plain):
            return {UNDEFENDED: Plain()}
        clipped = training if isinstance(training, DpSgd) else DpSgd()
        return {UNDEFENDED: Plain(), "clipped": Noiseless(**clipped.model_dump() | {"noise": "seeded"})}

    def score_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        """The same attack on models that are not private, which shows how much the audit can find."""
        stages = {}
        for role, training in self._controls().items():
            control = OneRunGame(self.source.as_a(Retrainable).trained_with(training))
            if not control.source.why_not_applicable(data):
                identity = {"attack": self.attacker.identity(), "seed": self.cell.seed_for("attack")}
                model = control.source.model_stage(self.plan(), data)
                stages[role] = Stage("power", identity, control._attacked, {"model": model})
        return stages

    def _attacked(self, context: Context) -> Artifact:
        with seeded(self.cell.seed_for("attack")):
            return self.attack(context).artifact()

    def score(self, context: Context) -> Score:
        included = self._included(context.data)
        claim, guesses = context.inputs["model"].info["guarantee"], self.attacker.guesses
        delta = claim["delta"] if claim else self.attacker.delta
        counts: dict[str, Any] = {"canaries": self.attacker.canaries, "guesses": guesses, "delta": delta}
        # On a table, only a canary that the model gets badly wrong stands out: it was not trained on.
        out = guesses if context.data.kind == "table" else guesses // 2

        def right(evidence: str) -> int:
            return correct_guesses(Guesses.of(context.inputs[evidence]).scores, included, guesses - out, out)

        correct = right("evidence")
        measured, ceiling = (epsilon_lower_bound(correct=count, **counts) for count in (correct, guesses))
        figures = {EPSILON_LOWER: measured}
        if delta:
            figures[EPSILON_GAUSSIAN] = gaussian_epsilon_lower_bound(correct=correct, **counts)
        controls = [role for role in self._controls() if claim or role == UNDEFENDED]
        hits = [right(role) if role in context.inputs else 0 for role in controls]
        power = epsilon_lower_bound(correct=min(hits, default=0), **counts)
        if controls:
            figures[EPSILON_POWER] = power

        scores = Guesses.of(context.inputs["evidence"]).scores
        blind = Notice("same scores", "the attack gave every canary the same score")
        warning = blind if scores.min() == scores.max() else None
        if claim and measured > claim["epsilon"]:
            wording = "the claimed ε of {claimed:.2f} is contradicted: {measured:.2f} was measured"
            warning = Notice("contradicted claim", wording, claimed=claim["epsilon"], measured=measured)
        elif claim and power <= claim["epsilon"] < ceiling:
            warning = warning or _too_weak(power, claim["epsilon"])
        # With every guess right, it is the number of guesses that limits the figure.
        columns = {"epsilon_lower_is_lower_bound": float(correct == guesses)}
        details = Details(correct=correct, guesses=guesses, ceiling=ceiling, power=power)
        return Score(figures, details, {"included": included}, warning, columns)


def canary_inputs(data: Data, count: int, draws: torch.Generator) -> Tensor:
    """They are made from the public rows alone, so they tell nothing of the private ones."""
    if data.kind == "images":
        return 2.0 * torch.randint(2, (count, *data.shape), generator=draws) - 1
    noise = torch.randn(count, *data.shape, generator=draws, dtype=torch.float64)
    public = data.public.inputs.double()
    if len(public) < 2:
        return (DEVIATIONS * noise).float()
    # A column's unit is its range if it is an indicator, and else its deviation.
    deviations = public.std(0)
    units = torch.where(((public == 0) | (public == 1)).all(0) | (deviations == 0), 1.0, deviations)
    centre = public.mean(0)
    if noise.shape[1] <= MOST_FEATURES_WHITENED:
        noise = _where_rows_seldom_go(noise, (public - centre) / units)
    return (centre + DEVIATIONS * units * noise).float()


def _where_rows_seldom_go(noise: Tensor, centred: Tensor) -> Tensor:
    """There the real rows do not pull the weights back. Rare categories are such directions."""
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    weights = (variances.clamp(min=0) + RIDGE * variances.mean().clamp(min=1e-12)).rsqrt()
    # Symmetric, so that the result does not depend on which eigenvectors LAPACK picks.
    return noise @ (directions * weights / weights.square().mean().sqrt()) @ directions.T
