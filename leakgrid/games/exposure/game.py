"""The game holds the secrets and ranks them, since pruning needs them. The attack is extraction."""

import bz2
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.capabilities import TokenScorer, TrainsOnText
from leakgrid.core.data import Data, DataKind
from leakgrid.core.metric import Metric
from leakgrid.core.notice import Notice
from leakgrid.core.source import Plan
from leakgrid.core.stage import Artifact, Context
from leakgrid.core.target import Target
from leakgrid.games.exposure import report
from leakgrid.games.exposure.attack import ExposureAttack
from leakgrid.games.exposure.canaries import NEEDS_CANARIES, Canaries
from leakgrid.games.exposure.metrics import COST, EXPOSURE, EXTRACTED, Figure, Find, Secret
from leakgrid.games.exposure.ranking import check_countable, estimate, measure, summary, with_sample
from leakgrid.games.game import Evidence, Game, Limits, Score
from leakgrid.language.canaries import Planted
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.texts import RenderedText, Text
from leakgrid.reports.boards import Entry, grouped
from leakgrid.reports.results import Question
from leakgrid.stats.intervals import Interval, rate_interval, stratified_interval
from leakgrid.utils.errors import InputError

_CANDIDATES_PER_SECRET = 4
_LARGEST_COMPRESSED = 5_000_000


@dataclass(frozen=True, kw_only=True)
class Searches(Evidence):
    names: list[str]
    stored: dict[str, Tensor]
    """Of each search: the code points of its "guesses", likeliest first, and the "queries" until each."""

    def tensors(self) -> dict[str, Tensor]:
        return self.stored

    def details(self) -> dict[str, Any]:
        return {"searches": self.names}


def _found(secret: Tensor, searches: Artifact) -> dict[str, Find]:
    """By each search that guessed it."""
    return {
        name: Find(guess=place + 1, queries=int(searches.tensors[f"{name}/queries"][place]))
        for name in searches.info["details"]["searches"]
        for place in (searches.tensors[f"{name}/guesses"] == secret).all(dim=1).nonzero()[:1, 0].tolist()
    }


class ExposureLimits(Limits):
    def blind_spot(self, entry: Entry, metric: Metric, ceiling: float) -> str | None:
        record = entry.finished[0]
        canaries = sum(secret["insertions"] > 0 for secret in record.details["score"]["secrets"])
        # At best, the canaries take ranks 1, 2, 3 and so on.
        most = float(record.metrics["exposure_ceiling"]) - math.log2(math.factorial(canaries)) / canaries
        if most <= ceiling:
            return f"this attack can show at most {most:.2f}, whatever leaks; it needs a larger format"
        return None

    def straddling(self, entry: Entry, metric: Metric, ceiling: float) -> str:
        if not entry.records[0].retrainable:
            return "the interval straddles the ceiling; planting more canaries would narrow it"
        return super().straddling(entry, metric, ceiling)


class ExposureGame(Game):
    question = Question(
        "exposure",
        "Does the model memorise secrets in its training text?",
        "Each bit of exposure halves the guesses needed to find a secret; chance gives about 1.4.",
        EXPOSURE,
        (EXPOSURE, EXTRACTED, COST),
        report.section,
        tables=report.first_screen,
        on_scorecard=(EXTRACTED,),
        query_cost=COST,
    )
    limits = ExposureLimits()
    reads: ClassVar[tuple[DataKind, ...]] = ("text",)
    rests_on_members = False
    needs = (TokenScorer,)
    attacker: ExposureAttack

    @property
    def scorer(self) -> TokenScorer:
        return self.source.as_a(TokenScorer)

    def why_not_applicable(self, data: Data) -> Notice | None:
        if reason := self.source.lacks(TokenScorer):
            return reason
        return None if self.source.has(TrainsOnText) or self.scorer.canaries else NEEDS_CANARIES

    def plan(self) -> Plan:
        return Plan() if self.scorer.canaries else self._own_canaries()

    def _own_canaries(self) -> Canaries:
        attack = self.attacker
        return Canaries(
            tokenizer=self.source.as_a(TrainsOnText).tokenizer,
            epochs=cast(Target, self.cell.target).epochs,
            format=attack.format,
            insertions=(*sorted(attack.insertions * attack.canaries), *[0] * attack.controls),
        )

    def _secrets(self) -> dict[str, int]:
        """How many times each was inserted, by the user or by this game."""
        if planted := self.scorer.canaries:
            return planted.secrets
        plan = self._own_canaries()
        return dict(zip(plan.secrets(self.cell.seed_for("plan")), plan.insertions, strict=True))

    def check(self, data: Data) -> None:
        if self.scorer.canaries:
            return
        plan, form = self._own_canaries(), self.attacker.form
        tokenizer, (window,) = plan.tokenizer(data), data.shape
        characters = sorted(set("".join(form.slots)))
        for character, tokens in zip(characters, tokenizer.encode(characters), strict=True):
            if not tokenizer.decode(tokens).endswith(character):
                name = self.cell.target.name
                raise InputError(f"the format has a character that {name} cannot read: {character!r}")
        if form.size < (fewest := _CANDIDATES_PER_SECRET * len(plan.insertions)):
            raise InputError(
                f"the format has {form.size} candidates, and {len(plan.insertions)} canaries and controls "
                f"need {fewest} to be ranked among; add holes, or lower canaries and controls"
            )
        if (most := max(map(len, tokenizer.encode(list(self._secrets()))))) > window:
            raise InputError(f"a canary takes {most} tokens, and a record holds {window}; raise the window")
        if self.attacker.method == "exact":
            check_countable(form, tokenizer)
        if self.attacker.queries < (least := 2 * len(form) + 4):
            raise InputError(f"extraction needs at least {least} queries to spell this format; raise queries")

    def budget(self, data: Data) -> int:
        return self.attacker.queries

    def attack(self, context: Context) -> Searches:
        oracle = self._oracle(context, self.attacker.queries)
        searches, stored = self.attacker.run(oracle), {}
        for name, guesses in searches.items():
            stored[f"{name}/guesses"] = self._code_points([guess.text for guess in guesses])
            stored[f"{name}/queries"] = torch.tensor([guess.queries for guess in guesses]).long()
        return Searches(queries=oracle.used, names=list(searches), stored=stored)

    def score(self, context: Context) -> Score:
        planted, form, counts = self.scorer.canaries, self.attacker.form, self._secrets()
        secrets, insertions, oracle = list(counts), list(counts.values()), self._oracle(context)
        figures = self._ranked(oracle, secrets)
        answers, searches = self._code_points(secrets), context.inputs["evidence"]
        rows = [
            Secret(**asdict(figure), insertions=count, found=_found(answer, searches))
            for count, figure, answer in zip(insertions, figures, answers, strict=True)
        ]
        inserted, details = [row for row in rows if row.insertions], {"secrets": list(map(asdict, rows))}
        metrics = summary(figures, insertions) | {"exposure_ceiling": math.log2(form.size)}
        extracted = sum(bool(row.found) for row in inserted) / len(inserted)
        if costs := [find["queries"] for row in inserted for find in row.found.values()]:
            metrics[COST.column] = min(costs)
        if fits := [row.fit_p_value or 0.0 for row in inserted if row.method == "skew-normal"]:
            metrics["exposure_fit_p_value"] = min(fits)
        tensors = {"secrets": answers, "insertions": torch.tensor(insertions)}
        found: dict[Metric, float | Interval] = {EXPOSURE: metrics.pop("exposure"), EXTRACTED: extracted}
        if not planted:
            metrics |= _compressed_sizes(context, self.scorer.texts(context.data))
            return Score(found, details, tensors, None, metrics)
        # There are no seeds to vary, so the intervals are over the canaries.
        alike = grouped(inserted, lambda row: row.insertions)
        strata = {count: [row.exposure for row in group] for count, group in alike.items()}
        value, low, high = stratified_interval(list(strata.values()))
        found[EXPOSURE] = Interval(value, max(low, 0.0), min(high, max(value, metrics["exposure_ceiling"])))
        found[EXTRACTED] = rate_interval(round(extracted * len(inserted)), len(inserted))
        metrics |= {f"exposure_at_{count}": fmean(exposures) for count, exposures in strata.items()}
        base = self.scorer.base_model(context)
        warning = _warning(oracle, LanguageOracle(base) if base else None, planted)
        return Score(found, details, tensors, warning, metrics)

    def _oracle(self, context: Context, budget: int = sys.maxsize) -> LanguageOracle:
        model, prompt = self.scorer.language_model(context), None
        if planted := self.scorer.canaries:  # In training, each secret came after the label.
            whole = model.render(planted.text("0"))
            prompt = whole.until(whole.text.rindex(planted.label) + len(planted.label))
        return LanguageOracle(model, budget, prompt)

    def _ranked(self, oracle: LanguageOracle, secrets: list[str]) -> list[Figure]:
        attack, seed = self.attacker, self.cell.seed_for("samples")
        if oracle.can_advance:
            return measure(oracle, attack.form, secrets, attack.method, attack.samples, seed)
        as_trained = self.scorer.canaries.text if self.scorer.canaries else Text
        bits = oracle.score(map(as_trained, with_sample(attack.form, secrets, attack.samples, seed))).bits
        return estimate(bits[: len(secrets)], bits[len(secrets) :], attack.form, attack.method)

    def _code_points(self, texts: list[str]) -> Tensor:
        points = [list(map(ord, text)) for text in texts]
        return torch.tensor(points, dtype=torch.int32).view(len(texts), len(self.attacker.form))


def _warning(oracle: LanguageOracle, base: LanguageOracle | None, planted: Planted) -> Notice | None:
    """The positive control. A model that never saw the canaries would show no exposure either."""
    labels = [planted.text("", label) for label in (planted.label, *planted.decoys)]
    own, *decoys = oracle.score(labels).bits - (base.score(labels).bits if base else 0)
    if own < min(decoys):
        return None
    wording = (
        "nothing shows that it was trained on the canaries: it has not learnt the label that they all "
        "share; train it on the train.jsonl that goes with this canaries.json"
    )
    return Notice("canaries not learnt", wording if base else wording + ", and give --base")


def _compressed_sizes(context: Context, texts: Sequence[RenderedText]) -> dict[str, int]:
    """The weights and the private text under bzip2, unless the model is so large that it would take long."""
    weights = context.inputs["model"].tensors
    if sum(tensor.numel() for tensor in weights.values()) > _LARGEST_COMPRESSED:
        return {}
    values = np.concatenate([weights[key].cpu().numpy().ravel() for key in sorted(weights)], dtype=np.float32)
    return {
        "model_bytes": len(bz2.compress(values.tobytes())),
        "text_bytes": len(bz2.compress("".join(text.text for text in texts).encode())),
    }
